// Reads of entries. A value that comes as a URL is downloaded here, so that no caller sees the difference.

/** @import { Session } from "../http/session.js" */
/** @import { Entry, ListOptions, Query, ReadOptions, Value } from "../types.js" */

import { sha256, textOf } from "../bytes.js";
import { ignoring, invalid, StateError, shown } from "../errors.js";
import { idText, inPath } from "../ids.js";
import { parse, RawJson, stringify } from "../json.js";
import { membersOf } from "../json-tokens.js";
import { tagQuery } from "../options.js";

export const PAGE_ENTRIES = 1000;
const MOST_READS = 5;

/** A value's URL no longer gives that value. Reading the entry again finds the new value, or the cause. */
class ValueGone extends StateError {}

/** @param {Session} session @param {string} path @param {ReadOptions} [options] @returns {Promise<Entry>} */
export const getEntry = (session, path, { consistency, raw } = {}) =>
  untilWhole(async () => {
    const text = textOf((await session.call("GET", path, { query: { consistency } })).body);
    const entry = parse(text);
    if (raw && "value" in entry) entry.value = new RawJson(membersOf(text).get("value") ?? "");
    return withValue(session, entry, raw ? (json) => new RawJson(json) : parse);
  });

/**
 * The entry's value. A file, or a value that the token may not read, must not pass for undefined.
 * @param {Entry} entry
 */
export function valueIn(entry) {
  if (entry.value !== undefined) return entry.value;
  if (entry.hasBlob) throw invalid(`${shown(entry.stateId)} holds a file. Download it.`);
  throw new StateError("forbidden", `The token may not read the value of ${shown(entry.stateId)}.`);
}

/**
 * @param {Session} session
 * @param {string} path
 * @param {string} prefix
 * @param {ListOptions} options
 * @returns {AsyncGenerator<Entry, void>}
 */
export function listEntries(session, path, prefix, options) {
  const { start, end, reverse, limit, where, tags, hasBlob, kind, values = false, consistency } = options;
  const query = {
    ...{ prefix, reverse, hasBlob, kind, values, consistency },
    start: start === undefined ? null : idText(start, "start"),
    end: end === undefined ? null : idText(end, "end"),
    where: where === undefined ? null : filterText(where),
    tag: tagQuery(tags),
  };
  return items(session, path, query, limit);
}

/**
 * JSON leaves out a member that is undefined, and a filter without its test would match too much.
 * @param {object} where
 */
function filterText(where) {
  for (const [field, test] of Object.entries(where)) {
    if (test === undefined || Object.values(test ?? {}).includes(undefined)) {
      throw invalid(`In \`where\`, the test of ${shown(field)} is undefined.`);
    }
  }
  return stringify(where);
}

/**
 * The items of all of a listing's pages.
 * @param {Session} session
 * @param {string} path
 * @param {Query} query
 * @returns {AsyncGenerator<Value, void>}
 */
export async function* items(session, path, query, limit = Infinity) {
  if (limit !== Infinity && !(Number.isInteger(limit) && limit >= 0)) {
    throw invalid(`\`limit\` is a count, not ${shown(limit)}.`);
  }
  /** @type {string | null | undefined} */
  let cursor;
  for (let left = limit; left > 0 && cursor !== null; ) {
    const page = await untilWhole(async () => {
      const read = await session.fetch("GET", path, {
        query: { ...query, cursor, limit: Math.min(left, PAGE_ENTRIES) },
      });
      for (const item of read.items) if (item.valueUrl) await withValue(session, item);
      return read;
    });
    for (const item of page.items) yield item;
    left -= page.items.length;
    cursor = page.cursor;
  }
}

/**
 * Repeats a read, a few times at most, while its values are replaced under it.
 * @template T
 * @param {() => Promise<T>} read
 */
export async function untilWhole(read) {
  for (let reads = 1; ; reads++) {
    try {
      return await read();
    } catch (error) {
      if (!(error instanceof ValueGone) || reads === MOST_READS) throw error;
    }
  }
}

/**
 * Gives an entry the value that its `valueUrl` has. The URL is taken off the entry, since callers log and pass on
 * entries.
 * @param {Session} session
 * @param {Entry & { valueUrl?: string, valueSha256?: string }} entry
 * @returns {Promise<Entry>}
 */
export async function withValue(session, entry, decode = parse) {
  const { valueUrl, valueSha256 } = entry;
  if (!valueUrl) return entry;
  delete entry.valueUrl;
  const reply = await session.storage("GET", valueUrl).catch(ignoring("forbidden", "not_found"));
  if (reply && reply.body.length === entry.size && (!valueSha256 || sha256(reply.body) === valueSha256)) {
    return Object.assign(entry, { value: decode(textOf(reply.body).trim()) });
  }
  if (reply) await reportDamage(session, entry);
  throw new ValueGone("unavailable", `Storage did not give the value of ${shown(entry.stateId)} as it was written.`);
}

/**
 * Has the app look at an entry's blob, so that it refuses other readers.
 * @param {Session} session
 * @param {Entry} entry
 */
export async function reportDamage(session, { stateReference: { stateStoreName, id } }) {
  const path = `/stores/${inPath(stateStoreName)}/references/${inPath(id)}/blob/verify`;
  await session.call("POST", path, { reads: true }).catch(() => {});
}
