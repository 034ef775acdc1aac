/** @import { Session } from "../http/session.js" */

import { hasCode, StateError, shown } from "../errors.js";
import { platform } from "../platforms/current.js";
import { unlessAborted } from "../timing.js";
import { enclosingAttempts, enclosingSteps } from "./context.js";

/**
 * @typedef {object} Write
 * @property {string} what Names the write in an error's message.
 * @property {string} [once] Identifies a step or a task. It is done once, so its success makes up for its failures.
 * @property {string[]} [within] Identifies the steps whose functions made the write.
 */

/** The blocks whose functions are running, or whose last writes are being waited for. @type {Set<Block>} */
const running = new Set();

/**
 * Says that the program has dealt with a write's error, so that no attempt and no lock fails for it.
 * @param {unknown} error
 */
export function dismiss(error) {
  for (const { failures } of running) {
    // Writes that share a signal share its reason as their error, so each call dismisses only one of them.
    const index = failures.findIndex((failure) => failure.error === error);
    if (index >= 0) failures.splice(index, 1);
  }
}

/**
 * The time for which a caller's function holds a lease: an attempt's, or a lock's. It succeeds only if each of its
 * writes has succeeded or been dismissed. Catching an error is not enough, since `Promise.race` catches its losers' too.
 * A step's function is a block as well, or a retry would replay the step without its failed write.
 */
export class Block {
  isOpen = true;
  /** The refusal that ended the lease from outside, if one has. @type {StateError | undefined} */
  stoppedBy;
  /** The failed writes that have not been dismissed. @type {(Write & { error: unknown })[]} */
  failures = [];
  /** False for an attempt that a handle only names by its number. */
  hasFunction = false;
  #controller = new AbortController();
  #returned = new AbortController();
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

  /** Is aborted once the function has returned, and so has no use for a step that is still running. */
  get stepSignal() {
    return this.#returned.signal;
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
   * Runs the caller's function, waits for the writes that it did not await, and throws if any write has failed.
   * @template T
   * @param {() => T} work
   */
  async run(work) {
    this.hasFunction = true;
    running.add(this);
    try {
      const result = await work();
      this.#returned.abort();
      // The pause lets a chain of writes, such as an async callback of `forEach`, dismiss an error or begin its next one.
      do {
        await unlessAborted(Promise.allSettled(this.#unfinished), this.signal);
        await platform.nextTurn();
      } while (this.#unfinished.size > 0 && this.failures.length === 0);
      const [failure] = this.failures;
      if (failure) throw writeFailed(failure.error, failure.what);
      return result;
    } finally {
      this.isOpen = false;
      running.delete(this);
      this.failures = [];
      this.abort(new StateError("block_ended", "The function that held the attempt or the lock has ended."));
    }
  }

  /**
   * Makes a write for the blocks that its session is under, and for the attempt whose function makes it.
   * The write's arguments are checked inside `write`, so that bad ones count as a failure too.
   * @template T
   * @param {Session} session
   * @param {string} what
   * @param {(excuse: () => void) => Promise<T>} write
   * @param {string} [once]
   */
  static track(session, what, write, once) {
    const blocks = session.guardedBy ? [...session.blocks, session.guardedBy] : [...session.blocks];
    const caller = enclosingAttempts().at(-1);
    const isCallers = !blocks.some((block) => caller?.isApartFrom(block));
    const steps = isCallers ? enclosingSteps(once !== undefined) : [];
    if (caller && isCallers) blocks.push(caller);
    blocks.push(...steps.map((step) => step.block));
    return Block.trackIn([...new Set(blocks)], { what, once, within: steps.map((step) => step.once) }, (excuse) => {
      session.requireWriter();
      return write(excuse);
    });
  }

  /**
   * Makes a write that these blocks wait for and check.
   * @template T
   * @param {Block[]} blocks
   * @param {Write} named
   * @param {(excuse: () => void) => Promise<T>} write It calls `excuse` before it throws what is no failure to write.
   */
  static async trackIn(blocks, named, write) {
    let isExcused = false;
    const excuse = () => {
      isExcused = true;
    };
    const writing = (async () => write(excuse))();
    for (const block of blocks) block.#unfinished.add(writing);
    try {
      const result = await writing;
      for (const block of named.once ? blocks : []) {
        block.failures = block.failures.filter(({ once, within = [] }) => ![once, ...within].includes(named.once));
      }
      return result;
    } catch (error) {
      for (const block of blocks) {
        const isPassedOn = named.once && block.failures.some((failure) => failure.error === error);
        if (!isExcused && !isPassedOn && running.has(block)) block.failures.push({ ...named, error });
      }
      throw error;
    } finally {
      for (const block of blocks) block.#unfinished.delete(writing);
    }
  }
}

/** @param {unknown} cause @param {string} what */
function writeFailed(cause, what) {
  const message =
    `The function has returned, but its ${what} failed. To go on without that write, catch its error and pass it to ` +
    `\`dismiss\`, which "taskstate" exports. The error was: ${Object(cause).message ?? shown(cause)}`;
  return Object.assign(new StateError("write_failed", message), { cause });
}

/**
 * A session for renewing a lease. It gives up early, so that a renewal which hangs leaves time for the next.
 * @param {Session} session
 * @param {number} lease
 */
export const renewing = (session, lease) =>
  session.with({ retries: 0, isUrgent: true, timeout: Math.min(session.timeout, Math.max(lease / 3, 2)) });
