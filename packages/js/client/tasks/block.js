/** @import { Session } from "../http/session.js" */

import { hasCode, StateError } from "../errors.js";

/** The time for which a caller's function holds a lease: an attempt's, or a lock's. */
export class Block {
  isOpen = true;
  /** The refusal that ended the lease from outside, if one has. @type {StateError | undefined} */
  stoppedBy;
  #controller = new AbortController();
  /** @type {Set<Promise<unknown>>} */
  #unfinished = new Set();
  #stops;

  /** @param {string[]} stops The codes of the refusals that end the lease. */
  constructor(stops) {
    this.#stops = stops;
  }

  /** Is aborted once the block is over, however it ended. */
  get signal() {
    return this.#controller.signal;
  }

  /** The signal that ends a wait. A block that has come to its own end holds no later wait back. */
  get waitSignal() {
    return this.isOpen || this.stoppedBy ? this.signal : undefined;
  }

  /**
   * Is told of each failed request, so that the block learns from any of them that its lease has ended.
   * @param {unknown} error
   */
  notice(error) {
    if (!hasCode(error, ...this.#stops)) return;
    this.stoppedBy ??= /** @type {StateError} */ (error);
    this.abort(error);
  }

  /** @param {unknown} reason */
  abort(reason) {
    this.#controller.abort(reason);
  }

  /**
   * Runs the caller's function, and then waits for the writes that it did not await. Success must not be reported,
   * and a lock must not be released, while one of them may still fail.
   * @template T
   * @param {() => T} work
   */
  async run(work) {
    try {
      const result = await work();
      // The turn of the event loop lets a chain of writes, such as an async callback of `forEach`, begin its next one.
      while (this.#unfinished.size > 0) await Promise.all(this.#unfinished).then(nextTurn);
      return result;
    } finally {
      this.isOpen = false;
      this.abort(new StateError("block_ended", "The function that held the attempt or the lock has ended."));
    }
  }

  /**
   * Notes a write with the blocks that it is made under. The caller gets a promise of its own, so that a failure
   * which it ignores is still an unhandled rejection.
   * @template T
   * @param {Session} session
   * @param {Promise<T>} write
   */
  static track(session, write) {
    const blocks = session.guardedBy ? [...session.blocks, session.guardedBy] : session.blocks;
    for (const block of blocks) block.#unfinished.add(write);
    return write.finally(() => {
      for (const block of blocks) block.#unfinished.delete(write);
    });
  }
}

const nextTurn = () => new Promise((resolve) => setTimeout(resolve));

/**
 * A session for renewing a lease. It gives up early, so that a renewal which hangs leaves time for the next.
 * @param {Session} session
 * @param {number} lease
 */
export const renewing = (session, lease) =>
  session.with({ retries: 0, isUrgent: true, timeout: Math.min(session.timeout, Math.max(lease / 3, 2)) });
