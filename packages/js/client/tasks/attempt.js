/** @import { Session } from "../http/session.js" */
/** @import { KnownSteps } from "./known-steps.js" */

import { invalid, STOPS, shown } from "../errors.js";
import { inPath, taskPath } from "../ids.js";
import { now, sleep } from "../timing.js";
import { Block, renewing } from "./block.js";

/** The time between two looks at whether a heartbeat is due, and so between two reports of progress. */
const TICK = 1;

/** The text as the app takes it for progress or a failure. @param {string} text */
export const asMessage = (text) => text.slice(0, 1000).toWellFormed();

/**
 * A timer or a listener that a dead attempt left behind looks like any other code, and the app would accept its write
 * over the retry's. So the client never guesses whose a write to a task is.
 */
export const UNNAMED =
  "A write to a task has to name its attempt. Inside `running`, write through `job`. Otherwise pass `attempt` to " +
  "`task`, `subtask`, `reportTask` or `request`: `job.attempt`, or 0 to write as none, as an orchestrator does.";

/** @param {number} number 0 stands for the attempt that the token is bound to, if any. */
export function attemptHeader(number) {
  if (Number.isSafeInteger(number) && number >= 0) return { "x-attempt": number ? `${number}` : undefined };
  throw invalid(`\`attempt\` is the number in \`job.attempt\`, or 0 for none, not ${shown(number)}.`);
}

/** The attempts whose functions are running. @type {Set<Attempt>} */
const running = new Set();

/** One attempt of a task, as its worker sees it. */
export class Attempt extends Block {
  /**
   * What is known of the task's steps, by store. Only the process that began the attempt has it.
   * @type {Map<string, KnownSteps> | undefined}
   */
  steps;
  /** @type {number | undefined} */
  incarnation;
  #session;
  /** The latest progress. @type {{ progress?: number, message?: string }} */
  #progress = {};
  /** The latest progress that the app has got. */
  #reported = this.#progress;

  /**
   * @param {Session} session
   * @param {string} taskId In its stored form.
   * @param {number} number
   * @param {Attempt} [guard] The attempt for which this whole attempt counts as one write.
   */
  constructor(session, taskId, number, guard) {
    super(STOPS, guard && [guard.owner]);
    this.taskId = taskId;
    this.number = number;
    this.#session = this.bound(session);
  }

  /** A session whose requests are this attempt's. @param {Session} session @returns {Session} */
  bound(session) {
    return session.with({ headers: attemptHeader(this.number), blocks: [this] });
  }

  /** The header by which a write to any other target is refused once this attempt has been stopped. */
  get guard() {
    return this.number ? `${this.number}@${inPath(this.taskId)}` : undefined;
  }

  /** @param {string} taskId In its stored form. */
  isAbove(taskId) {
    return taskId.startsWith(`${this.taskId}::subtask::`);
  }

  /** Whether an id names the same task in that session. @param {Session} session */
  sharesTasksWith({ url, isolationKey }) {
    return url === this.#session.url && `${isolationKey}` === `${this.#session.isolationKey}`;
  }

  /** A handle that names a running attempt by its number writes for that attempt. @returns {Attempt} */
  get owner() {
    if (this.hasFunction || !this.number) return this;
    return [...running].find((other) => other.guard === this.guard && other.sharesTasksWith(this.#session)) ?? this;
  }

  /** @template T @param {() => T} work */
  async run(work) {
    running.add(this);
    try {
      return await super.run(work);
    } finally {
      running.delete(this);
    }
  }

  /**
   * Sends heartbeats until `ended` is aborted, and then one for progress that is still unsent. It never rejects: an
   * outage is no reason to fail the work, and a refusal reaches `notice` through the session.
   * @param {number} lease
   * @param {AbortSignal} ended
   */
  async keepAlive(lease, ended) {
    const session = renewing(this.#session, lease);
    let due = now() + lease / 3;
    for (let isLast = false; !isLast && !this.stoppedBy; ) {
      await sleep(Math.min(TICK, due - now()), ended).catch(() => {});
      isLast = ended.aborted;
      const [progress, sentAt] = [this.#progress, now()];
      const isNew = progress !== this.#reported;
      if (this.stoppedBy || !(isNew || (!isLast && sentAt >= due))) continue;
      try {
        await session.call("POST", `${taskPath(this.taskId)}/heartbeat`, {
          json: isNew ? progress : {},
          repeatable: true,
        });
        [this.#reported, due] = [progress, sentAt + lease / 3];
      } catch {
        due = sentAt + Math.min(TICK, lease / 3);
      }
    }
  }

  /** @param {number | undefined} fraction @param {string | undefined} message */
  reportProgress(fraction, message) {
    if (!this.hasFunction) throw invalid("Report progress through the `job` that `running` gives its function.");
    // The caller is often a timer, in which an error would end the whole process.
    if (this.stoppedBy || !this.isOpen) return;
    // A sum of shares may miss 0 or 1 by a rounding error.
    if (fraction !== undefined && !(typeof fraction === "number" && fraction >= -1e-9 && fraction <= 1 + 1e-9)) {
      throw invalid(`Progress is a fraction from 0 to 1, not ${shown(fraction)}.`);
    }
    if (message !== undefined && typeof message !== "string") {
      throw invalid(`A progress message is a string, not ${shown(message)}.`);
    }
    const progress = fraction === undefined ? this.#progress.progress : Math.min(Math.max(fraction, 0), 1);
    this.#progress = { progress, message: message && asMessage(message) };
  }
}
