/** @import { Entry, Page, Place, Schemas } from "./types.js" */

import { memberText, withMember } from "../lib/json.js";
import { ApiError, call, collect, reachable, send } from "./http.js";
import { entryPath, placeOf, placePath } from "./keys.js";
import { hash, STORAGE_UNREACHABLE, uploadValue } from "./uploads.js";

/** @typedef {{ entry: Entry, text: string | undefined }} Loaded An entry, and its value exactly as stored. */
/** @typedef {{ ttl?: number, tags?: Record<string, string>, sensitive?: boolean, keepAfterTask?: boolean }} Settings */
/** @typedef {Settings & { concurrency: Schemas["Concurrency"] }} SaveOptions */
/** @typedef {{ prefix?: string, tag?: string[], where?: string, cursor?: string | null }} Filter */

const LOWEST_BODY_LIMIT = 64 * 1024;

/** @param {Place} place @param {string} id @param {AbortSignal} [signal] @returns {Promise<Loaded>} */
export async function getEntry(place, id, signal) {
  const headers = { prefer: "value-url" };
  const body = await (await send("GET", entryPath(place, id), { tenant: place.tenant, headers, signal })).text();
  const { valueUrl, ...entry } = JSON.parse(body);
  return { entry, text: valueUrl ? await downloadValue(entry, valueUrl, signal) : memberText(body, "value") };
}

/** @param {Entry} entry @param {string} url @param {AbortSignal} [signal] */
async function downloadValue(entry, url, signal) {
  const response = await fetch(reachable(url), { signal }).catch(() => signal?.throwIfAborted());
  if (!response?.ok)
    throw new ApiError("unavailable", `${response ? "The value has just changed." : STORAGE_UNREACHABLE} Try again.`);
  const content = await response.blob();
  if (content.size !== entry.size || ![null, entry.valueSha256].includes(await hash(content))) {
    throw new ApiError(
      "checksum_mismatch",
      "The value in storage is not what was written. Run `taskstate check --hashes`.",
    );
  }
  return (await content.text()).trim();
}

/** @param {Place} place @param {Filter} query @param {number} wanted @param {AbortSignal} [signal] @returns {Promise<Page<Entry>>} */
export const listEntries = (place, query, wanted, signal) =>
  collect(`${placePath(place)}/state`, { tenant: place.tenant, query, signal }, wanted);

/** @param {Place} place @param {Filter} query @param {number} wanted @param {AbortSignal} signal @returns {Promise<Page<Entry> & { prefixes: string[] }>} */
export const listChildren = (place, query, wanted, signal) =>
  collect(`${placePath(place)}/children`, { tenant: place.tenant, query, signal }, wanted);

/** @param {Place} place @param {string} id @param {string} json @param {SaveOptions} options @returns {Promise<Entry>} */
export const saveValue = async (place, id, json, options) =>
  call("PUT", entryPath(place, id), { tenant: place.tenant, body: await bodyWith(place, id, options, "value", json) });

/** Keeps the expiry and the tags. @param {Entry} entry @param {string} json */
export const replaceValue = async (entry, json) =>
  ifUnchanged("PATCH", entry, await bodyWith(placeOf(entry), entry.stateId, {}, "replace", json));

/** @param {Entry} entry @param {Settings} settings */
export const changeSettings = (entry, settings) => ifUnchanged("PATCH", entry, settings);

/** @param {Entry} entry */
export const deleteEntry = (entry) => ifUnchanged("DELETE", entry);

/** @param {Place} place @param {string} prefix @param {boolean} dryRun @returns {Promise<Schemas["PrefixDeleted"]>} */
export const deletePrefix = (place, prefix, dryRun) =>
  call("POST", `${placePath(place)}/bulk/delete-prefix`, { tenant: place.tenant, body: { prefix, dryRun } });

/** @param {Entry} entry @param {number} length @param {AbortSignal} signal */
export async function readStart(entry, length, signal) {
  if (entry.size === 0) return new Blob();
  // With If-Match the app serves the range itself, and does not redirect to storage.
  const headers = { range: `bytes=0-${length - 1}`, "if-match": entry.etag };
  return (await send("GET", `${pathOf(entry)}/blob`, { tenant: entry.isolationKey, headers, signal })).blob();
}

/** @param {Entry} entry */
export async function downloadUrl(entry) {
  /** @type {Schemas["DownloadUrl"]} */
  const { url } = await call("GET", `${pathOf(entry)}/blob-url`, { tenant: entry.isolationKey });
  return reachable(url);
}

/**
 * A write's body. If the value does not fit in it, the value goes straight to storage, and the body names that upload.
 * @param {Place} place
 * @param {string} id
 * @param {Settings} fields
 * @param {"value" | "replace"} name
 * @param {string} json
 */
async function bodyWith(place, id, fields, name, json) {
  const body = withMember(fields, name, json);
  const { size } = new Blob([body]);
  if (size < LOWEST_BODY_LIMIT) return body;
  /** @type {Schemas["StoreList"]} */
  const { items } = await call("GET", "/stores");
  if (items.every(({ bodyLimit = 0 }) => size < bodyLimit)) return body;
  return { ...fields, [`${name}Upload`]: await uploadValue(place, id, json, fields) };
}

/** @param {Entry} entry */
const pathOf = (entry) => entryPath(placeOf(entry), entry.stateId);

/** @param {string} method @param {Entry} entry @param {object | string} [body] */
const ifUnchanged = (method, entry, body) =>
  send(method, pathOf(entry), { tenant: entry.isolationKey, headers: { "if-match": entry.etag }, body });
