// The console's way to the app: the JavaScript client, with the signed-in token and the chosen tenant.

/** @import { Page } from "./types.js" */

import { hasCode } from "../client/errors.js";
import { StateClient, StateError } from "../client/index.js";
import { setClock } from "../lib/clock.js";
import { endSession, picksTenant, reachesTenant, token } from "./session.js";
import { ALL_TENANTS } from "./tenants.js";

/** Found from the page's own address, since a proxy may serve the app under any scheme, host and path. */
const APP = new URL("../../", location.href);
const MOST_PAGES = 20;
const PAGE_ITEMS = 1000;
/** A read that fails is shown at once, since its screen offers to try again. */
export const READING = { retries: 0, timeout: 30 };
/** A write is sent again for a few seconds, while its dialog waits. */
export const WRITING = { retries: 5 };

/**
 * @typedef {object} Options
 * @property {string} [tenant] Left out for what is outside any tenant.
 * @property {Record<string, string | number | boolean | string[] | null | undefined>} [query]
 * @property {object} [json]
 * @property {Record<string, string>} [headers]
 * @property {boolean} [isRead] It changes nothing. That is the default for a GET.
 * @property {AbortSignal} [signal]
 */

/**
 * Runs `work` with a client, and ends the session if the app refuses its token.
 * @template T
 * @param {Options["tenant"]} tenant
 * @param {typeof READING | typeof WRITING} patience
 * @param {(client: StateClient) => Promise<T>} work
 */
export async function withClient(tenant, patience, work) {
  const sentToken = token();
  if (!sentToken) throw new StateError("unauthorized", "You are signed out.");
  // A bound token's requests name no tenant, and a dialog can outlast the token that it was opened with.
  if (tenant && !reachesTenant(tenant)) throw new StateError("forbidden", "This token does not reach that tenant.");
  const isolationKey = picksTenant() && tenant !== ALL_TENANTS ? tenant : undefined;
  try {
    return await work(new StateClient({ url: APP, token: sentToken, isolationKey, ...patience }));
  } catch (error) {
    if (hasCode(error, "unauthorized") && sentToken === token()) endSession(/** @type {Error} */ (error).message);
    throw error;
  }
}

/** @param {string} method @param {string} path @param {Options} [options] */
export async function send(method, path, { tenant, query = {}, isRead = method === "GET", ...rest } = {}) {
  const filled = Object.fromEntries(Object.entries(query).filter(([, value]) => value !== ""));
  const reply = await withClient(tenant, isRead ? READING : WRITING, (client) =>
    client.request(method, path, { ...rest, query: filled, named: !isRead }),
  );
  setClock(reply.headers.date ?? null);
  return reply;
}

/** @param {string} method @param {string} path @param {Options} [options] @returns {Promise<any>} */
export const call = async (method, path, options) => (await send(method, path, options)).json();

/**
 * Joins a listing's pages, which may be short or empty, until there are enough items. It gives up after a few, with a
 * cursor, so that a filter that matches nothing does not scan a whole store unasked.
 * @param {string} path
 * @param {Options} options
 * @param {number} wanted
 * @returns {Promise<Page<any> & { prefixes: string[] }>} Only a listing of one level has prefixes.
 */
export async function collect(path, options, wanted, mostPages = MOST_PAGES) {
  const items = [];
  const prefixes = [];
  let cursor = options.query?.cursor;
  for (let pages = 0; pages < mostPages; pages++) {
    const limit = Math.min(PAGE_ITEMS, wanted - items.length - prefixes.length);
    if (limit <= 0 || (pages > 0 && !cursor)) break;
    const page = await call("GET", path, { ...options, query: { ...options.query, cursor, limit } });
    items.push(...page.items);
    prefixes.push(...(page.prefixes ?? []));
    cursor = page.cursor;
  }
  return { items, prefixes, cursor: cursor ? String(cursor) : null };
}
