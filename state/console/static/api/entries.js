/** @import { State } from "../client/index.js" */
/** @import { SaveFields, Settings } from "../client/types.js" */
/** @import { Entry, Page, Place, Schemas } from "./types.js" */

import { RawJson } from "../client/index.js";
import { call, collect, READING, send, WRITING, withClient } from "./http.js";
import { entryPath, placeOf, placePath } from "./keys.js";

/** @typedef {{ entry: Entry, text: string | undefined }} Loaded An entry, and its value exactly as stored. */
/** @typedef {{ prefix?: string, tag?: string[], where?: string, cursor?: string | null }} Filter */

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

/** @param {Place} place @param {string} id @param {string} json @param {SaveFields} options @returns {Promise<Entry>} */
export const saveValue = (place, id, json, options) =>
  at(place, WRITING, (state) => state.save(id, new RawJson(json), options));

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

/** Keeps the expiry and the tags. @param {Entry} entry @param {string} json */
export const replaceValue = (entry, json) =>
  at(placeOf(entry), WRITING, (state) => state.patch(entry.stateId, { replace: new RawJson(json), etag: entry.etag }));

/** @param {Entry} entry @param {Settings} settings */
export const changeSettings = (entry, settings) =>
  at(placeOf(entry), WRITING, (state) => state.patch(entry.stateId, { ...settings, etag: entry.etag }));

/** @param {Entry} entry */
export const deleteEntry = (entry) =>
  at(placeOf(entry), WRITING, (state) => state.delete(entry.stateId, { etag: entry.etag }));

/** @param {Place} place @param {string} prefix @param {boolean} dryRun @returns {Promise<Schemas["PrefixDeleted"]>} */
export const deletePrefix = (place, prefix, dryRun) =>
  call("POST", `${placePath(place)}/bulk/delete-prefix`, { tenant: place.tenant, json: { prefix, dryRun } });

/** @param {Entry} entry @param {number} length @param {AbortSignal} signal */
export async function readStart(entry, length, signal) {
  if (entry.size === 0) return new Blob();
  // With If-Match the app serves the range itself, and does not redirect to storage.
  const headers = { range: `bytes=0-${length - 1}`, "if-match": entry.etag };
  const path = `${entryPath(placeOf(entry), entry.stateId)}/blob`;
  const { body } = await send("GET", path, { tenant: entry.isolationKey, headers, signal });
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
