// Views describe elements with `h`, and `patch` makes the document match. Elements that stay are kept, and
// with them the focus, a selection and the scroll position. A string only ever becomes a text node.

const shown = new WeakMap();

/** `h("a.row.current", {href}, ...children)`. Children that are null, false or "" are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const props = isProps(children[0]) ? children.shift() : {};
  const className = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new View(tag || "div", { ...props, class: className }, children);
}

class View {
  constructor(tag, { key, ...props }, children) {
    Object.assign(this, { tag, key, props, children });
  }
}

function isProps(value) {
  return value?.constructor === Object;
}

export function patch(parent, children) {
  const wanted = [children].flat(Infinity).filter((child) => child || child === 0);
  const spare = Map.groupBy(parent.childNodes, (node) => identity(shown.get(node)));
  const nodes = wanted.map((child) => spare.get(identity(child))?.shift() ?? create(child));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  nodes.forEach((node, index) => {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    update(node, wanted[index]);
  });
}

function identity(child) {
  return child instanceof View ? `${child.tag} ${child.key ?? child.props.class?.split(" ")[0]}` : "text";
}

function create(child) {
  return child instanceof View ? document.createElement(child.tag) : document.createTextNode("");
}

function update(node, child) {
  if (!(child instanceof View)) {
    if (node.data !== String(child)) node.data = child;
    return;
  }
  const before = shown.get(node)?.props ?? {};
  // The change that ends the following is the last to be followed: it brings a run's outcome.
  const following = (child.props["data-follow"] || before["data-follow"]) && isAtEnd(node);
  shown.set(node, child);
  patch(node, child.children);
  for (const name of Object.keys({ ...before, ...child.props })) {
    if (before[name] !== child.props[name]) set(node, name, child.props[name]);
  }
  if (following) node.scrollTop = node.scrollHeight;
}

function isAtEnd(element) {
  return element.scrollHeight - element.scrollTop - element.clientHeight < 24;
}

function set(element, name, value) {
  if (name.startsWith("on")) element[name] = (event) => void value?.(event); // `false` would cancel it
  else if (name === "value") element.value = value ?? "";
  else if (name === "style") element.style.cssText = value ?? ""; // the policy forbids the attribute
  else if (value === false || value == null) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}
