// Ids as callers pass them, as they go into a request, and as the app stores them.

/** @import { Id } from "./types.js" */

import { StateError, shown } from "./errors.js";

export const SEPARATOR = "::";
const MARK = "~exact~";

/** The id's text. A number that may have been rounded is refused, since it would name another key. @param {Id} id */
export function idText(id, what = "id") {
  if (typeof id === "bigint" || Number.isSafeInteger(id)) return `${id}`;
  if (typeof id !== "string") {
    throw new StateError("invalid_key", `The ${what} is a string, a safe integer or a BigInt, not ${shown(id)}.`);
  }
  // Encoding would turn every lone surrogate into U+FFFD, and so give different ids one key.
  if (!id.isWellFormed()) throw new StateError("invalid_key", `The ${what} ${shown(id)} has a lone surrogate.`);
  return id;
}

/** One segment that is taken as it is, with its letter case and any `::`. @param {Id} text */
export const exact = (text) => idText(text).replaceAll("~", "~7E").replaceAll(":", "~3A") + MARK;

/** The id in ASCII that no URL parser or proxy alters in a path or a header. @param {Id} id */
export function inPath(id, what = "id") {
  const text = idText(id, what);
  if (!text || text.length > 2048) throw new StateError("invalid_key", `The ${what} takes from 1 to 512 bytes.`);
  if (/^\w[\w:@~-]*$/.test(text)) return text;
  const base64 = btoa(String.fromCharCode(...new TextEncoder().encode(text)));
  return `::b64:${base64.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "")}`;
}

/** @param {Id} id */
export const taskPath = (id) => `/tasks/${inPath(id, "task id")}`;

/** A segment's text, without the mark and the escapes of `exact`. @param {string} segment */
export const segmentText = (segment) =>
  segment.endsWith(MARK)
    ? segment.slice(0, -MARK.length).replace(/~(3A|7E)/g, (_, code) => (code === "3A" ? ":" : "~"))
    : segment;

/** The id as the app stores it, which is the same for all its spellings. @param {string} id */
export const storedId = (id) => id.split(SEPARATOR).map(storedSegment).join(SEPARATOR);

/** @param {string} segment */
function storedSegment(segment) {
  const text = segment.endsWith(MARK) ? segmentText(segment) : folded(segment);
  if (folded(text) === text && !text.includes(MARK) && !`:${text}:`.includes(SEPARATOR)) return text;
  return text.replace(/(?<![^:]):|~(?=3A|7E|exact)/g, (found) => (found === ":" ? "~3A" : "~7E")) + MARK;
}

/** @param {string} text */
const folded = (text) => text.normalize().toLowerCase().normalize();

/** 32 random hexadecimal digits. `crypto.randomUUID` would not do, since a page on plain HTTP lacks it. */
export const randomId = () => hex(crypto.getRandomValues(new Uint8Array(16)));

/** @param {Uint8Array} bytes */
export const hex = (bytes) => bytes.reduce((text, byte) => text + byte.toString(16).padStart(2, "0"), "");
