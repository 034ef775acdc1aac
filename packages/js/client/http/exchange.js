// Sends a request once, and decides what came of it. Only a reply that the app or its storage gave to this very request
// is an answer. A proxy or a login page can give any status, before or after the request took effect, so its reply says
// no more than a cut connection does.

/** @import { Reply, Request } from "../types.js" */

import { textOf } from "../bytes.js";
import { NoAnswer, StateError } from "../errors.js";
import { randomId } from "../ids.js";
import { platform } from "../platforms/current.js";

/**
 * @typedef {Request & { toStorage?: boolean, accept?: number[] }} Exchange `accept` has the statuses that are no error.
 */

/** @type {Record<number, string>} */
const STORAGE_CODES = {
  400: "invalid_request",
  403: "forbidden",
  404: "not_found",
  413: "too_large",
  429: "throttled",
};
const SMALLEST_PROXY_LIMIT = 64 * 1024;
const REQUEST_IDS = randomId();
let requests = 0;

/** A success that lacks the echo. It may be the app's own, behind a proxy that drops headers. */
export class UnprovenSuccess extends StateError {}

/** A 429 that lacks the echo, which is how the Functions host answers when it is full. */
export class HostIsFull extends StateError {}

/**
 * Returns the answer, or else the error that this one send means.
 * @param {Exchange} request
 * @returns {Promise<Reply | StateError>}
 */
export async function exchange(request) {
  const { toStorage, signal } = request;
  const id = `${REQUEST_IDS}-${++requests}`;
  const headers = { ...request.headers, [toStorage ? "x-ms-client-request-id" : "x-client-request-id"]: id };
  signal?.throwIfAborted();
  try {
    return judged(request, id, await platform.send({ ...request, headers }));
  } catch (error) {
    signal?.throwIfAborted();
    if (!(error instanceof NoAnswer)) throw error;
    const cors = platform.origin ? `, and on Azure that the storage account's CORS rules allow ${platform.origin}` : "";
    const advice = toStorage
      ? `Storage did not answer. Check the network${cors}.`
      : "The server did not answer. Check that it is running.";
    const code = error.sent ? "outcome_unknown" : "unavailable";
    return new StateError(code, `${advice} (${originOf(request)}: ${error.message})`);
  }
}

/** @param {Exchange} request @param {string} id @param {Reply} reply */
function judged(request, id, reply) {
  const { status, headers } = reply;
  const echo = headers["x-client-request-id"] ?? headers["x-ms-client-request-id"];
  if (echo !== undefined && echo !== id) {
    reply.hangUp?.(); // a connection that is one reply behind stays so
    return new StateError("outcome_unknown", `${originOf(request)} sent the reply to another request.`);
  }
  // Blob Storage leaves the echo off some errors, and CORS hides it from a page. What storage moves is checked later.
  const isHidden = platform.origin !== undefined && platform.origin !== originOf(request);
  if (!echo && !(request.toStorage && (isHidden || headers["x-ms-request-id"]))) return foreign(request, reply);
  if (status < 300 || request.accept?.includes(status)) return reply;
  const [problem, retryAfter] = [problemIn(reply), retryAfterOf(reply)];
  if (problem) return new StateError(problem.code, problem.detail, { ...problem, retryAfter });
  if (!request.toStorage) return foreign(request, reply);
  const code = status >= 500 ? "outcome_unknown" : (STORAGE_CODES[status] ?? "internal_error");
  return new StateError(code, `Storage answered ${status} ${headers["x-ms-error-code"] ?? ""}`.trim(), { retryAfter });
}

/** @param {Exchange} request @param {Reply} reply */
function foreign(request, reply) {
  const message =
    `${originOf(request)} answered ${reply.status}, and that reply is not from ` +
    `${request.toStorage ? "storage" : "a taskstate app"}. Check the URL, that the app is running, and any proxy.`;
  if (reply.status < 300) return new UnprovenSuccess("outcome_unknown", message);
  // A proxy refuses a large body by its length, before it passes any of it on.
  const isTooLarge = reply.status === 413 && (request.body?.length ?? 0) > SMALLEST_PROXY_LIMIT;
  const Kind = reply.status === 429 ? HostIsFull : StateError;
  return new Kind(isTooLarge ? "too_large" : "outcome_unknown", message, { retryAfter: retryAfterOf(reply) });
}

/** @param {Reply} reply */
function problemIn(reply) {
  try {
    const problem = JSON.parse(textOf(reply.body));
    return typeof problem.code === "string" && typeof problem.detail === "string" ? problem : null;
  } catch {
    return null;
  }
}

/** @param {Reply} reply */
function retryAfterOf({ headers }) {
  const text = headers["retry-after"] ?? "";
  const seconds = /^\d+$/.test(text) ? Number(text) : (Date.parse(text) - Date.now()) / 1000;
  return Number.isNaN(seconds) ? undefined : seconds;
}

/** All that a message may show of a URL, since the rest can hold a signature. @param {Request} request */
const originOf = (request) => new URL(request.url).origin;
