// Uploads a file: through the API if it is small, and otherwise straight to storage, a few blocks at a time.

/** @import { Session } from "../http/session.js" */
/** @import { Entry, Source, UploadOptions } from "../types.js" */

import { bytesOf, joined, textOf } from "../bytes.js";
import { hasCode, ignoring, invalid, StateError, shown } from "../errors.js";
import { LOWEST_BODY_LIMIT, PREFIX } from "../http/session.js";
import { namingEntryWrite, WriteName } from "../http/write-names.js";
import { hex } from "../ids.js";
import { saveFields, tagQuery } from "../options.js";
import { platform } from "../platforms/current.js";
import { blocksOf, claim, isReadOnce } from "./sources.js";

const BLOCKS_AT_ONCE = 3;

/**
 * @param {Session} caller
 * @param {string} path The entry's.
 * @param {Source} source
 * @param {UploadOptions} options
 * @returns {Promise<Entry>}
 */
export const upload = (caller, path, source, options) => uploadFrom(caller, path, (read) => read(source), options);

/**
 * Saves the source that `supply` passes to `read`. Nothing is saved before `supply` has returned, or if it throws.
 * @param {Session} caller
 * @param {string} path
 * @param {(read: (source: Source) => Promise<void>) => Promise<void>} supply
 * @param {UploadOptions} options
 * @returns {Promise<Entry>}
 */
export async function uploadFrom(caller, path, supply, options) {
  const fields = { ...saveFields(options), contentType: options.contentType };
  const failure = new AbortController();
  // A source that has stalled must not outlast the attempt or the lock that it is uploaded under.
  const session = caller.blocks.reduce((rest, block) => rest.until(block.waitSignal), caller.until(failure.signal));
  const direct = new DirectUpload(session, path, fields, options);
  const hash = platform.hash();
  let size = 0;
  /** The whole file, if it is small enough for the API. @type {Uint8Array | undefined} */
  let small;

  /** @param {Source} source */
  async function read(source) {
    claim(source);
    fields.contentType ??= (source instanceof Blob && source.type) || undefined;
    for await (const { bytes, isLast } of blocksOf(source, session.signal, () => direct.keepAlive())) {
      const isWhole = isLast && size === 0;
      hash.update(bytes);
      if (isWhole && bytes.length === 0 && isReadOnce(source)) await requireNoContent(session, path);
      if (isWhole && bytes.length < LOWEST_BODY_LIMIT && !options.direct) small = bytes;
      else if (bytes.length > 0) await direct.addBlock(bytes, size, (error) => failure.abort(error));
      size += bytes.length;
    }
  }

  try {
    await supply(read);
    const sha256 = hex(hash.digest());
    const saving = small ? throughApi(session, path, small, fields, options) : direct.complete(size, sha256);
    return verified(await saving, size, sha256);
  } catch (error) {
    failure.abort(error);
    await direct.abort();
    throw error;
  }
}

/**
 * @param {Session} session
 * @param {string} path
 * @param {Uint8Array} bytes
 * @param {ReturnType<typeof saveFields> & { contentType?: string }} fields
 * @param {UploadOptions} options
 */
async function throughApi(session, path, bytes, { contentType, etag, tags, ...rest }, { idempotencyKey, progress }) {
  const call = {
    query: { ...rest, tag: tagQuery(tags), prefixed: true },
    headers: { "content-type": contentType ?? "application/octet-stream", "if-match": etag },
    body: joined([bytesOf(PREFIX), bytes]),
  };
  const entry = await namingEntryWrite(idempotencyKey, (name) =>
    session.fetch("PUT", `${path}/blob`, { ...call, name }),
  );
  progress?.(bytes.length);
  return entry;
}

/**
 * A stream that was read before looks like an empty one. So neither may empty an entry.
 * @param {Session} session
 * @param {string} path
 */
async function requireNoContent(session, path) {
  const entry = await session.fetch("GET", path).catch(ignoring("not_found", "forbidden"));
  if (!entry || entry.size === 0) return;
  throw invalid(
    `The source gave no bytes, and may be used up, so it does not replace ${shown(entry.stateId)}. ` +
      "To empty the entry, upload an empty Uint8Array.",
  );
}

/** @param {Entry} entry @param {number} size @param {string} sha256 */
function verified(entry, size, sha256) {
  if (entry.redacted || (entry.size === size && entry.sha256 === sha256)) return entry;
  throw new StateError("checksum_mismatch", `What was stored as ${shown(entry.stateId)} differs from what was read.`);
}

/** One upload to a signed URL. It begins with its first block, and nothing is saved before `complete`. */
class DirectUpload {
  /** @type {{ uploadId: string, url: string, headers: Record<string, string>, renewAt: number } | undefined} */
  #ticket;
  /** @type {string[]} */
  #blockIds = [];
  /** @type {Set<Promise<void>>} */
  #sending = new Set();
  #sent = 0;

  /** @param {Session} session @param {string} path @param {object} fields @param {UploadOptions} options */
  constructor(session, path, fields, options) {
    this.session = session;
    this.path = `${path}/uploads`;
    this.fields = fields;
    this.options = options;
  }

  /**
   * Returns once there is room for another block.
   * @param {Uint8Array} body
   * @param {number} offset
   * @param {(error: unknown) => void} fail
   */
  async addBlock(body, offset, fail) {
    await this.#validTicket();
    const id = btoa(`${this.#blockIds.length}`.padStart(6, "0"));
    this.#blockIds.push(id);
    let counted = 0;
    const onSent = (/** @type {number} */ bytes) => {
      this.#sent += bytes - counted;
      counted = bytes;
      this.options.progress?.(this.#sent);
    };
    // The offset saves the embedded backend a copy, and means nothing to Azure.
    const headers = { "x-block-offset": `${offset}` };
    const sending = this.#put(`&comp=block&blockid=${encodeURIComponent(id)}`, { headers, body, onSent })
      .then(() => onSent(body.length))
      .catch(fail)
      .finally(() => this.#sending.delete(sending));
    this.#sending.add(sending);
    if (this.#sending.size >= BLOCKS_AT_ONCE) await Promise.race(this.#sending);
  }

  /** A slow source may take longer than a URL's life to fill its next block. */
  async keepAlive() {
    if (this.#ticket) await this.#validTicket();
  }

  /** @param {number} size @param {string} sha256 @returns {Promise<Entry>} */
  async complete(size, sha256) {
    await Promise.all(this.#sending);
    const { uploadId, headers: blobHeaders } = await this.#validTicket();
    const { "x-ms-blob-type": _, ...headers } = blobHeaders;
    const body = bytesOf(`<BlockList>${this.#blockIds.map((id) => `<Latest>${id}</Latest>`).join("")}</BlockList>`);
    /** @type {unknown} */
    let refusal;
    await this.#put("&comp=blocklist", { headers, body }).catch((error) => {
      // A resend may be refused because the first send arrived. Only completing can tell.
      if (!hasCode(error, "forbidden", "invalid_request")) throw error;
      refusal = error;
    });
    const call = { json: { size, sha256 }, name: WriteName.of(this.options.idempotencyKey) };
    return this.session.fetch("POST", `${this.path}/${uploadId}/complete`, call).catch((error) => {
      throw (hasCode(error, "upload_incomplete") && refusal) || error;
    });
  }

  /** If this fails, the upload expires by itself. */
  async abort() {
    if (!this.#ticket) return;
    const path = `${this.path}/${this.#ticket.uploadId}`;
    await this.session
      .tidying()
      .call("DELETE", path, { repeatable: true })
      .catch(() => {});
  }

  /**
   * Sends to the upload's URL, and to a new one if that has run out on the way.
   * @param {string} query
   * @param {Parameters<Session["storage"]>[2]} request
   */
  async #put(query, request) {
    const ticket = await this.#validTicket();
    await this.session.storage("PUT", ticket.url + query, request).catch(async (error) => {
      if (!hasCode(error, "forbidden") || Date.now() < ticket.renewAt) throw error;
      await this.session.storage("PUT", (await this.#validTicket()).url + query, request);
    });
  }

  /** The upload's ticket, which is renewed half-way through its life, so that an upload may take any time. */
  async #validTicket() {
    if (this.#ticket && Date.now() < this.#ticket.renewAt) return this.#ticket;
    const key = this.options.idempotencyKey;
    // Beginning twice only leaves an upload to expire.
    const beginning = { json: this.fields, name: key === undefined ? undefined : WriteName.of(key) };
    const reply = await (this.#ticket
      ? this.session.call("POST", `${this.path}/${this.#ticket.uploadId}/renew`, { repeatable: true })
      : this.session.call("POST", this.path, { ...beginning, repeatable: true }));
    const { uploadId, url, headers, expiresAt } = JSON.parse(textOf(reply.body));
    // The life is counted on the server's clock, since this machine's may be wrong.
    const life = Date.parse(expiresAt) - (Date.parse(reply.headers.date ?? "") || Date.now());
    this.#ticket = { uploadId, url, headers, renewAt: Date.now() + life / 2 };
    return this.#ticket;
  }
}
