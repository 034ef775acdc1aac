// Sends requests: adds the token, sends again what is safe to, and turns failures into errors.

/** @import { Attempt } from "../tasks/attempt.js" */
/** @import { Block } from "../tasks/block.js" */
/** @import { ClientOptions, Id, Query, Reply, Value } from "../types.js" */
/** @import { Exchange } from "./exchange.js" */
/** @import { WriteName } from "./write-names.js" */

import { bytesOf, textOf } from "../bytes.js";
import { hasCode, invalid, STOPS, StateError, shown } from "../errors.js";
import { idText, inPath } from "../ids.js";
import { parse, stringify } from "../json.js";
import { anySignal, now, sleep } from "../timing.js";
import { appUrl, Bearer } from "./credentials.js";
import { exchange, HostIsFull, UnprovenSuccess } from "./exchange.js";
import { allowance, NOTHING_WRITTEN } from "./retrying.js";
import { Slots } from "./slots.js";

/** Before a body, this byte keeps the Functions host from parsing it. */
export const PREFIX = "\x1e";
export const LOWEST_BODY_LIMIT = 64 * 1024;
/** The isolation key by which a request names the state that has none. */
export const NO_TENANT = "::";
const BODY_LIMIT_SECONDS = 30;
const REQUESTS_AT_ONCE = 64;
/** These refusals come before the app looks for an earlier send of the write, so they say nothing about that send. */
const EARLY_REFUSALS = [...NOTHING_WRITTEN, "unauthorized", "isolation_key_conflict", "misconfigured"];

/**
 * After a lost reply, a request is sent again if it `reads`, has a `name`, or is `repeatable`.
 * @typedef {object} Call
 * @property {Query} [query]
 * @property {unknown} [json]
 * @property {Uint8Array} [body]
 * @property {Record<string, string | undefined>} [headers]
 * @property {boolean} [reads] It changes nothing. That is the default for a GET.
 * @property {boolean} [repeatable] A second arrival does no harm, however late it comes.
 * @property {WriteName} [name]
 * @property {number[]} [accept] The statuses that are no error, besides those of success.
 * @property {number} [waits] The seconds for which the server may hold the request.
 */

/** The settings of a request. A session never changes: `with` makes one that differs. */
export class Session {
  /** The headers of every request to the API. @type {Record<string, string | undefined>} */
  headers = {};
  /** The headers that only writes get. @type {Record<string, string | undefined>} */
  writeHeaders = {};
  /** The attempt and the lock that the requests are made under. @type {Block[]} */
  blocks = [];
  /** The attempt of another task whose end also ends the writes. @type {Attempt | undefined} */
  guardedBy;
  /** Why no write may be sent, if none may. */
  refusal = "";
  /** @type {AbortSignal | undefined} */
  signal;
  /** The moment past which no retry and no wait for a reply goes on. */
  ends = Infinity;
  /** Whether requests go ahead of those that are waiting for a slot, as the renewal of a lease must. */
  isUrgent = false;

  /** @param {ClientOptions} options */
  constructor({ url, token, isolationKey, retries = 8, timeout = 240 }) {
    if (!Number.isInteger(retries) || retries < 0) throw invalid(`\`retries\` is a count, not ${shown(retries)}.`);
    if (!(typeof timeout === "number" && timeout > 0 && timeout <= 86_400)) {
      throw invalid(`\`timeout\` is more than 0 seconds and at most a day, not ${shown(timeout)}.`);
    }
    this.url = appUrl(url);
    this.bearer = new Bearer(token);
    this.isolationKey = isolationKey;
    this.retries = retries;
    this.timeout = timeout;
    /** What the session shares with all that are made from it. */
    this.shared = { slots: new Slots(REQUESTS_AT_ONCE), echoes: false, bodyLimit: 0, bodyLimitAt: -Infinity };
  }

  /** @param {Partial<Session>} changes @returns {Session} */
  with(changes) {
    return Object.assign(Object.create(Session.prototype), this, changes);
  }

  /** A session for that tenant, or this one if none is named. @param {Id | undefined} isolationKey */
  under(isolationKey) {
    return isolationKey === undefined ? this : this.with({ isolationKey });
  }

  /** A session whose requests also end when this signal is aborted. @param {AbortSignal | undefined} signal */
  until(signal) {
    if (signal === undefined) return this;
    if (!(signal instanceof AbortSignal)) throw invalid(`\`signal\` is an AbortSignal, not ${shown(signal)}.`);
    return this.with({ signal: this.signal ? anySignal(this.signal, signal) : signal });
  }

  /** A session for giving something up, which no signal and no guard may prevent. It gives up within seconds. */
  tidying() {
    return this.with({ signal: undefined, ends: now() + 10, retries: Math.min(this.retries, 4) }).unguarded();
  }

  unguarded() {
    return this.with({ guardedBy: undefined });
  }

  /** Throws if the session is one that may only read. */
  requireWriter() {
    if (this.refusal) throw invalid(this.refusal);
  }

  /** A request to the API. @param {string} method @param {string} path @param {Call} [call] */
  async call(method, path, call = {}) {
    const { json, reads = method === "GET", waits = 0 } = call;
    const url = `${this.url}/api/v1${path}${queryText(call.query)}`;
    const body = json === undefined ? call.body : bytesOf(PREFIX + stringify(json));
    const tenant = this.isolationKey;
    const headers = checkedHeaders({
      authorization: await this.bearer.header(),
      prefer: "value-url",
      "content-type": body && "application/json-seq",
      "x-isolation-key": tenant === undefined || tenant === NO_TENANT ? tenant : inPath(tenant, "isolation key"),
      ...this.headers,
      ...(!reads && { ...this.writeHeaders, "x-guard": this.guardedBy?.guard }),
      ...call.headers,
    });
    try {
      const request = { method, url, headers, body, accept: call.accept, timeout: this.timeout + waits };
      const reply = await send(this, request, { ...call, reads });
      this.shared.echoes = true;
      return reply;
    } catch (error) {
      for (const block of this.blocks) block.notice(error);
      throw error;
    }
  }

  /**
   * Like `call`, but it returns the body's JSON.
   * @param {string} method
   * @param {string} path
   * @param {Call} [call]
   * @returns {Promise<Value>}
   */
  async fetch(method, path, call) {
    return parse(textOf((await this.call(method, path, call)).body));
  }

  /**
   * A request to a signed URL, which never gets the token.
   * @param {string} method
   * @param {string} url
   * @param {Partial<Exchange>} [more]
   */
  storage(method, url, more) {
    const request = { method, url: this.reachable(url), headers: {}, timeout: this.timeout, toStorage: true, ...more };
    // Storage alone never changes an entry, so a lost reply is an outage and leaves no write in doubt.
    return send(this, request, { reads: true });
  }

  /**
   * Where this client reaches a signed URL. The embedded backend's URLs name the app as it sees itself, which behind a
   * proxy is the wrong scheme or host. Blob Storage's always have a version, `sv`.
   * @param {string} signed
   */
  reachable(signed) {
    const { pathname, search, searchParams } = new URL(signed);
    const start = pathname.indexOf("/storage/");
    return start < 0 || searchParams.has("sv") ? signed : this.url + pathname.slice(start) + search;
  }

  /** The app's limit on a body. It is asked for, since the Functions host refuses a larger body without naming it. */
  async bodyLimit() {
    if (now() - this.shared.bodyLimitAt > BODY_LIMIT_SECONDS) {
      /** @type {{ items: { bodyLimit: number }[] }} */
      const { items } = await this.fetch("GET", "/stores");
      Object.assign(this.shared, { bodyLimit: Math.min(...items.map((one) => one.bodyLimit)), bodyLimitAt: now() });
    }
    return this.shared.bodyLimit;
  }
}

/**
 * Sends a request until it is answered or may not be sent again.
 * @param {Session} session
 * @param {Exchange} request
 * @param {Call} call
 * @returns {Promise<Reply>}
 */
async function send(session, request, { reads, repeatable, name, waits }) {
  const { signal, shared } = session;
  const pauseAfter = allowance(session.retries, session.timeout);
  const once = () => {
    const timeout = Math.min(request.timeout, Math.max(1, session.ends - now()));
    return exchange({ ...request, headers: { ...request.headers, ...name?.headers() }, timeout, signal });
  };
  let inDoubt = name?.inDoubt ?? false;
  for (;;) {
    const answer = await (waits || session.isUrgent ? once() : shared.slots.run(once, signal));
    if (!(answer instanceof StateError)) return answer;
    const isLost = answer.code === "outcome_unknown";
    inDoubt ||= isLost && !reads;
    if (name) name.inDoubt = inDoubt;
    const error = isLost ? asOutage(answer) : answer;
    const maySendAgain = (isLost || hasCode(answer, ...NOTHING_WRITTEN)) && (!inDoubt || repeatable || name);
    const pause = maySendAgain ? pauseAfter(error) : null;
    if (pause === null || now() + pause > session.ends) throw inDoubt ? afterDoubt(error, request) : error;
    // A proxy that drops the echo may drop the write's name too, and then a resend would be applied twice.
    if (answer instanceof UnprovenSuccess && inDoubt && !shared.echoes) {
      await session.call("GET", "/tokens/self").catch((cause) => {
        throw afterDoubt(cause, request);
      });
    }
    await sleep(pause, signal);
  }
}

/** The error for a send that got no answer, as long as no write is in doubt. @param {StateError} lost */
function asOutage(lost) {
  const code = lost instanceof UnprovenSuccess ? "misconfigured" : lost instanceof HostIsFull ? "throttled" : null;
  return new StateError(code ?? "unavailable", lost.message, lost);
}

/**
 * The error for a write whose reply was lost, and whose last send ended in `error`.
 * @param {StateError} error
 * @param {Exchange} request
 */
function afterDoubt(error, request) {
  if (!hasCode(error, ...EARLY_REFUSALS, ...(request.headers["x-guard"] ? STOPS : []))) return error;
  const message = `${error.message} The write may have been applied: look before you repeat it.`;
  // A `newerAttempt` would be the guard's, and would tell a consumer to drop the message of another task.
  return new StateError("outcome_unknown", message, { ...error, newerAttempt: undefined });
}

/** @param {Query} query */
function queryText(query = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => `${name}=${encodeURIComponent(idText(`${value}`, name))}`),
  );
  return pairs.length ? `?${pairs.join("&")}` : "";
}

/** @param {Record<string, unknown>} headers */
function checkedHeaders(headers) {
  /** @type {Record<string, string>} */
  const checked = {};
  for (const [name, text] of Object.entries(headers)) {
    if (typeof text === "string" && /^[ -~]*$/.test(text)) checked[name] = text;
    else if (text !== undefined) throw invalid(`The ${name} header takes a string of printable ASCII.`);
  }
  return checked;
}
