// The browser's half of logins.py. The key is never sent, and stays with this tab unless it is remembered.

const STORED = "hydra.login.1";
const PATIENCE = 8000;

export class LoggedOut extends Error {}

let linkCode = null;

/** Takes a link's code out of the address bar. True if there was one. */
export function takeLink() {
  const link = location.hash.match(/^#login=([\w-]+)/);
  if (link) {
    linkCode = link[1];
    history.replaceState(null, "", "#/");
  }
  return Boolean(link);
}

export function isRemembered() {
  return localStorage.getItem(STORED) !== null;
}

/** For every tab of this browser, and after it has been closed. */
export function remember(wanted) {
  if (wanted) localStorage.setItem(STORED, sessionStorage.getItem(STORED));
  else localStorage.removeItem(STORED);
}

/** An address that opens the WebSocket once. */
export async function socketAddress() {
  let problem = "This tab is not logged in.";
  if (linkCode) {
    const granted = await ask("login", linkCode);
    linkCode = null;
    if (granted) sessionStorage.setItem(STORED, JSON.stringify(granted));
    else problem = "This link has been used, or has expired.";
    if (granted && isRemembered()) remember(true);
  }
  for (const storage of [localStorage, sessionStorage]) {
    const stored = storage.getItem(STORED);
    const login = JSON.parse(stored);
    const challenge = login && (await ask("challenge", login.id));
    if (challenge) {
      sessionStorage.setItem(STORED, stored);
      const query = new URLSearchParams({
        login: login.id,
        challenge,
        proof: await sign(login.key, challenge),
      });
      return `${location.origin.replace("http", "ws")}/?${query}`;
    }
    if (storage.getItem(STORED) === stored) storage.removeItem(STORED);
  }
  throw new LoggedOut(problem);
}

async function ask(path, credential) {
  const headers = { Authorization: `Bearer ${credential}` };
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(PATIENCE) });
  // Any other refusal, as a proxy's, says nothing of the key, which must not be thrown away for it.
  if (response.status === 403 && (await response.text()).includes("hydra web")) return null;
  if (response.status === 507) throw new LoggedOut(await response.text());
  return response.json();
}

async function sign(secret, text) {
  const bytes = (string) => new TextEncoder().encode(string);
  const hmac = { name: "HMAC", hash: "SHA-256" };
  const key = await crypto.subtle.importKey("raw", bytes(secret), hmac, false, ["sign"]);
  const signature = new Uint8Array(await crypto.subtle.sign("HMAC", key, bytes(text)));
  return Array.from(signature, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
