/** @import { Session } from "../http/session.js" */
/** @import * as T from "../types.js" */

import { items } from "../entries/reading.js";
import { ignoring, invalid, shown } from "../errors.js";
import { exact, idText, inPath, storedId, taskPath } from "../ids.js";
import { only, REPORT, requireFunction, WAIT } from "../options.js";
import { State } from "../state.js";
import { Attempt, UNNAMED } from "./attempt.js";
import { Block } from "./block.js";
import { callingAncestor, enclosingSteps } from "./context.js";
import { runAttempt } from "./running.js";
import { forgetStep, runStep, stepKey } from "./steps.js";
import { waitSubtasks } from "./subtasks.js";

/** @typedef {import("../client.js").Store} Store */

const RUNNING = [...REPORT, "lease", "takeOver", "worker", "maxAttempts", "timeLimit", "stallAfter", "keepError"];

/** Makes a copy of a store's or a task's handle whose writes an attempt guards. */
export const GUARDED = Symbol("guarded");

/** One task's state in one store. A handle either names an attempt and writes as it, or reads and begins attempts. */
export class Task extends State {
  /** The session without the attempt. */
  #session;
  #store;
  /** The attempt that the handle names, if it names one. */
  #named;
  /** Where the handle writes, and as which attempt. */
  #place;

  /** @param {Session} session @param {string} store @param {T.Id} id @param {Attempt | number} [named] */
  constructor(session, store, id, named) {
    const scope = `/stores/${inPath(store)}${taskPath(id)}`;
    const attempt =
      named instanceof Attempt ? named : new Attempt(session, storedId(idText(id)), named === undefined ? 0 : named);
    const own = named === undefined ? session.with({ refusal: UNNAMED }) : attempt.bound(session);
    super(scope, own);
    /** @readonly */
    this.id = idText(id);
    /** The number of the attempt that this handle writes as, or null. @readonly */
    this.attempt = attempt.number || null;
    this.#session = session;
    this.#store = store;
    this.#named = named === undefined ? undefined : attempt;
    this.#place = { session: own, attempt, scope, store: store.toLowerCase() };
  }

  /** Is aborted once the attempt is over: superseded, canceled, or at its function's end. */
  get signal() {
    return this.#place.attempt.signal;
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
    const guardedBy = this.#session.guardedBy ?? callingAncestor(this.#session, storedId(this.id));
    const caller = this.#session.with({ guardedBy });
    const run = async () => {
      requireFunction(work, "What follows the options of `running`");
      // The function could write through this handle by mistake, and that write would not be the new attempt's.
      if (this.#named) throw invalid("A handle that names an attempt begins none. Call `running` on `store.task(id)`.");
      return runAttempt(caller, this.id, this.#place.scope, only(options, ...RUNNING), (attempt, session) =>
        work(new Task(session, this.#store, this.id, attempt)),
      );
    };
    // For the attempt that guards it, this whole attempt counts as one write.
    const owners = guardedBy ? [guardedBy.owner] : [];
    const steps = enclosingSteps(true).filter((step) => step.isBelow(owners));
    const once = `${this.#place.session.isolationKey} ${this.#place.scope}`;
    const running = run();
    // The work of a task that has completed is done, so only the caller hears of that refusal.
    await Block.trackIn([...owners, ...steps], { what: `attempt of ${shown(this.id)}`, once, inFunction: true }, () =>
      running.catch(ignoring("task_completed")),
    );
    return await running;
  }

  /**
   * Says how far the attempt is, from 0 to 1. It never waits, and the latest goes out once a second.
   * Once the attempt is over, it does nothing.
   * @param {number} [fraction]
   * @param {string} [message]
   */
  progress(fraction, message) {
    this.#place.session.requireWriter();
    this.#place.attempt.reportProgress(fraction, message);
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
  step(name, work, ...args) {
    return runStep(this.#place, name, /** @type {T.Value} */ (work), args, false);
  }

  /**
   * The entry of the step's file. If there is none, `work(...args)` gives the source to upload.
   * @template {unknown[]} A
   * @param {T.Id | T.StepOptions} name
   * @param {(...args: A) => T.Source | Promise<T.Source>} work
   * @param {A} args
   * @returns {Promise<T.Entry>}
   */
  stepFile(name, work, ...args) {
    return runStep(this.#place, name, /** @type {T.Value} */ (work), args, true);
  }

  /**
   * An idempotency key for another system. Every attempt gets the same one, until the task starts afresh.
   * @param {T.Id} name
   */
  async stepKey(name) {
    return stepKey(this.#place, name);
  }

  /** Deletes the step's result, so that it runs again. Returns whether it had one. @param {T.Id} name */
  forgetStep(name) {
    return Block.track(this.#place.session, { what: `forgetStep of ${shown(name)}` }, () =>
      forgetStep(this.#place, name),
    );
  }

  /**
   * The sub-task of this name, which is made if there is none. Put its `id` in a message for another worker.
   * @param {T.Id} name
   * @param {T.Writer} [options] As for `store.task`. The handle's writes also end with this handle's attempt.
   * @returns {Promise<Task>}
   */
  subtask(name, options = {}) {
    const { session, attempt } = this.#place;
    return Block.track(session, { what: `subtask ${shown(name)}` }, async () => {
      const named = only(options, "attempt").attempt;
      const path = `${taskPath(this.id)}/subtasks/${inPath(exact(name), "sub-task's name")}`;
      const { taskId } = await session.fetch("PUT", path, { repeatable: true });
      const guarded = attempt.number ? this.#session.with({ guardedBy: attempt }) : this.#session;
      return new Task(guarded, this.#store, taskId, named);
    });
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
    await waitSubtasks(this.#place.session, this.id, only(options, ...WAIT));
  }

  /**
   * A copy of another store's or task's handle, whose writes are refused once this attempt has been stopped.
   * @template {Store | Task} H
   * @param {H} target
   * @returns {H}
   */
  guard(target) {
    const { session, attempt } = this.#place;
    session.requireWriter();
    if (!target?.[GUARDED]) throw invalid(`The target is a store or a task, not ${shown(target)}.`);
    const guarding = (/** @type {Session} */ other) => {
      // A guard is sent without its tenant, so under another tenant it would name that tenant's task.
      const isAlike = other.shared === session.shared && other.isolationKey === session.isolationKey;
      if (isAlike) return other.with({ guardedBy: attempt });
      throw invalid("The target is a store or a task of the same client and isolation key.");
    };
    return /** @type {H} */ (target[GUARDED](guarding));
  }

  /** @param {(session: Session) => Session} guarding @returns {Task} */
  [GUARDED](guarding) {
    return new Task(guarding(this.#session), this.#store, this.id, this.#named);
  }

  /** The handle as it counts among a step's arguments. */
  toJSON() {
    return { $store: this.#place.store, $task: storedId(this.id) };
  }
}
