/** @import { Page, Usage } from "./types.js" */

import { call } from "./http.js";

/**
 * @param {string} store
 * @param {string} tenant
 * @param {string | null} cursor
 * @param {AbortSignal} signal
 * @returns {Promise<Page<Usage>>}
 */
export const usagePage = (store, tenant, cursor, signal) =>
  call("GET", `/stores/${encodeURIComponent(store)}/usage`, { tenant, query: { cursor }, signal });
