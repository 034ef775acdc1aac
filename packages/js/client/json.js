// Values as JSON text and back. No number is rounded, and what JSON would silently lose is refused.

/** @import { Value } from "./types.js" */

import { invalid, shown } from "./errors.js";
import { randomId } from "./ids.js";
import { tokens } from "./json-tokens.js";

export const MOST_LEVELS = 128;
const NUMBER = /^-?(0|[1-9]\d*)(?:\.(\d+))?(?:[eE]([+-]?\d+))?$/;
/** Finds every number that a double may not hold: one with over 15 digits, or with three in its exponent. */
const LONG_NUMBERS = /(?:^|[\s:,[])(-?(?=[\d.]{16}|[\d.]+[eE][+-]?\d{3})[\d.eE+-]+)/g;

/** JSON text that is saved as it is. */
export class RawJson {
  /** @param {string} text */
  constructor(text) {
    try {
      JSON.parse(text);
    } catch {
      throw invalid(`${shown(text)} is not JSON.`);
    }
    /** @readonly */
    this.text = `${text}`;
  }

  toString() {
    return this.text;
  }

  /** `JSON.stringify` writes the text where the engine can, and otherwise a string that has all of it. */
  toJSON() {
    const { rawJSON } = /** @type {{ rawJSON?: (text: string) => unknown }} */ (JSON);
    return rawJSON && NUMBER.test(this.text) ? rawJSON(this.text) : this.text;
  }
}

/** @this {ExactNumber} */
function nearestNumber() {
  return Number(this.text);
}

/** A decimal number with more digits than a `number` holds. It is saved again with all of them. */
export class ExactNumber extends RawJson {
  /** @param {string} text */
  constructor(text) {
    if (typeof text !== "string" || !NUMBER.test(text)) throw invalid(`${shown(text)} is not the text of a number.`);
    super(text);
  }

  /**
   * Gives the nearest `number`. As a member that is a function, it also makes `structuredClone` throw, which would
   * otherwise turn the number into a plain object.
   * @type {() => number}
   */
  toNumber = nearestNumber;

  /** @returns {never} */
  valueOf() {
    throw new TypeError(`Arithmetic would round ${this.text}. Call toNumber() to accept that, or read its text.`);
  }
}

/** @param {unknown} value @returns {value is ArrayBuffer | ArrayBufferView} */
export const isBytes = (value) => value instanceof ArrayBuffer || ArrayBuffer.isView(value);

/**
 * An integer past 2^53 becomes a BigInt, and any other number that would be rounded an `ExactNumber`.
 * @param {string} text
 * @returns {Value}
 */
export function parse(text) {
  if (!mayRound(text)) return JSON.parse(text);
  // Node 20 does not show a reviver a number's text. So each such number passes through JSON.parse as a marked string.
  const mark = randomId();
  let [marked, copied] = ["", 0];
  for (const [start, end] of tokens(text)) {
    if (end - start < 5 || text[start] === '"' || !wouldRound(text.slice(start, end))) continue;
    marked += `${text.slice(copied, start)}"${mark}${text.slice(start, end)}"`;
    copied = end;
  }
  if (!marked) return JSON.parse(text);
  return JSON.parse(marked + text.slice(copied), (_, value) => {
    if (typeof value !== "string" || !value.startsWith(mark)) return value;
    const number = value.slice(mark.length);
    return /^-?\d+$/.test(number) ? BigInt(number) : new ExactNumber(number);
  });
}

/** A quick look, which takes the digits in a string for a number too. @param {string} text */
function mayRound(text) {
  for (const [, number] of text.matchAll(LONG_NUMBERS)) if (wouldRound(number)) return true;
  return false;
}

/** @param {string} token */
function wouldRound(token) {
  if (/^-?\d+$/.test(token)) return !Number.isSafeInteger(Number(token));
  const rounded = `${Number(token)}`;
  return rounded !== token && NUMBER.test(token) && canonicalNumber(token) !== canonicalNumber(rounded);
}

/**
 * One text for all the ways to write a number: an integer of up to 21 digits in full, and any other as in `199e-1`.
 * @param {string} text
 */
function canonicalNumber(text) {
  const [, whole, fraction = "", exponent = "0"] = NUMBER.exec(text) ?? [];
  if (!whole) return text; // it is Infinity
  const padded = (whole + fraction).replace(/^0+/, "");
  const digits = padded.replace(/(?<!0)0+$/, "");
  if (!digits) return "0";
  const power = BigInt(exponent) + BigInt(padded.length - digits.length - fraction.length);
  const isInFull = power >= 0 && power <= 21 - digits.length;
  return (text.startsWith("-") ? "-" : "") + digits + (isInFull ? "0".repeat(Number(power)) : `e${power}`);
}

/**
 * A member that is undefined is left out, and an object with `toJSON`, such as a Date, is written as what that gives.
 * @param {unknown} value
 * @param {boolean} [canonical] Writes the one text that a step's digest is made from in every language.
 */
export function stringify(value, canonical = false) {
  if (!canonical && isOrdinary(value, MOST_LEVELS)) {
    const text = JSON.stringify(value);
    // That is how a lone surrogate is written. Whether it is one, and where, is found out below.
    if (!text.includes("\\ud")) return text;
  }
  /** @type {(string | number)[]} */
  const path = [];
  const refuse = (/** @type {string} */ what) =>
    invalid(`The value cannot be written as JSON: ${path.length ? `at ${shown(path.join("."))} ` : ""}it is ${what}.`);

  /** @param {string | number} name @param {unknown} part */
  function inside(name, part) {
    // A request's body wraps a value in up to three more levels.
    if (path.push(name) > MOST_LEVELS + 3) throw invalid("The value holds itself, or is nested too deep.");
    const text = write(part);
    path.pop();
    return text;
  }

  /** @param {Value} part @returns {string} */
  function write(part) {
    if (typeof part === "string" && !part.isWellFormed()) throw refuse("text with a lone surrogate");
    if (typeof part === "string" || typeof part === "boolean" || part === null) return JSON.stringify(part);
    const isNumber = typeof part === "bigint" || Number.isFinite(part) || part instanceof ExactNumber;
    if (isNumber && canonical) return canonicalNumber(`${part}`);
    if (isNumber) return typeof part === "number" ? numberText(part) : `${part}`;
    if (typeof part !== "object") throw refuse(shown(part));
    if (Array.isArray(part)) return `[${Array.from(part, (item, index) => inside(index, item)).join(",")}]`;
    if (part instanceof RawJson) return canonical ? write(parse(part.text)) : part.text;
    if (isBytes(part)) throw refuse("bytes. Store them with `upload`");
    if (part instanceof Date && Number.isNaN(part.getTime())) throw refuse("an invalid Date");
    if (typeof part.toJSON === "function") return inside("toJSON()", part.toJSON());
    // JSON.stringify would write a Map, a Set, a Promise or an Error as {}.
    if (Object.prototype.toString.call(part) !== "[object Object]") throw refuse(shown(part));
    const names = Object.keys(part).filter((name) => part[name] !== undefined);
    if (canonical) names.sort(byCodePoint);
    return `{${names.map((name) => `${write(name)}:${inside(name, part[name])}`).join(",")}}`;
  }

  return write(value);
}

/**
 * Whether `JSON.stringify`, which is several times as fast, writes the value just as `stringify` would.
 * @param {Value} value
 * @param {number} levels
 * @returns {boolean}
 */
function isOrdinary(value, levels) {
  if (typeof value === "number") return value === 0 || (Math.abs(value) >= 1e-5 && Math.abs(value) < 2 ** 53);
  if (typeof value === "string" || typeof value === "boolean" || value === null) return true;
  if (value?.toJSON === Date.prototype.toJSON) return !Number.isNaN(Number(value));
  if (typeof value !== "object" || value.toJSON || levels === 0) return false;
  if (Array.isArray(value)) {
    for (const item of value) if (!isOrdinary(item, levels - 1)) return false;
    return true;
  }
  if (Object.getPrototypeOf(value) !== Object.prototype) return false;
  for (const name in value) if (value[name] !== undefined && !isOrdinary(value[name], levels - 1)) return false;
  return true;
}

/**
 * Writes a number as the Python client writes a float, so that one past 2^53 does not come back as a BigInt.
 * @param {number} number
 */
function numberText(number) {
  if (Number.isSafeInteger(number)) return `${number}`;
  if (Math.abs(number) >= 1e16 || Math.abs(number) < 1e-5) return number.toExponential().replace("+", "");
  return Number.isInteger(number) ? `${number}.0` : `${number}`;
}

/** @param {string} one @param {string} other */
function byCodePoint(one, other) {
  let index = 0;
  while (index < one.length && one[index] === other[index]) index++;
  return (one.codePointAt(index) ?? -1) - (other.codePointAt(index) ?? -1);
}
