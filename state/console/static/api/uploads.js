// A direct upload: the file goes to a signed URL in blocks, so that it is never in memory whole.

/** @import { Entry, Place, Schemas } from "./types.js" */
/** @import { SaveOptions, Settings } from "./entries.js" */

import { now } from "../lib/clock.js";
import { sleep } from "../lib/waiting.js";
import { ApiError, call, isError, reachable, send } from "./http.js";
import { entryPath } from "./keys.js";

const BLOCK_BYTES = 8 * 2 ** 20;
const MOST_BLOCKS = 50_000;
const BLOCKS_AT_ONCE = 3;
const TRIES = 4;
/** A browser can hash only what it holds in memory. */
const MOST_HASHED_BYTES = 256 * 2 ** 20;

export const STORAGE_UNREACHABLE = `Storage did not answer. Check the network, and on Azure that the storage account's CORS rules allow ${location.origin}.`;

/**
 * @param {Place} place
 * @param {string} id
 * @param {File} file
 * @param {SaveOptions} options
 * @param {(sent: number) => void} report
 * @param {AbortSignal} signal
 * @returns {Promise<Entry>}
 */
export async function uploadFile(place, id, file, options, report, signal) {
  const { tenant } = place;
  const path = `${entryPath(place, id)}/uploads`;
  /** @type {Schemas["UploadTicket"]} */
  const ticket = await call("POST", path, { tenant, body: { ...options, contentType: file.type || null } });
  const url = keptValid(ticket, () => call("POST", `${path}/${ticket.uploadId}/renew`, { tenant }));
  const failure = new AbortController();
  try {
    const [sha256] = await Promise.all([
      hash(file),
      sendBlocks(url, ticket.headers, file, report, AbortSignal.any([signal, failure.signal])),
    ]);
    signal.throwIfAborted();
    return await call("POST", `${path}/${ticket.uploadId}/complete`, { tenant, body: { sha256 } });
  } catch (error) {
    failure.abort();
    // If this fails too, the upload expires by itself.
    await send("DELETE", `${path}/${ticket.uploadId}`, { tenant }).catch(() => {});
    throw error;
  }
}

/**
 * Sends a value's text to storage, and returns the fields by which a write names it.
 * @param {Place} place
 * @param {string} id
 * @param {string} json
 * @param {Settings} settings
 * @returns {Promise<Schemas["ValueUpload"]>}
 */
export async function uploadValue(place, id, json, { sensitive, keepAfterTask }) {
  const content = new Blob([json]);
  const request = { tenant: place.tenant, body: { sensitive, keepAfterTask } };
  /** @type {Schemas["UploadTicket"]} */
  const { uploadId, url, headers } = await call("POST", `${entryPath(place, id)}/value-uploads`, request);
  await put(reachable(url), headers, content, new AbortController().signal, () => {});
  return { uploadId, size: content.size, sha256: await hash(content) };
}

/**
 * Gives the upload's URL, renewed halfway through its life, so that an upload may take any time.
 * @param {Schemas["UploadTicket"]} first
 * @param {() => Promise<Schemas["UploadTicket"]>} renew
 */
function keptValid(first, renew) {
  const halfway = (/** @type {string} */ end) => (now() + Date.parse(end)) / 2;
  let [ticket, renewAt] = [first, halfway(first.expiresAt)];
  return async () => {
    if (now() >= renewAt) {
      ticket = await renew();
      renewAt = halfway(ticket.expiresAt);
    }
    return reachable(ticket.url);
  };
}

/**
 * @param {() => Promise<string>} url
 * @param {Record<string, string>} blobHeaders
 * @param {File} file
 * @param {(sent: number) => void} report
 * @param {AbortSignal} signal
 */
async function sendBlocks(url, blobHeaders, file, report, signal) {
  const size = Math.max(BLOCK_BYTES, Math.ceil(file.size / MOST_BLOCKS));
  const ids = Array.from({ length: Math.ceil(file.size / size) }, (_, index) => btoa(`${index}`.padStart(6, "0")));
  const waiting = ids.entries();
  let sent = 0;

  async function sendWaiting() {
    for (const [index, id] of waiting) {
      const offset = index * size;
      let counted = 0;
      const target = `${await url()}&comp=block&blockid=${encodeURIComponent(id)}`;
      await put(target, { "x-block-offset": `${offset}` }, file.slice(offset, offset + size), signal, (loaded) => {
        sent += loaded - counted;
        counted = loaded;
        report(sent);
      });
    }
  }

  await Promise.all(Array.from({ length: BLOCKS_AT_ONCE }, sendWaiting));
  const list = new Blob([`<BlockList>${ids.map((id) => `<Latest>${id}</Latest>`).join("")}</BlockList>`]);
  const { "x-ms-blob-type": _, ...headers } = blobHeaders;
  await put(`${await url()}&comp=blocklist`, headers, list, signal, () => {});
}

/** @type {typeof putOnce} */
async function put(...request) {
  for (let tries = 1; ; tries++) {
    try {
      return await putOnce(...request);
    } catch (error) {
      if (tries === TRIES || !isError(error, "unavailable")) throw error;
      await sleep(250 * 2 ** tries);
    }
  }
}

/**
 * With XMLHttpRequest, because `fetch` does not tell how much it has sent.
 * @param {string} url
 * @param {Record<string, string>} headers
 * @param {Blob} body
 * @param {AbortSignal} signal
 * @param {(loaded: number) => void} report
 * @returns {Promise<void>}
 */
function putOnce(url, headers, body, signal, report) {
  signal.throwIfAborted();
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    const abort = () => request.abort();
    request.open("PUT", url);
    for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
    request.responseType = "json";
    request.upload.onprogress = (event) => report(event.loaded);
    request.onloadend = () => {
      signal.removeEventListener("abort", abort);
      if (request.status === 201) resolve();
      else reject(signal.aborted ? signal.reason : refusal(request));
    };
    signal.addEventListener("abort", abort);
    request.send(body);
  });
}

/** @param {XMLHttpRequest} request */
function refusal({ status, response }) {
  const cause = status ? (response?.detail ?? `Storage answered ${status}.`) : STORAGE_UNREACHABLE;
  return new ApiError(
    [0, 429, 500, 502, 503, 504].includes(status) ? "unavailable" : "refused",
    `${cause} Nothing was saved.`,
  );
}

/** @param {Blob} file */
export async function hash(file) {
  if (file.size > MOST_HASHED_BYTES || !isSecureContext) return null;
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", await file.arrayBuffer()));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
