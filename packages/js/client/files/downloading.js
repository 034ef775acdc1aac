// Reads one version of a file: through the API if it is small, and otherwise from a signed URL, a few blocks ahead.

/** @import { Session } from "../http/session.js" */
/** @import { Entry } from "../types.js" */

import { joined, textOf } from "../bytes.js";
import { reportDamage } from "../entries/reading.js";
import { hasCode, StateError, shown } from "../errors.js";
import { hex } from "../ids.js";
import { parse } from "../json.js";
import { platform } from "../platforms/current.js";
import { BLOCK_BYTES } from "./sources.js";

const BLOCKS_AT_ONCE = 3;
const LINE_FEED = 10;

/**
 * Yields the file's bytes in order. The last piece comes only if all of them match the entry.
 * @param {Session} session
 * @param {string} path
 */
export async function* download(session, path) {
  const { body } = await session.call("GET", `${path}/download`);
  const start = body.indexOf(LINE_FEED) + 1;
  /** @type {{ entry: Entry, url: string | null }} */
  const { entry, url } = parse(textOf(body.subarray(0, start)));
  const hash = platform.hash();
  let size = 0;
  for await (const piece of url ? blocks(session, path, entry, session.reachable(url)) : [body.subarray(start)]) {
    hash.update(piece);
    size += piece.length;
    const isLast = !url || size === entry.size;
    if (isLast && (size !== entry.size || (entry.sha256 && hex(hash.digest()) !== entry.sha256))) {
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
  return session.reachable((await session.fetch("GET", `${path}/blob-url`)).url);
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
      if (renewed.split("?")[0] !== url.split("?")[0]) {
        throw new StateError(
          "precondition_failed",
          `${shown(entry.stateId)} was replaced while it was being read. Begin again.`,
        );
      }
      url = renewed;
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
