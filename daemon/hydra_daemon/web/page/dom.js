// Views describe elements with `h`, and `render` makes the document match. Elements that stay are kept, and
// with them the focus, a selection and the scroll position. A string only ever becomes a text node.

const SVG = new Set(["svg", "g", "path", "marker"]);
const shown = new WeakMap();

/**
 * Describes an element, as in `h("a.row.current", {href}, ...children)`. Children that are null, false or ""
 * are left out. The prop `key` tells an element from its siblings when they are drawn again.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const props = isProps(children[0]) ? children.shift() : {};
  const className = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new View(tag || "div", { ...props, class: className }, children);
}

/** Describes an element lazily: `describe` is called again only when one of the `inputs` has changed. */
export function memo(tag, key, inputs, describe) {
  return Object.assign(new View(tag, { key }, []), { inputs, describe });
}

class View {
  constructor(tag, { key, ...props }, children) {
    Object.assign(this, { tag, props, children, identity: `${tag} ${key ?? props.class?.split(" ")[0]}` });
  }
}

function isProps(value) {
  return value?.constructor === Object;
}

/**
 * Makes the children of `parent` match. An element with `data-follow` stays scrolled to its end if it was
 * there, whatever grows in it or around it.
 */
export function render(parent, children) {
  const followers = () => [...parent.querySelectorAll("[data-follow]")];
  const scrolledAway = new Set(followers().filter((element) => !isAtEnd(element)));
  patch(parent, children);
  for (const element of followers()) if (!scrolledAway.has(element)) element.scrollTop = element.scrollHeight;
}

/** Reuses each node that has the identity of a wanted child, creates the others, and removes the rest. */
function patch(parent, children) {
  const wanted = [children].flat(Infinity).filter((child) => child || child === 0);
  const spare = Map.groupBy(parent.childNodes, (node) => shown.get(node)?.identity);
  const nodes = wanted.map((child) => spare.get(child.identity)?.shift() ?? create(child));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  nodes.forEach((node, index) => {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    update(node, wanted[index]);
  });
}

function create(child) {
  if (!(child instanceof View)) return document.createTextNode("");
  if (SVG.has(child.tag)) return document.createElementNS("http://www.w3.org/2000/svg", child.tag);
  return document.createElement(child.tag);
}

function update(node, child) {
  if (!(child instanceof View)) {
    if (node.data !== String(child)) node.data = child;
    return;
  }
  const earlier = shown.get(node);
  if (child.describe) {
    if (earlier?.inputs?.every((input, index) => input === child.inputs[index])) return;
    const { props, children } = child.describe();
    Object.assign(child, { props, children });
  }
  const before = earlier?.props ?? {};
  shown.set(node, child);
  patch(node, child.children);
  for (const name of Object.keys({ ...before, ...child.props })) {
    const value = child.props[name];
    if (name === "value" || name === "checked") setIfOther(node, name, value ?? "");
    else if (before[name] !== value) set(node, name, value);
  }
}

function isAtEnd(element) {
  return element.scrollHeight - element.scrollTop - element.clientHeight < 24;
}

/** Sets the property only if it differs, since setting what a person has just typed would move the caret. */
function setIfOther(element, name, value) {
  if (element[name] !== value || element.tagName === "OPTION") element[name] = value;
}

function set(element, name, value) {
  if (name.startsWith("on"))
    element[name] = (event) => void value?.(event); // A handler that returned `false` would cancel the event.
  else if (name === "style")
    element.style.cssText = value ?? ""; // The content security policy forbids the attribute.
  else if (value === false || value == null) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}
