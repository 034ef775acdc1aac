/** @import { Session } from "../http/session.js" */
/** @import { KnownSteps } from "./known-steps.js" */

import { invalid, STOPS, shown } from "../errors.js";
import { inPath, taskPath } from "../ids.js";
import { now } from "../timing.js";
import { Block, renewing } from "./block.js";

/** The least time between two reports of progress, and the time before a heartbeat that failed is sent again. */
const SHORTEST_PAUSE = 1;

/** The text as the app takes it for progress or a failure. @param {string} text */
export const asMessage = (text) => text.slice(0, 1000).toWellFormed();

/**
 * A timer or a listener that a dead attempt left behind looks like any other code, and the app would accept its write
 * over the retry's. So the client never guesses whose a write to a task is.
 */
export const UNNAMED =
  "A write to a task has to name its attempt. Inside `running`, write through `job`. To write as no attempt, as an " +
  "orchestrator does, pass `{ attempt: 0 }` to `task`, `subtask` or `reportTask`.";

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
  /** The lease that this process keeps, or 0. */
  #lease = 0;
  /** @type {{ progress?: number, message?: string } | undefined} */
  #unsent;
  /** @type {number | undefined} */
  #fraction;
  #beganAt = -Infinity;
  #sentAt = -Infinity;
  #hasFailed = false;
  /** @type {Promise<void> | undefined} */
  #sending;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;

  /**
   * @param {Session} session
   * @param {string} taskId In its stored form.
   * @param {number} number 0 stands for the attempt that the token is bound to, if any.
   */
  constructor(session, taskId, number) {
    super(STOPS);
    if (!(Number.isSafeInteger(number) && number >= 0)) {
      throw invalid(`\`attempt\` is the number in \`job.attempt\`, or 0 for none, not ${shown(number)}.`);
    }
    this.taskId = taskId;
    this.number = number;
    this.#session = this.bound(session);
  }

  /** A session whose requests are this attempt's. @param {Session} session @returns {Session} */
  bound(session) {
    const headers = { "x-attempt": this.number ? `${this.number}` : undefined };
    return session.with({ headers, blocks: [this] });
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

  /** Whether the block is an earlier attempt of the same task. @param {Block} block */
  supersedes(block) {
    return block instanceof Attempt && block.taskId === this.taskId && block.number > 0 && block.number < this.number;
  }

  /** Sends heartbeats until `finish`. @param {number} lease */
  keepAlive(lease) {
    this.#lease = lease;
    this.#beganAt = now();
    this.#schedule();
  }

  /** Ends the heartbeats, after one for progress that is still unsent. */
  async finish() {
    this.#lease = 0;
    await this.#sending;
    if (this.#unsent && !this.stoppedBy) await this.#send();
    this.#unsent = undefined;
    clearTimeout(this.#timer);
  }

  /** @param {number | undefined} fraction @param {string | undefined} message */
  reportProgress(fraction, message) {
    // The caller is often a timer, in which an error would end the whole process.
    if (this.stoppedBy || !this.isOpen) return;
    if (fraction !== undefined && !(typeof fraction === "number" && fraction >= 0 && fraction <= 1)) {
      throw invalid(`Progress is a fraction from 0 to 1, not ${shown(fraction)}.`);
    }
    if (message !== undefined && typeof message !== "string") {
      throw invalid(`A progress message is a string, not ${shown(message)}.`);
    }
    const isScheduled = this.#unsent !== undefined;
    this.#fraction = fraction ?? this.#fraction;
    this.#unsent = { progress: this.#fraction, message: message && asMessage(message) };
    if (!isScheduled) this.#schedule();
  }

  #schedule() {
    clearTimeout(this.#timer);
    if (this.#sending || this.stoppedBy || !(this.#lease || this.#unsent)) return;
    const renewal = this.#lease ? Math.max(this.#sentAt, this.#beganAt) + this.#lease / 3 : Infinity;
    const due = Math.min(renewal, this.#unsent || this.#hasFailed ? this.#sentAt + SHORTEST_PAUSE : Infinity);
    this.#timer = setTimeout(() => this.#send(), Math.max(0, due - now()) * 1000);
  }

  /** Never rejects. An outage is no reason to fail the work, and a refusal reaches `notice` through the session. */
  #send() {
    const json = this.#unsent ?? {};
    clearTimeout(this.#timer);
    this.#sentAt = now();
    this.#sending = renewing(this.#session, this.#lease || 60)
      .call("POST", `${taskPath(this.taskId)}/heartbeat`, { json, repeatable: true })
      .then(
        () => false,
        () => true,
      )
      .then((hasFailed) => {
        [this.#hasFailed, this.#sending] = [hasFailed, undefined];
        // Without a lease to keep, progress is not sent twice, since the retries would keep the process alive.
        if (this.#unsent === json && !(hasFailed && this.#lease)) this.#unsent = undefined;
        this.#schedule();
      });
    return this.#sending;
  }
}
