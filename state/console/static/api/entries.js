/** @import { State } from "../client/index.js" */
/** @import { PatchFields, SaveFields } from "../client/types.js" */
/** @import { Entry, Page, Place, Schemas } from "./types.js" */

import { bytesOf } from "../client/bytes.js";
import { LOWEST_BODY_LIMIT } from "../client/http/session.js";
import { RawJson, StateError } from "../client/index.js";
import { call, collect, READING, send, WRITING, withClient } from "./http.js";
import { entryPath, placeOf, placePath } from "./keys.js";
import { tenantOf } from "./tenants.js";

const BULK_ITEMS = 1000;

/** @typedef {{ entry: Entry, text: string | undefined }} Loaded An entry, and its value exactly as stored. */
/** @typedef {{ prefix?: string, start?: string, end?: string, tag?: string[], where?: string, cursor?: string | null }} Filter */

/** @param {Place} place @param {string} id @param {AbortSignal} [signal] @returns {Promise<Loaded>} */
export async function getEntry(place, id, signal) {
  const { value, ...entry } = await at(place, READING, (state) => state.get(id, { raw: true, signal }));
  return { entry, text: value?.text };
}

/** @param {Place} place @param {Filter} query @param {number} wanted @param {AbortSignal} [signal] @returns {Promise<Page<Entry>>} */
export const listEntries = (place, query, wanted, signal) =>
  collect(`${placePath(place)}/state`, { tenant: place.tenant, query, signal }, wanted);

/** @param {Place} place @param {Filter} query @param {number} wanted @param {AbortSignal} signal @returns {Promise<Page<Entry> & { prefixes: string[] }>} */
export const listChildren = (place, query, wanted, signal) =>
  collect(`${placePath(place)}/children`, { tenant: place.tenant, query, signal }, wanted);

/** @param {Place} place @param {string} id @param {string} json @param {SaveFields} options @param {AbortSignal} signal @returns {Promise<Entry>} */
export const saveValue = (place, id, json, options, signal) =>
  at(place, WRITING, (state) => state.save(id, new RawJson(json), { ...options, signal }));

/**
 * Even a small file goes straight to storage, so that a missing CORS rule shows with the first upload.
 * @param {Place} place
 * @param {string} id
 * @param {File} file
 * @param {SaveFields} options
 * @param {(sent: number) => void} progress
 * @param {AbortSignal} signal
 * @returns {Promise<Entry>}
 */
export const uploadFile = (place, id, file, options, progress, signal) =>
  at(place, WRITING, (state) => state.upload(id, file, { ...options, progress, signal, direct: true }));

/** Keeps the expiry and the tags. @param {Entry} entry @param {string} json @param {AbortSignal} signal */
export const replaceValue = (entry, json, signal) => patchEntry(entry, { replace: new RawJson(json) }, signal);

/** @param {Entry} entry @param {PatchFields} fields @param {AbortSignal} signal */
export const patchEntry = (entry, fields, signal) =>
  at(placeOf(entry), WRITING, (state) => state.patch(entry.stateId, { ...fields, etag: entry.etag, signal }));

/** @param {Entry} entry @param {AbortSignal} signal */
export const deleteEntry = (entry, signal) =>
  at(placeOf(entry), WRITING, (state) => state.delete(entry.stateId, { etag: entry.etag, signal }));

/**
 * Deletes each entry that still has its etag, a batch at a time, and yields how many each batch has deleted.
 * @param {Place} place
 * @param {Schemas["DeleteItem"][]} items
 * @param {AbortSignal} signal
 */
export async function* deleteEntries(place, items, signal) {
  const longest = items.reduce((most, item) => Math.max(most, bytesOf(JSON.stringify(item)).length), 0);
  const size = Math.min(BULK_ITEMS, Math.floor(LOWEST_BODY_LIMIT / (longest + 2)) - 1);
  for (let start = 0; start < items.length; start += size) {
    const json = { items: items.slice(start, start + size) };
    /** @type {Schemas["Results"]} */
    const { results } = await call("POST", `${placePath(place)}/bulk/delete`, { tenant: place.tenant, json, signal });
    yield results.filter((result) => result.deleted).length;
    const failure = results.find(({ error }) => error && error.code !== "precondition_failed")?.error;
    if (failure) throw new StateError(failure.code, failure.detail);
  }
}

/** @param {Entry} entry @param {number} length @param {AbortSignal} signal */
export async function readStart(entry, length, signal) {
  if (entry.size === 0) return new Blob();
  // With If-Match the app serves the range itself, and does not redirect to storage.
  const headers = { range: `bytes=0-${length - 1}`, "if-match": entry.etag };
  const path = `${entryPath(placeOf(entry), entry.stateId)}/blob`;
  const { body } = await send("GET", path, { tenant: tenantOf(entry), headers, signal });
  return new Blob([/** @type {BufferSource} */ (body)], { type: entry.contentType });
}

/** @param {Entry} entry @returns {Promise<string>} */
export const downloadUrl = (entry) => at(placeOf(entry), READING, (state) => state.downloadUrl(entry.stateId));

/**
 * Runs `work` with the client's handle for a place. The client's entries have all the fields of the API's.
 * @param {Place} place
 * @param {typeof READING | typeof WRITING} patience
 * @param {(state: State) => Promise<unknown>} work
 * @returns {Promise<any>}
 */
const at = ({ store, tenant, task }, patience, work) =>
  withClient(tenant, patience, (client) =>
    work(task ? client.store(store).task(task, { attempt: 0 }) : client.store(store)),
  );
