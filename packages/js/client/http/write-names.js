// Names a write, so that the app can tell a resend from a new write and never applies it twice.

/** @import { Id } from "../types.js" */

import { sha256 } from "../bytes.js";
import { invalid } from "../errors.js";
import { idText, randomId } from "../ids.js";

/**
 * The writers with no write in flight. A writer has one at a time, so a higher count proves that the last has ended.
 * The last in the list is taken first, since a record remembers only a few writers.
 * @type {{ name: string, count: number }[]}
 */
const idleWriters = [];

/** The name of one write, through all its sends. */
export class WriteName {
  /** Whether one of the write's sends may have been applied. */
  inDoubt = false;
  #sentAt = 0;
  #headers;
  #isMadeUp;

  /**
   * By default the name is a new idempotency key, which the app keeps for minutes.
   * @param {Record<string, string>} [headers]
   */
  constructor(headers = { "idempotency-key": randomId() }, isMadeUp = true) {
    this.#headers = headers;
    this.#isMadeUp = isMadeUp;
  }

  /** The name for the caller's idempotency key, or a new one if there is no key. @param {Id | undefined} key */
  static of(key) {
    if (key === undefined) return new WriteName();
    const text = idText(key, "idempotency key");
    if (!text) throw invalid("The idempotency key is empty.");
    // The Python client hashes the same text, so that a repeat may come from either.
    const header = /^[!#-~]{1,255}$/.test(text) ? text : sha256(`0 ${text}`);
    return new WriteName({ "idempotency-key": header }, false);
  }

  /** The headers for the next send. */
  headers() {
    // The age is by the wall clock, since the monotonic one stops while a machine is suspended.
    if (!this.inDoubt) this.#sentAt = Date.now();
    // An age is what marks a key as made up, so such a key has one from its first send on.
    const hasAge = this.#isMadeUp && (this.inDoubt || "idempotency-key" in this.#headers);
    const age = (Math.max(0, Date.now() - this.#sentAt) / 1000).toFixed(3);
    return hasAge ? { ...this.#headers, "x-write-age": age } : this.#headers;
  }
}

/**
 * Names a write of one entry. Without a key of the caller's, a write id is enough for that, and costs no receipt.
 * @template T
 * @param {Id | undefined} key
 * @param {(name: WriteName) => Promise<T>} write
 */
export async function namingEntryWrite(key, write) {
  if (key !== undefined) return write(WriteName.of(key));
  const writer = idleWriters.pop() ?? { name: randomId().slice(16), count: 0 };
  try {
    return await write(new WriteName({ "x-write-id": `${writer.name}.${++writer.count}` }));
  } finally {
    idleWriters.push(writer);
  }
}
