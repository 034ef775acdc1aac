// Numbers, sizes and durations, as people read and type them.

/** @type {Record<string, number>} */
const SECONDS_IN = { d: 86400, h: 3600, m: 60, s: 1 };
export const NEVER = -1;
export const MOST_SECONDS = 2 ** 31 - 1;

/** @param {number} number */
export const count = (number) => number.toLocaleString("en");

/** @param {number} number @param {string} one @param {string} [many] */
export const counted = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

/** @param {number} number */
export const entryCount = (number) => counted(number, "entry", "entries");

/** Rounded down, so that 100% means done. @param {number} fraction */
export const percent = (fraction) => `${Math.floor(fraction * 100 + 1e-9)}%`;

/** @param {number} size */
export function bytes(size) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  let [scaled, unit] = [size, 0];
  for (; scaled >= 999.5 && unit < units.length - 1; unit++) scaled /= 1000;
  return `${scaled.toFixed(unit > 0 && scaled < 99.95 ? 1 : 0)} ${units[unit]}`;
}

/**
 * Its two largest units, as in `3h 20m`.
 * @param {number} seconds
 */
export function duration(seconds) {
  let rest = Math.round(seconds);
  const parts = Object.entries(SECONDS_IN).map(([unit, size]) => {
    const amount = Math.floor(rest / size);
    rest -= amount * size;
    return amount ? amount + unit : "";
  });
  const first = parts.findIndex(Boolean);
  return first < 0 ? "0s" : `${parts[first]} ${parts[first + 1] ?? ""}`.trim();
}

/** Like `duration`, but finer below a minute. @param {number} milliseconds */
export function elapsed(milliseconds) {
  if (milliseconds < 999.5) return `${Math.max(0, Math.round(milliseconds))} ms`;
  return milliseconds < 59_950 ? `${(milliseconds / 1000).toFixed(1)}s` : duration(milliseconds / 1000);
}

/** In this machine's time zone. @param {number | string} time */
export const date = (time) => new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });

/**
 * Seconds, from `90`, `1.5h` or `1w 2d`; `NEVER` from `never` or `-1`. It takes what the command line takes.
 * @param {string} text
 */
export function parseDuration(text) {
  const plain = text.replace(/\s/g, "").toLowerCase();
  if (plain === "never" || plain === "-1") return NEVER;
  const spelling = /^[\d.]+$/.test(plain) ? `${plain}s` : plain;
  if (!/^(\d+(\.\d{1,6})?[wdhms])+$/.test(spelling)) {
    throw new Error(`“${text}” is not a duration. Write it like 90s, 15m, 1h, 7d or 2w.`);
  }
  const sizes = /** @type {Record<string, number>} */ ({ ...SECONDS_IN, w: 7 * SECONDS_IN.d });
  const parts = [...spelling.matchAll(/([\d.]+)(.)/g)];
  const seconds = Number(parts.reduce((sum, [, amount, unit]) => sum + Number(amount) * sizes[unit], 0).toFixed(6));
  if (seconds > MOST_SECONDS) throw new Error(`“${text}” is over the longest duration, which is 68 years.`);
  if (seconds % 1) throw new Error(`“${text}” is not a whole number of seconds.`);
  return seconds;
}
