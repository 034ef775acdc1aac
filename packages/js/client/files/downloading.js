// Reads one version of a file: through the API if it is small, and otherwise from a signed URL, a few blocks ahead.

/** @import { Session } from "../http/session.js" */
/** @import { Entry } from "../types.js" */

import { joined, textOf } from "../bytes.js";
import { reportDamage } from "../entries/reading.js";
import { hasCode, ignoring, StateError, shown } from "../errors.js";
import { platform } from "../platforms/current.js";
import { BLOCK_BYTES } from "./sources.js";

/** Every deployment serves a file of this size itself. */
const SMALL_BYTES = 2 ** 20;
const BLOCKS_AT_ONCE = 3;
const MOST_STARTS = 5;

/**
 * Yields the file's bytes in order. The last piece comes only if all of them match the entry.
 * @param {Session} session
 * @param {string} path
 */
export async function* download(session, path) {
  const { entry, content, url = "" } = await currentVersion(session, path);
  const hash = platform.hash();
  let size = 0;
  for await (const piece of content ? [content] : blocks(session, path, entry, url)) {
    hash.update(piece);
    size += piece.length;
    if (content || size >= (entry.size ?? 0)) {
      const digest = await hash.digest();
      if (size !== entry.size || (digest && entry.sha256 && digest !== entry.sha256))
        throw await damaged(session, entry);
    }
    yield piece;
  }
}

/** @param {Session} session @param {string} path */
export async function downloadBytes(session, path) {
  const pieces = [];
  for await (const piece of download(session, path)) pieces.push(piece);
  return joined(pieces);
}

/** @param {Session} session @param {string} path The entry's. */
export async function signedUrl(session, path) {
  const { body, headers } = await session.call("GET", `${path}/blob-url`);
  return { url: session.reachable(JSON.parse(textOf(body)).url), etag: headers.etag?.replace(/^W\/|"/g, "") };
}

/**
 * The entry, with the content or the URL of that very version.
 * @param {Session} session
 * @param {string} path
 * @returns {Promise<{ entry: Entry, content?: Uint8Array, url?: string }>}
 */
async function currentVersion(session, path) {
  for (let starts = 1; ; starts++) {
    /** @type {Entry} */
    const entry = await session.fetch("GET", path);
    // The API also says why a value, or a file that the token may not read, cannot be downloaded.
    if ((entry.size ?? 0) <= SMALL_BYTES || !entry.hasBlob) {
      const call = { headers: { "if-match": entry.etag } };
      const reply = await session.call("GET", `${path}/blob`, call).catch(ignoring("precondition_failed"));
      if (reply) return { entry, content: reply.body };
    } else {
      const { url, etag } = await signedUrl(session, path);
      if (etag === entry.etag) return { entry, url };
    }
    if (starts === MOST_STARTS) throw replaced(entry);
  }
}

/** @param {Session} caller @param {string} path @param {Entry} entry @param {string} firstUrl */
async function* blocks(caller, path, entry, firstUrl) {
  const ended = new AbortController();
  const session = caller.until(ended.signal);
  const size = entry.size ?? 0;
  let url = firstUrl;

  /** @param {number} start */
  async function block(start) {
    const end = Math.min(size, start + BLOCK_BYTES);
    const get = () => session.storage("GET", url, { headers: { range: `bytes=${start}-${end - 1}` }, accept: [416] });
    const { status, body } = await get().catch(async (error) => {
      // The URL has run out, or the blob has gone. The API knows which, and each version has a blob of its own.
      if (!hasCode(error, "forbidden", "not_found")) throw error;
      const renewed = await signedUrl(session, path);
      if (renewed.url.split("?")[0] !== url.split("?")[0]) throw replaced(entry);
      url = renewed.url;
      return get();
    });
    if (status === 416 || body.length !== end - start) throw await damaged(session, entry);
    return body;
  }

  const ahead = [];
  try {
    for (let start = 0; start < size || ahead.length > 0; ) {
      for (; start < size && ahead.length < BLOCKS_AT_ONCE; start += BLOCK_BYTES) {
        const fetching = block(start);
        fetching.catch(() => {}); // a failure is thrown in its turn, and must not count as unhandled before
        ahead.push(fetching);
      }
      yield await /** @type {Promise<Uint8Array>} */ (ahead.shift());
    }
  } finally {
    ended.abort();
  }
}

/** @param {Session} session @param {Entry} entry */
async function damaged(session, entry) {
  await reportDamage(session, entry);
  return new StateError("checksum_mismatch", `The bytes of ${shown(entry.stateId)} do not match its size and SHA-256.`);
}

/** @param {Entry} entry */
const replaced = (entry) =>
  new StateError("precondition_failed", `${shown(entry.stateId)} was replaced while it was being read. Begin again.`);
