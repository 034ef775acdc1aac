/** @import { Session } from "../http/session.js" */
/** @import * as T from "../types.js" */

import { items } from "../entries/reading.js";
import { invalid, shown } from "../errors.js";
import { exact, idText, inPath, storedId, taskPath } from "../ids.js";
import { only, REPORT, requireFunction, WAIT } from "../options.js";
import { State } from "../state.js";
import { Attempt } from "./attempt.js";
import { attributed } from "./attribution.js";
import { Block } from "./block.js";
import { runAttempt } from "./running.js";
import { forgetStep, runStep, stepKey } from "./steps.js";
import { waitSubtasks } from "./subtasks.js";

/** @typedef {import("../client.js").Store} Store */

const RUNNING = [...REPORT, "lease", "takeOver", "worker", "maxAttempts", "timeLimit", "stallAfter", "keepError"];

/** Makes a copy of a store's or a task's handle whose writes an attempt guards. */
export const GUARDED = Symbol("guarded");

/** One task's state in one store. */
export class Task extends State {
  #session;
  #store;
  #scope;
  /** The attempt that the handle always writes as, if it has one. */
  #fixed;
  /** Stands for no attempt, or for the one that the token is bound to. */
  #none;
  /** The last attempt that `running` began on this handle. @type {Attempt | undefined} */
  #last;

  /** @param {Session} session @param {string} store @param {T.Id} id @param {Attempt | number} [attempt] */
  constructor(session, store, id, attempt) {
    const scope = `/stores/${inPath(store)}${taskPath(id)}`;
    super(scope, () => this.#place().session);
    /** @readonly */
    this.id = idText(id);
    this.#session = session;
    this.#store = store;
    this.#scope = scope;
    this.#none = new Attempt(session, storedId(this.id), 0);
    if (attempt !== undefined && !(attempt instanceof Attempt) && !(Number.isSafeInteger(attempt) && attempt >= 0)) {
      throw invalid(`\`attempt\` is the number in \`job.attempt\`, or 0 for none, not ${shown(attempt)}.`);
    }
    this.#fixed = typeof attempt === "number" ? new Attempt(session, storedId(this.id), attempt) : attempt;
  }

  /** The number of the attempt that this handle writes as, or null. */
  get attempt() {
    return this.#place().attempt.number || null;
  }

  /** Is aborted once the attempt is over: superseded, canceled, or at its function's end. */
  get signal() {
    return this.#place().attempt.signal;
  }

  /**
   * Runs `work` as a new attempt, with heartbeats, and reports success, or failure if it throws. It ends in
   * `superseded` if a newer attempt has begun, and in `task_canceled` if the task was canceled.
   * @template R
   * @param {T.RunningOptions} options
   * @param {(job: Task) => R} work
   * @returns {Promise<Awaited<R>>}
   */
  async running(options, work) {
    requireFunction(work, "What follows the options of `running`");
    return await runAttempt(this.#session, this.id, this.#scope, only(options, ...RUNNING), (attempt, session) => {
      this.#last = attempt;
      return work(new Task(session, this.#store, this.id, attempt));
    });
  }

  /**
   * Says how far the attempt is, from 0 to 1. It never waits, and the latest goes out once a second.
   * @param {number} [fraction]
   * @param {string} [message]
   */
  progress(fraction, message) {
    const { session, attempt } = this.#place();
    if (session.refusal) throw invalid(session.refusal);
    attempt.reportProgress(fraction, message);
  }

  /**
   * The step's stored result, or else that of `work(...args)`, which is then stored. A result is JSON or bytes.
   * @template {unknown[]} A
   * @template R
   * @param {T.Id | T.StepOptions} name
   * @param {(...args: A) => R} work
   * @param {A} args
   * @returns {Promise<T.Stored<Awaited<R>>>}
   */
  async step(name, work, ...args) {
    const place = this.#place();
    return Block.track(place.session, runStep(place, name, /** @type {T.Value} */ (work), args, false));
  }

  /**
   * The entry of the step's file. If there is none, `work(...args)` gives the source to upload.
   * @template {unknown[]} A
   * @param {T.Id | T.StepOptions} name
   * @param {(...args: A) => T.Source | Promise<T.Source>} work
   * @param {A} args
   * @returns {Promise<T.Entry>}
   */
  async stepFile(name, work, ...args) {
    const place = this.#place();
    return Block.track(place.session, runStep(place, name, /** @type {T.Value} */ (work), args, true));
  }

  /**
   * An idempotency key for another system. Every attempt gets the same one, until the task starts afresh.
   * @param {T.Id} name
   */
  async stepKey(name) {
    return stepKey(this.#place(), name);
  }

  /** Deletes the step's result, so that it runs again. Returns whether it had one. @param {T.Id} name */
  async forgetStep(name) {
    const place = this.#place();
    return Block.track(place.session, forgetStep(place, name));
  }

  /**
   * The sub-task of this name, which is made if there is none. Put its `id` in a message for another worker.
   * @param {T.Id} name
   * @returns {Promise<Task>}
   */
  async subtask(name) {
    const { session, attempt } = this.#place();
    const path = `${taskPath(this.id)}/subtasks/${inPath(exact(name), "sub-task's name")}`;
    const { taskId } = await Block.track(session, session.fetch("PUT", path, { repeatable: true }));
    return new Task(attempt.number ? this.#session.with({ guardedBy: attempt }) : this.#session, this.#store, taskId);
  }

  /**
   * The sub-tasks directly under this task, by id.
   * @param {T.Abortable & { status?: T.Status }} [options]
   * @returns {AsyncGenerator<T.TaskInfo, void>}
   */
  subtasks(options = {}) {
    const { status, signal } = only(options, "status", "signal");
    return items(this.#session.until(signal), `${taskPath(this.id)}/subtasks`, { status });
  }

  /**
   * Returns once all sub-tasks have succeeded. Throws a final `TaskFailed` once one is canceled or fails for good.
   * @param {T.WaitOptions} [options]
   */
  async waitSubtasks(options = {}) {
    await waitSubtasks(this.#place().session, this.id, only(options, ...WAIT));
  }

  /**
   * A copy of another store's or task's handle, whose writes are refused once this attempt has been stopped.
   * @template {Store | Task} H
   * @param {H} target
   * @returns {H}
   */
  guard(target) {
    const { session, attempt } = this.#place();
    if (session.refusal) throw invalid(session.refusal);
    if (!target?.[GUARDED]) throw invalid(`The target is a store or a task, not ${shown(target)}.`);
    const guarding = (/** @type {Session} */ other) => {
      // A guard is sent without its tenant, so under another tenant it would name that tenant's task.
      if (other.url === session.url && other.tenant === session.tenant) return other.with({ guardedBy: attempt });
      throw invalid("The target is a store or a task of the same app and tenant.");
    };
    return /** @type {H} */ (target[GUARDED](guarding));
  }

  /** @param {(session: Session) => Session} guarding @returns {Task} */
  [GUARDED](guarding) {
    return new Task(guarding(this.#session), this.#store, this.id, this.#fixed);
  }

  /** The handle as it counts among a step's arguments. */
  toJSON() {
    return { $store: this.#store.toLowerCase(), $task: this.#none.taskId };
  }

  /** Where a call that begins now writes, and as which attempt. */
  #place() {
    const { session, attempt = this.#none } = this.#fixed
      ? { session: this.#fixed.bound(this.#session), attempt: this.#fixed }
      : attributed(this.#session, this.#none.taskId, this.#last);
    return { session, attempt, scope: this.#scope, store: this.#store.toLowerCase() };
  }
}
