// Writes of values: one entry's, a transaction's, and a compare-and-swap.

/** @import { Session } from "../http/session.js" */
/** @import { Entry, Id, Operation, Result, Settings, Value } from "../types.js" */

import { ignoring, invalid, StateError, shown } from "../errors.js";
import { conflictPause } from "../http/retrying.js";
import { namingEntryWrite, WriteName } from "../http/write-names.js";
import { idText, inPath } from "../ids.js";
import { parse, RawJson, stringify } from "../json.js";
import { only, PATCH, patchFields, SAVE, saveFields } from "../options.js";
import { now, sleep } from "../timing.js";
import { getEntry, valueIn } from "./reading.js";
import { sendWrite } from "./sending.js";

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
  const parts = [{ path, fields: frozen(fields) }];
  const [{ entry }] = await namingEntryWrite(key, (name) => sendWrite(session, { method, path, parts, name }));
  return /** @type {Entry} */ (entry);
}

/** Whether a transaction changes nothing, and leaves no receipt. @param {Operation[]} operations @param {Id} [key] */
export const onlyReads = (operations, key) =>
  key === undefined && Array.isArray(operations) && operations.every((one) => ["get", "check"].includes(one?.op));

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
  const name = onlyReads(operations, key) ? undefined : WriteName.of(key);
  return sendWrite(session, { method: "POST", path: `${scope}/transaction`, parts, name });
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
    await sleep(conflictPause(conflicts), session.signal);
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
