// Times, counts and names, as people read them.

export function label(word) {
  return word.replaceAll("_", " ");
}

export function count(number, noun, plural = `${noun}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;
}

export function secondsBetween(start, end) {
  return Math.max(0, ((end ? Date.parse(end) : Date.now()) - Date.parse(start)) / 1000);
}

export function duration(start, end) {
  const seconds = Math.round(secondsBetween(start, end));
  const [minutes, hours, days] = [60, 3600, 86_400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days}d ${hours % 24}h`;
  if (hours) return `${hours}h ${minutes % 60}m`;
  return minutes ? `${minutes}m` : `${seconds}s`;
}

export function clock(stamp) {
  const moment = new Date(stamp);
  const day = moment.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return moment.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit" });
}

export function folderName(path) {
  return path?.split("/").findLast(Boolean) ?? path;
}

export function firstLine(text) {
  return text.trim().split("\n", 1)[0].slice(0, 200);
}
