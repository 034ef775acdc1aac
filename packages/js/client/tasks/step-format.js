// How a step is named and how its arguments are compared. docs/reference/protocol.md has the same for every language.

/** @import { Value } from "../types.js" */

import { sha256 } from "../bytes.js";
import { invalid, shown } from "../errors.js";
import { exact, storedId } from "../ids.js";
import { isBytes, MOST_LEVELS, stringify } from "../json.js";

const HASHED = "step::sha256::";
const CONTROL = /\p{Cc}/gu;

/**
 * The stored id of the step's entry. A name that does not fit in an id stands there as its hash, and in a tag.
 * @param {string} name
 * @returns {{ id: string, tags: Record<string, string> }}
 */
export function stepId(name) {
  const size = new TextEncoder().encode(name).length;
  if (size > 0 && size <= 128 && !name.match(CONTROL)) return { id: storedId(`step::${exact(name)}`), tags: {} };
  const start = [...name.slice(0, 500)].slice(0, 250).join("");
  return { id: HASHED + sha256(name), tags: { name: start.replace(CONTROL, " ") } };
}

/**
 * As `stepId`, but it also takes a name as a listing of steps gives it, with the hash of a long one at its end.
 * @param {string} name
 */
export function listedStepId(name) {
  const hash = /\[sha256:([0-9a-f]{64})\]$/.exec(name)?.[1];
  return hash ? HASHED + hash : stepId(name).id;
}

/**
 * The digest by which a replay notices that a step's arguments have changed.
 * @param {string} name
 * @param {unknown[]} args
 */
export function argumentsDigest(name, args) {
  try {
    return sha256(stringify([described(args, 0), {}], true));
  } catch (error) {
    throw invalid(
      `The arguments of the step ${shown(name)} cannot be compared with those of a retry. ${Object(error).message} ` +
        "Pass JSON, bytes and entries, and give the function anything else through a closure.",
    );
  }
}

/**
 * A copy in which bytes and entries stand as their hashes.
 * @param {Value} value
 * @param {number} depth
 * @returns {unknown}
 */
function described(value, depth) {
  if (depth > MOST_LEVELS) throw invalid("One of them holds itself.");
  if (isBytes(value)) return { $sha256: sha256(value) };
  if (value?.stateReference && value.etag) {
    const content = value.sha256 ?? (value.value === undefined ? null : valueDigest(value.value));
    return content ? { $sha256: content } : { $etag: value.etag };
  }
  const isPlain = Object.prototype.toString.call(value) === "[object Object]" && !value.toJSON;
  if (!isPlain && !Array.isArray(value)) return value;
  const copy = isPlain ? { ...value } : [...value];
  for (const name of Object.keys(copy)) {
    if (typeof copy[name] === "object") copy[name] = described(copy[name], depth + 1);
  }
  return copy;
}

/** The same for every way to write the value, since the text that was stored is not at hand. @param {unknown} value */
const valueDigest = (value) => sha256(stringify(value, true));
