// The browser's half of web_logins.py. The key stays with this tab, and is never sent.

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

/** An address that opens the WebSocket once. */
export async function socketAddress() {
  if (linkCode) {
    const granted = await ask("login", linkCode);
    linkCode = null;
    if (granted) sessionStorage.setItem(STORED, JSON.stringify(granted));
    else if (!sessionStorage.getItem(STORED)) throw new LoggedOut("This link has been used, or has expired.");
  }
  const login = JSON.parse(sessionStorage.getItem(STORED));
  const challenge = login && (await ask("challenge", login.id));
  if (!challenge) throw new LoggedOut("This tab is not logged in.");
  const query = new URLSearchParams({ login: login.id, challenge, proof: await sign(login.key, challenge) });
  return `ws://${location.host}/?${query}`;
}

async function ask(path, credential) {
  const headers = { Authorization: `Bearer ${credential}` };
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(PATIENCE) });
  if (response.status === 403) return null;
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
