// Sends a write whatever the size of its values. Those that do not fit in its body go straight to storage, and the
// client reads and merges those that the app does not load. All the sends have one name, so at most one applies.

/** @import { Session } from "../http/session.js" */
/** @import { WriteName } from "../http/write-names.js" */
/** @import { Entry, Result, Value } from "../types.js" */

import { bytesOf, sha256 } from "../bytes.js";
import { hasCode, ignoring, StateError } from "../errors.js";
import { conflictPause } from "../http/retrying.js";
import { LOWEST_BODY_LIMIT, PREFIX } from "../http/session.js";
import { parse, stringify } from "../json.js";
import { merged } from "../json-tokens.js";
import { now, sleep } from "../timing.js";
import { getEntry, valueIn, withValue } from "./reading.js";

export const MOST_VALUE_BYTES = 31 * 2 ** 20;
const MOST_LOST_UPLOADS = 5;
/** The most that the field which stands for a value or a merge patch adds to a body. */
const STAND_IN_BYTES = 150;

/** @typedef {{ path: string, fields: Record<string, Value> }} Part An entry's path, and a RawJson for each field. */
/** @typedef {{ etag: string, text: string }} Prepared The value after an operation, if the entry has this etag. */

/**
 * Returns each operation's result, with its value.
 * @param {Session} session
 * @param {{ method: string, path: string, parts: Part[], name?: WriteName }} write A POST is a transaction, which has
 * no name if it only reads.
 * @returns {Promise<Result[]>}
 */
export async function sendWrite(session, { method, path, parts, name }) {
  const isTransaction = method === "POST";
  const encode = (/** @type {object[]} */ all) =>
    bytesOf(PREFIX + stringify(isTransaction ? { operations: all } : all[0]));
  const whole = encode(parts.map((part) => part.fields));
  const limit = whole.length > LOWEST_BODY_LIMIT ? await session.bodyLimit() : Infinity;
  const moved = largestParts(parts, whole.length - limit);

  /** @param {number} firstUnloaded The index of the first operation for whose value the app had no room. */
  async function round(firstUnloaded) {
    const prepared = await prepare(session, parts, firstUnloaded);
    const fields = [];
    const items = [];
    for (const [index, part] of parts.entries()) {
      fields.push(moved.has(part) ? await withStandIn(session, part) : part.fields);
      const known = prepared.get(part);
      if (!known) continue;
      const upload = part.fields.merge ? Object.values(await uploadValue(session, part, known.text)) : [];
      items.push([index, known.etag, ...upload].join(":"));
    }
    const [body, headers] = [moved.size > 0 ? encode(fields) : whole, { "x-prepared": items.join(",") || undefined }];
    const answer = await session.fetch(method, path, { body, headers, name, reads: !name });
    const results = isTransaction ? answer.results : [{ entry: answer }];
    for (const [index, part] of parts.entries()) {
      if (!results[index].entry) continue;
      await addValue(session, results[index].entry, part, prepared.get(part)).catch((error) => {
        // A write has been applied by now, so a failure to read its result must not look like a failure to write.
        if (!name) throw error;
      });
    }
    return results;
  }

  const deadline = now() + session.timeout;
  for (let [firstUnloaded, lostUploads, conflicts] = [parts.length, 0, 0]; ; ) {
    try {
      return await round(firstUnloaded);
    } catch (error) {
      // The upload expired, or made way for others to the same key.
      if (hasCode(error, "upload_incomplete") && ++lostUploads < MOST_LOST_UPLOADS) continue;
      if (name?.inDoubt && hasCode(error, "unavailable", "throttled")) {
        throw new StateError("outcome_unknown", "The write may have been applied, but no reply says so.");
      }
      if (!hasCode(error, "value_too_large")) throw error;
      const { operationIndex = 0 } = /** @type {StateError} */ (error);
      if (operationIndex < firstUnloaded) firstUnloaded = operationIndex;
      else if (now() < deadline) await sleep(conflictPause(conflicts++), session.signal);
      else throw new StateError("throttled", "Other writers kept changing a large value, and nothing was written.");
    }
  }
}

/** The value that an operation sets, if it sets one. @param {Part} part @returns {string | undefined} */
const valueText = ({ fields }) => (fields.value ?? fields.replace)?.text;

/** @param {Part} part */
const isArithmetic = ({ fields }) => Boolean(fields.increment ?? fields.min ?? fields.max);

/** Whether the app needs the stored value for the operation, or for its answer. @param {Part} part */
const needsValue = (part) =>
  !valueText(part) && !isArithmetic(part) && !['"delete"', '"check"'].includes(part.fields.op?.text);

/**
 * Picks the fewest parts whose values or merge patches make up for the bytes that a body has too many.
 * @param {Part[]} parts
 * @param {number} excess
 */
function largestParts(parts, excess) {
  const picked = new Set();
  if (excess <= 0) return picked;
  const sized = parts.map((part) => ({ part, size: bytesOf(valueText(part) ?? part.fields.merge?.text ?? "").length }));
  let left = excess;
  for (const { part, size } of sized.sort((one, other) => other.size - one.size)) {
    if (left <= 0 || size <= STAND_IN_BYTES) break;
    picked.add(part);
    left -= size - STAND_IN_BYTES;
  }
  if (left <= 0) return picked;
  throw new StateError("too_large", "The request is past this deployment's body limit even without its values.");
}

/**
 * Works out the values that the app needs from the operation `first` on, by following each key through the write.
 * @param {Session} session
 * @param {Part[]} parts
 * @param {number} first
 */
async function prepare(session, parts, first) {
  const wanted = parts.slice(first).filter(needsValue);
  /** @type {Map<Part, Prepared>} */
  const prepared = new Map();
  for (const path of new Set(wanted.map((part) => part.path))) {
    const ofKey = parts.filter((part) => part.path === path);
    const reading = getEntry(session, path, { consistency: "strong", raw: true });
    const entry = await reading.catch(ignoring("not_found"));
    if (entry?.redacted && ofKey.some((part) => part.fields.merge)) valueIn(entry); // this throws
    // `null` stands for no entry and for a counter, which merge alike.
    let text = entry?.value?.text ?? "null";
    for (const part of ofKey) {
      if (part.fields.merge) text = merged(text, part.fields.merge.text);
      else text = part.fields.op?.text === '"delete"' || isArithmetic(part) ? "null" : (valueText(part) ?? text);
      if (wanted.includes(part)) prepared.set(part, { etag: entry?.etag ?? "", text });
    }
  }
  return prepared;
}

/**
 * A part's fields, with an upload in place of its value, or a hash in place of its merge patch.
 * @param {Session} session
 * @param {Part} part
 */
async function withStandIn(session, part) {
  const text = valueText(part);
  const name = text ? (part.fields.value ? "value" : "replace") : "merge";
  const standIn = text
    ? { [`${name}Upload`]: await uploadValue(session, part, text) }
    : { mergeSha256: sha256(part.fields.merge.text) };
  return { ...part.fields, [name]: undefined, ...standIn };
}

/**
 * Sends a value to storage, and returns the fields by which a write names it.
 * @param {Session} session
 * @param {Part} part
 * @param {string} text
 */
async function uploadValue(session, { path, fields }, text) {
  const [body, json] = [bytesOf(text), { sensitive: fields.sensitive, keepAfterTask: fields.keepAfterTask }];
  if (body.length > MOST_VALUE_BYTES) {
    throw new StateError(
      "too_large",
      `A value is at most 31 MiB, and this one has ${body.length} bytes. Upload a file.`,
    );
  }
  const ticket = await session.fetch("POST", `${path}/value-uploads`, { json, repeatable: true });
  // Storage refuses the resend of bytes that have arrived. Only the write can tell whether they did.
  await session.storage("PUT", ticket.url, { headers: ticket.headers, body }).catch(ignoring("forbidden"));
  return { uploadId: ticket.uploadId, size: body.length, sha256: sha256(body) };
}

/**
 * Gives the entry in an answer its value, which the app leaves out where the client has it.
 * @param {Session} session
 * @param {Entry & { valueUrl?: string, valueSha256?: string }} entry
 * @param {Part} part
 * @param {Prepared | undefined} prepared
 */
async function addValue(session, entry, part, prepared) {
  if (entry.value !== undefined) return;
  const text = valueText(part) ?? (prepared && isValueOf(entry, prepared.text) ? prepared.text : undefined);
  if (text === undefined) return void (await withValue(session, entry));
  delete entry.valueUrl;
  entry.value = parse(text);
}

/**
 * A repeat gets the first outcome, whose value may differ from the one that was prepared for the repeat.
 * @param {Entry & { valueSha256?: string }} entry
 * @param {string} text
 */
function isValueOf({ hasBlob, size, valueSha256 }, text) {
  const bytes = bytesOf(text);
  return !hasBlob && size === bytes.length && (!valueSha256 || valueSha256 === sha256(bytes));
}
