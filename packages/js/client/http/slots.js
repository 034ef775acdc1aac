import { unlessAborted } from "../timing.js";

/** Limits the requests in flight, so that a `Promise.all` of thousands does not open as many connections. */
export class Slots {
  #free;
  /** @type {Set<(value?: unknown) => void>} */
  #waiting = new Set();

  /** @param {number} count */
  constructor(count) {
    this.#free = count;
  }

  /** @template T @param {() => Promise<T>} work @param {AbortSignal} [signal] */
  async run(work, signal) {
    if (this.#free > 0) this.#free--;
    else {
      const turn = new Promise((resolve) => this.#waiting.add(resolve));
      await unlessAborted(turn, signal).catch((reason) => {
        turn.then(() => this.#release());
        throw reason;
      });
    }
    try {
      return await work();
    } finally {
      this.#release();
    }
  }

  #release() {
    const [next] = this.#waiting;
    if (this.#waiting.delete(next)) next();
    else this.#free++;
  }
}
