// The browser's half of logins.py: trades a link's code for a key, and signs a challenge for each connection.
// The key is never sent, and stays with this tab unless the browser is remembered.

const STORAGE_KEY = "hydra.login.1";
const TIMEOUT = 8000;

export class LoggedOut extends Error {}

let linkCode = null;

/** Takes a link's code out of the address bar. Returns whether there was one. */
export function takeLink() {
  const link = location.hash.match(/^#login=([\w-]+)/);
  if (link) {
    linkCode = link[1];
    history.replaceState(null, "", "#/");
  }
  return Boolean(link);
}

export function isRemembered() {
  return localStorage.getItem(STORAGE_KEY) !== null;
}

/** Keeps the login for every tab of this browser, even after it has been closed; or stops doing so. */
export function remember(wanted) {
  if (wanted) localStorage.setItem(STORAGE_KEY, sessionStorage.getItem(STORAGE_KEY));
  else localStorage.removeItem(STORAGE_KEY);
}

/** Returns an address that opens the WebSocket once. Throws LoggedOut if no login is valid. */
export async function socketAddress() {
  let problem = "This tab is not logged in.";
  if (linkCode) {
    const granted = await ask("login", linkCode);
    linkCode = null;
    if (granted) sessionStorage.setItem(STORAGE_KEY, JSON.stringify(granted));
    else problem = "This link has been used, or has expired.";
    if (granted && isRemembered()) remember(true);
  }
  for (const storage of [localStorage, sessionStorage]) {
    const stored = storage.getItem(STORAGE_KEY);
    const login = JSON.parse(stored);
    const challenge = login && (await ask("challenge", login.id));
    if (challenge) {
      sessionStorage.setItem(STORAGE_KEY, stored);
      const query = new URLSearchParams({
        login: login.id,
        challenge,
        proof: await sign(login.key, challenge),
      });
      return `${location.origin.replace("http", "ws")}/?${query}`;
    }
    if (storage.getItem(STORAGE_KEY) === stored) storage.removeItem(STORAGE_KEY);
  }
  throw new LoggedOut(problem);
}

/** Returns what the daemon grants for the credential, or null if the daemon refuses it. */
async function ask(path, credential) {
  const headers = { Authorization: `Bearer ${credential}` };
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(TIMEOUT) });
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
