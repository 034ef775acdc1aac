/** @import * as T from "./types.js" */

import { textOf } from "./bytes.js";
import { first, states } from "./entries/waiting.js";
import { invalid, shown } from "./errors.js";
import { Session } from "./http/session.js";
import { WriteName } from "./http/write-names.js";
import { idText, inPath, storedId, taskPath } from "./ids.js";
import { parse } from "./json.js";
import { only, REPORT, reportFields, WAIT } from "./options.js";
import { State } from "./state.js";
import { Attempt, attemptHeader, UNNAMED } from "./tasks/attempt.js";
import { Block } from "./tasks/block.js";
import { enclosingAttempts } from "./tasks/context.js";
import { GUARDED, Task } from "./tasks/task.js";

/** @typedef {{ isolationKey?: T.Id }} Tenant */

/** A store's generic state, which belongs to no task. */
export class Store extends State {
  #session;

  /** @param {Session} session @param {string} name */
  constructor(session, name) {
    super(`/stores/${inPath(name, "store's name")}`, session);
    /** @readonly */
    this.name = idText(name);
    this.#session = session;
  }

  /**
   * One task's state. The handle writes only if it names an `attempt`, and begins attempts only if it names none.
   * @param {T.Id} id
   * @param {T.Writer} [options]
   */
  task(id, options = {}) {
    return new Task(this.#session, this.name, id, only(options, "attempt").attempt);
  }

  /** @param {(session: Session) => Session} guarding @returns {Store} */
  [GUARDED](guarding) {
    return new Store(guarding(this.#session), this.name);
  }

  /** The handle as it counts among a step's arguments. */
  toJSON() {
    return { $store: this.name.toLowerCase(), $task: null };
  }
}

/** The way to one app. It needs no closing, and keeps no process alive. */
export class StateClient {
  #session;

  /** @param {T.ClientOptions} [options] */
  constructor(options = {}) {
    this.#session = new Session(only(options, "url", "token", "isolationKey", "retries", "timeout"));
  }

  /** @param {string} [name] @param {Tenant} [options] */
  store(name = "DefaultStateStore", options = {}) {
    return new Store(this.#session.under(only(options, "isolationKey").isolationKey), name);
  }

  /**
   * Throws `not_found` if there is no such task.
   * @param {T.Id} id
   * @param {Tenant & T.Abortable} [options]
   * @returns {Promise<T.TaskInfo>}
   */
  async getTask(id, options = {}) {
    return this.#begin(options).fetch("GET", taskPath(id));
  }

  /**
   * Sets a task's status, and makes the task if there is none. With `retry: false`, a failure is final.
   * Like a write to the task, it has to name its `attempt`, unless it cancels the task.
   * With `ifVersion`, it throws `precondition_failed` unless the task still has that `version`.
   * @param {T.Id} id
   * @param {T.Status} status
   * @param {Tenant & T.Writer & T.ReportOptions & { failure?: string, retry?: boolean, ifVersion?: string }} [options]
   * @returns {Promise<T.TaskInfo>}
   */
  async reportTask(id, status, options = {}) {
    const caller = this.#begin(options, ...REPORT, "attempt", "failure", "retry", "ifVersion");
    if (options.attempt === undefined && status !== "canceled") throw invalid(UNNAMED);
    const { attempt = 0, failure, retry, ifVersion } = options;
    const session = new Attempt(caller, storedId(idText(id, "task id")), attempt).bound(caller);
    return Block.track(session, { what: `report on ${shown(id)}` }, () => {
      const json = { status, failure, retry, ifVersion, ...reportFields(options) };
      return session.fetch("PUT", taskPath(id), { json, name: new WriteName() });
    });
  }

  /** @param {T.Id} id @param {Tenant & T.ReportOptions & { failure?: string, ifVersion?: string }} [options] */
  cancelTask(id, options) {
    return this.reportTask(id, "canceled", options);
  }

  /**
   * The task as it is now, and again after each change. Null stands for no task.
   * @param {T.Id} id
   * @param {Tenant & T.WaitOptions} [options]
   * @returns {AsyncGenerator<T.TaskInfo | null, never>}
   */
  watchTask(id, options = {}) {
    return states(this.#begin(options, ...WAIT), taskPath(id), { timeout: options.timeout }, `the task ${shown(id)}`);
  }

  /**
   * The task, once it has completed, or else once `until` holds for it.
   * @param {T.Id} id
   * @param {Tenant & T.WaitOptions & { until?: (task: T.TaskInfo) => unknown }} [options]
   */
  async waitTask(id, options = {}) {
    const { until = isCompleted, ...rest } = only(options, ...WAIT, "isolationKey", "until");
    return first(this.watchTask(id, rest), until);
  }

  /**
   * Calls a route that has no method here. After a lost reply it is sent again only if it is a GET, or is `named`,
   * which needs a route that takes an Idempotency-Key. An attempt's write to a task's state has to name its `attempt`.
   * @param {string} method
   * @param {string} path What follows /api/v1.
   * @param {Tenant & T.Writer & T.Abortable & { query?: T.Query, json?: unknown, headers?: Record<string, string>, named?: boolean }} [options]
   */
  async request(method, path, options = {}) {
    const session = this.#begin(options, "query", "json", "headers", "named", "attempt");
    const { query, json, named, attempt } = options;
    const writesToTask = method !== "GET" && /^\/stores\/[^/]+\/tasks\//.test(path);
    if (writesToTask && attempt === undefined && enclosingAttempts().length > 0) throw invalid(UNNAMED);
    const sent = { ...attemptHeader(attempt === undefined ? 0 : attempt), ...options.headers };
    const name = named ? new WriteName() : undefined;
    const { status, headers, body } = await session.call(method, path, { query, json, headers: sent, name });
    return { status, headers, body, json: () => parse(textOf(body)) };
  }

  /**
   * Checks a call's options, and returns its session.
   * @param {Tenant & T.Abortable} options
   * @param {...string} names
   */
  #begin(options, ...names) {
    const { isolationKey, signal } = only(options, ...new Set(["isolationKey", "signal", ...names]));
    return this.#session.under(isolationKey).until(signal);
  }
}

/** @param {T.TaskInfo} task */
const isCompleted = ({ status }) => status !== "created" && status !== "running";
