// The options that several methods share, and their conversion to what the API takes.

/** @import { PatchFields, ReportOptions, SaveFields } from "./types.js" */

import { invalid, shown } from "./errors.js";

export const WRITE = ["signal", "idempotencyKey"];
export const WAIT = ["signal", "timeout"];
export const SETTINGS = ["ttl", "tags", "keepAfterTask"];
export const SAVE = [...SETTINGS, "etag", "createOnly", "sensitive"];
export const PATCH = [...SETTINGS, "etag", "merge", "replace", "increment", "min", "max", "ttlOnCreate"];
export const REPORT = ["signal", "cleanupAfter", "failStaleAfter", "reopen"];
const CONDITIONS = ["etag", "ifVersion"];

/**
 * Returns the options, unless one is unknown. A condition that is misspelt or undefined must not turn into an
 * unconditional write.
 * @template {object} T
 * @param {T} options
 * @param {...string} names
 */
export function only(options, ...names) {
  if (Object.prototype.toString.call(options) !== "[object Object]") {
    // A string is not shown, since it may be a token that was passed in the wrong place.
    throw invalid(`The options are an object, not ${typeof options === "string" ? "a string" : shown(options)}.`);
  }
  const unknown = Object.keys(options).find((name) => !names.includes(name));
  if (unknown !== undefined) throw invalid(`There is no option ${shown(unknown)}. There are ${names.join(", ")}.`);
  const [empty] = Object.entries(options).find(([name, value]) => CONDITIONS.includes(name) && value == null) ?? [];
  if (empty) throw invalid(`\`${empty}\` has no value. For no condition, leave it out.`);
  return options;
}

/** @param {unknown} value @param {string} what */
export function requireFunction(value, what) {
  if (typeof value !== "function") throw invalid(`${what} is a function, not ${shown(value)}.`);
}

/** @param {number} value @param {string} name */
export function duration(value, name) {
  if (typeof value === "number" && value >= 0) return value;
  throw invalid(`\`${name}\` is a number of seconds from 0 up, not ${shown(value)}.`);
}

/**
 * A duration that the API takes in whole seconds, or as -1 for never.
 * @param {number | undefined} value
 * @param {string} name
 */
const wholeSeconds = (value, name) => (value === undefined || value === -1 ? value : Math.ceil(duration(value, name)));

/** @param {SaveFields} options */
export const saveFields = ({ ttl, tags, keepAfterTask, sensitive, etag, createOnly }) => ({
  ttl: wholeSeconds(ttl, "ttl"),
  tags,
  keepAfterTask,
  sensitive,
  etag,
  concurrency: createOnly === undefined ? undefined : createOnly ? "firstWrite" : "lastWrite",
});

/** @param {PatchFields} options */
export const patchFields = ({ ttl, ttlOnCreate, tags, keepAfterTask, etag, merge, replace, increment, min, max }) => ({
  ...{ tags, keepAfterTask, etag, merge, replace, increment, min, max },
  ttl: wholeSeconds(ttl, "ttl"),
  ttlOnCreate: wholeSeconds(ttlOnCreate, "ttlOnCreate"),
});

/** @param {ReportOptions} options */
export const reportFields = ({ cleanupAfter, failStaleAfter, reopen }) => ({
  cleanupStateAfterSeconds:
    typeof cleanupAfter === "object" ? cleanupAfter : wholeSeconds(cleanupAfter, "cleanupAfter"),
  failStaleAfterSeconds: wholeSeconds(failStaleAfter, "failStaleAfter"),
  reopen,
});

/**
 * Tags as a query takes them. There, a colon in a name would silently begin the value.
 * @param {Record<string, string>} tags
 */
export const tagQuery = (tags = {}) =>
  Object.entries(only(tags, ...Object.keys(tags ?? {}))).map(([name, text]) => {
    if (typeof text === "string" && !name.includes(":")) return `${name}:${text}`;
    throw invalid(`The tag ${shown(name)} needs a string as its value, and a name without a colon.`);
  });
