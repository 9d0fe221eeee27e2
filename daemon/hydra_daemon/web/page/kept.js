// Keeps what a person has typed in this tab across a reload. The number in a key is its format's version.

import { toast } from "./state.js";

export function recall(key, otherwise) {
  return JSON.parse(sessionStorage.getItem(`hydra.${key}`)) ?? otherwise;
}

export function keep(key, value) {
  try {
    sessionStorage.setItem(`hydra.${key}`, JSON.stringify(value));
  } catch {
    // Otherwise an older value would come back as if it were the latest.
    sessionStorage.removeItem(`hydra.${key}`);
    toast("This is too large for the browser to keep, so a reload would lose it.");
  }
}
