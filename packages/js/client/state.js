/** @import { Session } from "./http/session.js" */
/** @import { Write } from "./tasks/block.js" */
/** @import * as T from "./types.js" */

import { getEntry, listEntries, valueIn } from "./entries/reading.js";
import { first, states } from "./entries/waiting.js";
import { frozenValue, onlyReads, transact, update, writeEntry } from "./entries/writing.js";
import { ignoring, invalid, shown } from "./errors.js";
import { download, downloadBytes, signedUrl } from "./files/downloading.js";
import { upload } from "./files/uploading.js";
import { namingEntryWrite } from "./http/write-names.js";
import { idText, inPath } from "./ids.js";
import {
  duration,
  only,
  PATCH,
  patchFields,
  requireFunction,
  SAVE,
  SETTINGS,
  saveFields,
  WAIT,
  WRITE,
} from "./options.js";
import { platform } from "./platforms/current.js";
import { Block } from "./tasks/block.js";
import { holdLock } from "./tasks/locks.js";

const LIST = [
  "signal",
  "start",
  "end",
  "reverse",
  "limit",
  "where",
  "tags",
  "hasBlob",
  "kind",
  "values",
  "consistency",
];

/** The entries of a store's generic state, or of one task. No write is applied twice, however often it is sent. */
export class State {
  #scope;
  #session;

  /** @param {string} scope The path of the store or the task. @param {Session} session */
  constructor(scope, session) {
    this.#scope = scope;
    this.#session = session;
  }

  /**
   * The entry with its value. Throws `not_found` if there is none.
   * @param {T.Id} id
   * @param {T.ReadOptions} [options]
   */
  async get(id, options = {}) {
    return getEntry(this.#begin(options, "signal", "consistency", "raw"), this.#path(id), options);
  }

  /** The entry with its value, or null if there is none. @param {T.Id} id @param {T.ReadOptions} [options] */
  async find(id, options) {
    return (await this.get(id, options).catch(ignoring("not_found"))) ?? null;
  }

  /**
   * The value alone. If there is no entry, it gives `default`, or without one throws `not_found`.
   * @param {T.Id} id
   * @param {T.ReadOptions & { default?: unknown }} [options]
   * @returns {Promise<T.Value>}
   */
  async value(id, options = {}) {
    const { default: fallback, ...rest } = only(options, "default", "signal", "consistency", "raw");
    const entry = await ("default" in options ? this.find(id, rest) : this.get(id, rest));
    return entry ? valueIn(entry) : fallback;
  }

  /**
   * Replaces the entry, but `sensitive` and `keepAfterTask` stay unless they are given.
   * @param {T.Id} id
   * @param {unknown} value
   * @param {T.SaveFields & T.WriteOptions} [options]
   */
  save(id, value, options = {}) {
    return this.#write(`save of ${shown(id)}`, options, [...WRITE, ...SAVE], (session) => {
      const fields = { ...saveFields(options), value: frozenValue(value) };
      return writeEntry(session, "PUT", this.#path(id), fields, options.idempotencyKey);
    });
  }

  /**
   * Changes what it names, atomically, and leaves the rest.
   * @param {T.Id} id
   * @param {T.PatchFields & T.WriteOptions} options
   */
  patch(id, options) {
    return this.#write(`patch of ${shown(id)}`, options, [...WRITE, ...PATCH], (session) =>
      writeEntry(session, "PATCH", this.#path(id), patchFields(options), options.idempotencyKey),
    );
  }

  /**
   * Returns the exact sum. An absent entry counts as 0.
   * @param {T.Id} id
   * @param {[] | [by: T.Numeric, options?: T.WriteOptions & { ttlOnCreate?: number }]} rest
   * @returns {Promise<T.Value>}
   */
  increment(id, ...rest) {
    // A default parameter would turn an amount that is undefined by mistake into 1.
    const [by, options = {}] = rest.length === 0 ? [1] : rest;
    return this.#write(`increment of ${shown(id)}`, options, [...WRITE, "ttlOnCreate"], async (session) => {
      if (by == null) throw invalid(`An increment is a number, not ${by}.`);
      const fields = patchFields({ ...options, increment: by });
      return (await writeEntry(session, "PATCH", this.#path(id), fields, options.idempotencyKey)).value;
    });
  }

  /**
   * Stores `change(value)`, and calls it again if another writer came first. If there is no entry, it begins from
   * `default`.
   * @param {T.Id} id
   * @param {(value: T.Value) => unknown} change
   * @param {T.Settings & T.WaitOptions & { default?: unknown }} [options]
   */
  update(id, change, options = {}) {
    return this.#write(`update of ${shown(id)}`, options, [...WAIT, ...SETTINGS, "default"], (session) => {
      requireFunction(change, "The change");
      return update(session, this.#path(id), change, {
        ...options,
        timeout: duration(options.timeout ?? 120, "timeout"),
      });
    });
  }

  /** Returns whether there was an entry. @param {T.Id} id @param {T.WriteOptions & { etag?: string }} [options] */
  delete(id, options = {}) {
    return this.#write(`delete of ${shown(id)}`, options, [...WRITE, "etag"], (session) =>
      namingEntryWrite(options.idempotencyKey, async (name) => {
        const reply = await session.call("DELETE", this.#path(id), { headers: { "if-match": options.etag }, name });
        return reply.headers["x-deleted"] === "true";
      }),
    );
  }

  /**
   * Applies operations on one partition, in order, all together or not at all.
   * @param {T.Operation[]} operations
   * @param {T.WriteOptions} [options]
   */
  async transaction(operations, options = {}) {
    if (onlyReads(operations, options?.idempotencyKey))
      return transact(this.#begin(options, ...WRITE), this.#scope, operations);
    return this.#write(`transaction on ${shown(operations?.[0]?.id)}`, options, WRITE, (session) =>
      transact(session, this.#scope, operations, options.idempotencyKey),
    );
  }

  /**
   * The entries whose ids start with `prefix`, in key order.
   * @param {T.Id} [prefix]
   * @param {T.ListOptions} [options]
   */
  list(prefix = "", options = {}) {
    return listEntries(this.#begin(options, ...LIST), `${this.#scope}/state`, idText(prefix, "prefix"), options);
  }

  /**
   * Saves a file of any size. Nothing is saved unless the source comes to its end.
   * @param {T.Id} id
   * @param {T.Source} source
   * @param {T.UploadOptions} [options]
   */
  upload(id, source, options = {}) {
    return this.#write(
      `upload of ${shown(id)}`,
      options,
      [...WRITE, ...SAVE, "contentType", "progress", "direct"],
      (session) => upload(session, this.#path(id), source, options),
    );
  }

  /**
   * Writes the whole verified file to a path, or leaves the path as it was.
   * @param {T.Id} id
   * @param {string} path
   * @param {T.Abortable} [options]
   */
  async download(id, path, options) {
    if (typeof path !== "string")
      throw invalid(`A download goes to a path, not ${shown(path)}. For a stream, use \`open\`.`);
    await platform.writeFile(path, this.open(id, options));
  }

  /** The file's bytes, in memory. @param {T.Id} id @param {T.Abortable} [options] */
  async downloadBytes(id, options = {}) {
    return /** @type {Uint8Array<ArrayBuffer>} */ (await downloadBytes(this.#begin(options, "signal"), this.#path(id)));
  }

  /**
   * The file's bytes, piece by piece. If they are damaged, it throws in place of the last piece.
   * @param {T.Id} id
   * @param {T.Abortable} [options]
   * @returns {AsyncGenerator<Uint8Array, void>}
   */
  open(id, options = {}) {
    return download(this.#begin(options, "signal"), this.#path(id));
  }

  /** A URL that gives the file without a token, for 15 minutes. @param {T.Id} id @param {T.Abortable} [options] */
  async downloadUrl(id, options = {}) {
    return signedUrl(this.#begin(options, "signal"), this.#path(id));
  }

  /**
   * The entry as it is now, and again after each change. Null stands for no entry.
   * @param {T.Id} id
   * @param {T.WaitOptions} [options]
   * @returns {AsyncGenerator<T.Entry | null, never>}
   */
  watch(id, options = {}) {
    return states(this.#session, this.#path(id), only(options, ...WAIT), `the entry ${shown(id)}`);
  }

  /**
   * The entry, once it exists and `until` holds for it.
   * @param {T.Id} id
   * @param {T.WaitOptions & { until?: (entry: T.Entry) => unknown }} [options]
   */
  async waitFor(id, options = {}) {
    const { until = () => true, ...rest } = only(options, ...WAIT, "until");
    return first(this.watch(id, rest), until);
  }

  /**
   * Holds a lock while `work` runs. Writes through `held` commit only while the lock is still held.
   * @template R
   * @param {T.Id} name
   * @param {T.LockOptions} options
   * @param {(held: State & { fence: number, signal: AbortSignal }) => R} work
   * @returns {Promise<Awaited<R>>}
   */
  async lock(name, options, work) {
    /** @type {Write} */
    const write = { what: `lock ${shown(name)}` };
    return await Block.track(this.#session, write, () => {
      this.#begin(options, ...WAIT, "lease", "worker");
      requireFunction(work, "What follows a lock's options");
      // A write names one lock, so the inner lock's writes would silently lose the outer one's protection.
      if (this.#session.writeHeaders["x-lock"])
        throw invalid("Take a second lock on the store or the task, not on a held lock.");
      return holdLock(this.#session, this.#scope, inPath(name, "lock's name"), options, async (held, fence, signal) => {
        try {
          return await work(Object.assign(new State(this.#scope, held), { fence, signal }));
        } catch (error) {
          write.inFunction = true;
          throw error;
        }
      });
    });
  }

  /** @param {T.Id} id */
  #path(id) {
    return `${this.#scope}/state/${inPath(id)}`;
  }

  /** Checks a call's options, and returns its session. @param {T.Abortable} options @param {...string} names */
  #begin(options, ...names) {
    return this.#session.until(only(options, ...names).signal);
  }

  /**
   * @template R
   * @param {string} what
   * @param {T.Abortable} options
   * @param {string[]} names
   * @param {(session: Session) => Promise<R>} write
   */
  #write(what, options, names, write) {
    return Block.track(this.#session, { what }, () => write(this.#begin(options, ...names)));
  }
}
