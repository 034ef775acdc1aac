/** @import { Page, Schemas } from "./types.js" */

import { setClock } from "../lib/clock.js";
import { inPath, segmentText } from "./keys.js";
import { can, endSession, picksTenant, token } from "./session.js";

/** Found from the page's own address, since a proxy may serve the app under any scheme, host and path. */
const APP = new URL("../../", location.href);
const NO_TENANT = "::";
/** Before a body, this byte keeps the Functions host from parsing it. */
const PREFIX = "\x1e";
const MOST_PAGES = 20;
/** Until a read's answer begins. A write is waited for: giving up on it would not undo it. */
const READ_LIMIT_MS = 30_000;

/** @type {Map<string, string>} */
const spellings = new Map();

/** In place of a tenant, for the routes that can answer about all of them. */
export const ALL_TENANTS = Symbol("all tenants");

/**
 * @typedef {object} Options
 * @property {string | null | typeof ALL_TENANTS} [tenant]
 * @property {Record<string, string | number | boolean | string[] | null | undefined>} [query]
 * @property {object | string} [body] Text is JSON already.
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 */

export class ApiError extends Error {
  /** @param {string} code @param {string} detail */
  constructor(code, detail) {
    super(detail);
    this.code = code;
  }
}

/** @param {unknown} error @param {string} code */
export const isError = (error, code) => error instanceof ApiError && error.code === code;

/** @param {string} method @param {string} path @param {Options} [options] */
export async function send(method, path, { tenant, query = {}, body, headers = {}, signal } = {}) {
  const url = new URL(`api/v1${path}`, APP);
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) if (value != null && value !== "") url.searchParams.append(name, `${value}`);
  }
  const sentToken = token();
  if (!sentToken) throw new ApiError("unauthorized", "You are signed out.");
  const all = new Headers({ ...headers, authorization: `Bearer ${sentToken}` });
  if (picksTenant() && tenant !== ALL_TENANTS) {
    all.set("x-isolation-key", tenant ? inPath(await claimedSpelling(tenant)) : NO_TENANT);
  }
  if (body) all.set("content-type", "application/json-seq");
  const text = body && PREFIX + (typeof body === "object" ? JSON.stringify(body) : body);
  const response = await answerTo(url, { method, headers: all, body: text }, signal);
  setClock(response.headers.get("date"));
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const error = new ApiError(problem.code, problem.detail ?? `The server or a proxy answered ${response.status}.`);
  if (response.status === 401 && sentToken === token()) endSession(error.message);
  throw error;
}

/** @param {URL} url @param {RequestInit} request @param {AbortSignal} [signal] */
async function answerTo(url, request, signal) {
  const isRead = request.method === "GET";
  const tooSlow = new AbortController();
  const timer = setTimeout(() => isRead && tooSlow.abort(), READ_LIMIT_MS);
  try {
    return await fetch(url, { ...request, signal: AbortSignal.any([tooSlow.signal, ...(signal ? [signal] : [])]) });
  } catch {
    signal?.throwIfAborted();
    const caution = isRead ? "" : " The change may have been made: look before you repeat it.";
    throw new ApiError("unreachable", `The server did not answer. Check that it is running.${caution}`);
  } finally {
    clearTimeout(timer);
  }
}

/** @param {string} method @param {string} path @param {Options} [options] @returns {Promise<any>} */
export const call = async (method, path, options) => (await send(method, path, options)).json();

/**
 * The API gives isolation keys in lower case, but takes one only as its tenant first spelled it.
 * @param {string} tenant
 */
async function claimedSpelling(tenant) {
  if (!can("state:read")) return tenant;
  if (spellings.has(tenant)) return spellings.get(tenant) ?? tenant;
  try {
    /** @type {Schemas["Tenant"]} */
    const { isolationKey, spelling } = await call("GET", `/tenants/${inPath(tenant)}`, { tenant: ALL_TENANTS });
    // Any other spelling is sent as typed, for the server to refuse if it is not this tenant's.
    spellings.set(tenant, tenant === isolationKey && spelling !== segmentText(tenant) ? spelling : tenant);
  } catch (error) {
    if (!isError(error, "not_found")) throw error;
  }
  return spellings.get(tenant) ?? tenant;
}

/**
 * Joins a listing's pages, which may be short or empty, until there are enough items. It gives up after a few, with a
 * cursor, so that a filter that matches nothing does not scan a whole store unasked.
 * @param {string} path
 * @param {Options} options
 * @param {number} wanted
 * @returns {Promise<Page<any> & { prefixes: string[] }>} Only a listing of one level has prefixes.
 */
export async function collect(path, options, wanted) {
  const items = [];
  const prefixes = [];
  let cursor = options.query?.cursor;
  for (let pages = 0; pages < MOST_PAGES; pages++) {
    const limit = wanted - items.length - prefixes.length;
    if (limit <= 0 || (pages > 0 && !cursor)) break;
    const page = await call("GET", path, { ...options, query: { ...options.query, cursor, limit } });
    items.push(...page.items);
    prefixes.push(...(page.prefixes ?? []));
    cursor = page.cursor;
  }
  return { items, prefixes, cursor: cursor ? String(cursor) : null };
}

/**
 * Where this browser reaches a signed URL. The embedded backend's URLs name the app as it sees itself, which behind
 * a proxy is the wrong scheme or host. Blob Storage's always have a version, `sv`.
 * @param {string} signed
 */
export function reachable(signed) {
  const { pathname, search, searchParams } = new URL(signed);
  const start = pathname.indexOf("/storage/");
  return start < 0 || searchParams.has("sv") ? signed : new URL(pathname.slice(start + 1) + search, APP).href;
}
