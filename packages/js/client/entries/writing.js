// Writes of values. Those that do not fit in the request's body go straight to storage, and the body names them.

/** @import { Session } from "../http/session.js" */
/** @import { Entry, Id, Operation, Result, Settings, Value } from "../types.js" */

import { bytesOf, checksum } from "../bytes.js";
import { hasCode, ignoring, invalid, StateError, shown } from "../errors.js";
import { backoff } from "../http/retrying.js";
import { LOWEST_BODY_LIMIT, PREFIX } from "../http/session.js";
import { namingEntryWrite, WriteName } from "../http/write-names.js";
import { idText, inPath } from "../ids.js";
import { parse, RawJson, stringify } from "../json.js";
import { only, PATCH, patchFields, SAVE, saveFields } from "../options.js";
import { now, sleep } from "../timing.js";
import { getEntry, valueIn, withValue } from "./reading.js";

export const MOST_VALUE_BYTES = 31 * 2 ** 20;
const MOST_LOST_UPLOADS = 5;
/** The most that the fields which name an upload add to a body. */
const STAND_IN_BYTES = 150;

/** @typedef {{ path: string, fields: Record<string, Value> }} Part The path of an entry, and what is sent for it. */

/**
 * Saves or patches one entry.
 * @param {Session} session
 * @param {"PUT" | "PATCH"} method
 * @param {string} path
 * @param {object} fields
 * @param {Id} [key]
 * @returns {Promise<Entry>}
 */
export async function writeEntry(session, method, path, fields, key) {
  const part = { path, fields: frozen(fields) };
  const entry = await namingEntryWrite(key, (name) => send(session, method, path, [part], ([one]) => one, name));
  return withWrittenValue(session, entry, part);
}

/**
 * A merge that is past the deployment's limits is done here, by compare-and-swap. That is another request each time, so
 * a caller's idempotency key could not make it apply once.
 * @param {Session} session
 * @param {string} path
 * @param {ReturnType<typeof patchFields>} given
 * @param {Id} [key]
 */
export async function patch(session, path, given, key) {
  const merge = given.merge === undefined ? undefined : frozenValue(given.merge);
  try {
    return await writeEntry(session, "PATCH", path, { ...given, merge }, key);
  } catch (error) {
    if (!merge || key !== undefined || !hasCode(error, "too_large", "value_too_large")) throw error;
  }
  const { ttl, tags, keepAfterTask, etag } = given;
  const change = (/** @type {Value} */ value) => merged(value, parse(merge.text));
  if (etag === undefined) return update(session, path, change, { ttl, tags, keepAfterTask, timeout: session.timeout });
  const replace = change(valueIn(await getEntry(session, path, { consistency: "strong" })));
  return writeEntry(session, "PATCH", path, { ttl, tags, keepAfterTask, etag, replace });
}

/** A JSON merge patch applied (RFC 7396). @param {Value} target @param {Value} changes @returns {Value} */
function merged(target, changes) {
  if (!isRecord(changes)) return changes;
  // A Map, since a member may be named __proto__.
  const members = new Map(isRecord(target) ? Object.entries(target) : []);
  for (const [name, change] of Object.entries(changes)) {
    if (change === null) members.delete(name);
    else members.set(name, merged(members.get(name), change));
  }
  return Object.fromEntries(members);
}

/** @param {Value} value */
const isRecord = (value) => value != null && Object.getPrototypeOf(value) === Object.prototype;

/**
 * @param {Session} session
 * @param {string} scope The path of a store or a task.
 * @param {Operation[]} operations
 * @param {Id} [key]
 * @returns {Promise<Result[]>}
 */
export async function transact(session, scope, operations, key) {
  if (!Array.isArray(operations)) throw invalid(`A transaction is an array of operations, not ${shown(operations)}.`);
  if (operations.length === 0) return [];
  const parts = operations.map(({ op, id, ...rest }) => ({
    path: `${scope}/state/${inPath(id)}`,
    fields: frozen({ op, id: idText(id), ...operationFields(op, rest) }),
  }));
  const reads = key === undefined && operations.every(({ op }) => op === "get" || op === "check");
  const name = reads ? undefined : await WriteName.of(key);
  /** @type {{ results: Result[] }} */
  const { results } = await send(session, "POST", `${scope}/transaction`, parts, (all) => ({ operations: all }), name);
  for (const [index, { entry }] of results.entries()) {
    if (entry) await (reads ? withValue(session, entry) : withWrittenValue(session, entry, parts[index]));
  }
  return results;
}

/**
 * @param {Session} session
 * @param {string} path
 * @param {(value: Value) => unknown} change
 * @param {Settings & { default?: unknown, timeout: number }} options
 */
export async function update(session, path, change, { default: initial, timeout, ...settings }) {
  const [deadline, fields] = [now() + timeout, patchFields(settings)];
  // The default is copied through JSON, since `change` may alter what it is given, and may be called again.
  const initialText = initial === undefined ? null : stringify(initial);
  for (let conflicts = 0; ; conflicts++) {
    const reading = getEntry(session, path);
    const entry = await (initialText ? reading.catch(ignoring("not_found")) : reading);
    const value = await change(entry ? valueIn(entry) : parse(initialText ?? ""));
    if (value === undefined) throw invalid("The function returned undefined. It must return the new value.");
    const written = await (entry
      ? writeEntry(session, "PATCH", path, { ...fields, replace: value, etag: entry.etag })
      : writeEntry(session, "PUT", path, { ...fields, value, concurrency: "firstWrite" })
    ).catch(ignoring("precondition_failed", "not_found"));
    if (written) return written;
    if (now() >= deadline) throw new StateError("precondition_failed", `Other writers came first for ${timeout} s.`);
    await sleep(Math.random() * backoff(Math.min(conflicts / 2, 3)), session.signal);
  }
}

/** @param {string} op @param {Value} rest */
function operationFields(op, rest) {
  if (op === "save") return { ...saveFields(only(rest, "value", ...SAVE)), value: frozenValue(rest.value) };
  if (op === "patch") return patchFields(only(rest, ...PATCH));
  // The app refuses an unknown operation, and any field that its operation does not take.
  return only(rest, "etag", "exists");
}

/**
 * The value's text as it is now. A caller may change its object while the write waits or is sent again.
 * @param {unknown} value
 */
export const frozenValue = (value) => (value instanceof RawJson ? value : trusted(stringify(value)));

/** @param {object} fields */
const frozen = (fields) =>
  Object.fromEntries(
    Object.entries(fields).flatMap(([name, value]) => (value === undefined ? [] : [[name, frozenValue(value)]])),
  );

/** Wraps text that is known to be JSON, which saves parsing it. @param {string} text @returns {RawJson} */
const trusted = (text) => Object.assign(Object.create(RawJson.prototype), { text });

/**
 * All the sends have one name, so at most one of them applies.
 * @param {Session} session
 * @param {string} method
 * @param {string} path
 * @param {Part[]} parts
 * @param {(fields: object[]) => object} wrap Makes the body from the fields of all the parts.
 * @param {WriteName | undefined} name
 */
async function send(session, method, path, parts, wrap, name) {
  const encode = (/** @type {object[]} */ fields) => bytesOf(PREFIX + stringify(wrap(fields)));
  const call = (/** @type {Uint8Array} */ body) => session.fetch(method, path, { body, name, reads: !name });
  const whole = encode(parts.map((part) => part.fields));
  const limit = whole.length > LOWEST_BODY_LIMIT ? await session.bodyLimit() : Infinity;
  if (whole.length <= limit) return call(whole);
  const moved = largestParts(parts, whole.length - limit);
  for (let rounds = 1; ; rounds++) {
    try {
      const fields = [];
      for (const part of parts) fields.push(moved.has(part) ? await uploaded(session, part) : part.fields);
      return await call(encode(fields));
    } catch (error) {
      // The upload expired, or made way for others to the same key.
      if (hasCode(error, "upload_incomplete") && rounds < MOST_LOST_UPLOADS) continue;
      if (!name?.inDoubt || !hasCode(error, "unavailable", "throttled")) throw error;
      throw new StateError("outcome_unknown", "The write may have been applied, but no reply says so.");
    }
  }
}

/** @param {Part} part @returns {string} */
const valueText = ({ fields }) => (fields.value ?? fields.replace)?.text ?? "";

/**
 * Picks the fewest parts whose values make up for the bytes that a body has too many.
 * @param {Part[]} parts
 * @param {number} excess
 */
function largestParts(parts, excess) {
  const sized = parts.map((part) => ({ part, size: bytesOf(valueText(part)).length }));
  const picked = new Set();
  let left = excess;
  for (const { part, size } of sized.sort((one, other) => other.size - one.size)) {
    if (size > MOST_VALUE_BYTES) {
      throw new StateError("too_large", `A value is at most 31 MiB, and this one has ${size} bytes. Upload a file.`);
    }
    if (left <= 0 || size <= STAND_IN_BYTES) break;
    picked.add(part);
    left -= size - STAND_IN_BYTES;
  }
  if (left <= 0) return picked;
  throw new StateError(
    "too_large",
    "The request is past this deployment's body limit. For a large merge, use `update`.",
  );
}

/**
 * Sends a part's value to storage, and returns its fields with the upload in the value's place.
 * @param {Session} session
 * @param {Part} part
 */
async function uploaded(session, part) {
  const { value, replace: _, ...fields } = part.fields;
  const [body, json] = [bytesOf(valueText(part)), { sensitive: fields.sensitive, keepAfterTask: fields.keepAfterTask }];
  const ticket = await session.fetch("POST", `${part.path}/value-uploads`, { json, repeatable: true });
  // Storage refuses the resend of bytes that have arrived. Only the write can tell whether they did.
  await session.storage("PUT", ticket.url, { headers: ticket.headers, body }).catch(ignoring("forbidden"));
  const upload = { uploadId: ticket.uploadId, size: body.length, sha256: await checksum(body) };
  return { ...fields, [value ? "valueUpload" : "replaceUpload"]: upload };
}

/**
 * Gives the entry in a write's answer its value.
 * @param {Session} session
 * @param {Entry & { valueUrl?: string }} entry
 * @param {Part} part
 */
async function withWrittenValue(session, entry, part) {
  const text = valueText(part);
  // The write has been applied, so a failure to read its result must not look like a failure to write.
  if (!text) return withValue(session, entry).catch(() => entry);
  delete entry.valueUrl;
  if (entry.value === undefined) entry.value = parse(text);
  return entry;
}
