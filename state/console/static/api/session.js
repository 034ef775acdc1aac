// Who is signed in. The token stays in this tab's session storage.

/** @import { Schemas } from "./types.js" */

import { reload } from "../lib/router.js";
import { ALL_TENANTS, NO_TENANT, tenantKey } from "./tenants.js";

const KEY = `taskstate token ${location.pathname}`;
const tabs = new BroadcastChannel(KEY);

export const session = {
  /** @type {Schemas["TokenInfo"] | null} */
  grant: null,
  /** @type {string[]} */
  stores: [],
  /** Why the last session ended, if its user did not end it. */
  ending: "",
};

export const token = () => sessionStorage.getItem(KEY);

/** @param {string} text */
export function useToken(text) {
  sessionStorage.setItem(KEY, text);
  session.grant = null;
}

/** @param {string} reason */
export function endSession(reason) {
  sessionStorage.removeItem(KEY);
  Object.assign(session, { grant: null, stores: [], ending: reason });
  dispatchEvent(new Event("signedout"));
  reload();
}

export function signOut() {
  tabs.postMessage({ signOut: token() });
  endSession("");
}

/**
 * Tells who is signed in in the other open tabs. A tab hands its token over only once `join` is called.
 * @param {(grant: Schemas["TokenInfo"], join: () => void) => void} found
 * @param {AbortSignal} signal
 */
export function findOtherTabs(found, signal) {
  let chosen = "";
  /** @param {MessageEvent} event */
  function receive({ data: { grant, handed } }) {
    if (grant && !handed) {
      found(grant, () => {
        chosen = grant.id;
        tabs.postMessage({ wanted: chosen });
      });
    } else if (handed && grant.id === chosen) {
      useToken(handed);
      reload();
    }
  }
  tabs.addEventListener("message", receive, { signal });
  tabs.postMessage({ who: true });
}

/** @param {MessageEvent} event */
tabs.onmessage = ({ data }) => {
  const { grant } = session;
  if (grant && data.who) tabs.postMessage({ grant });
  if (grant && data.wanted === grant.id) tabs.postMessage({ grant, handed: token() });
  if (data.signOut && data.signOut === token()) endSession("");
};

/** @param {Schemas["Permission"]} scope */
export const can = (scope) => session.grant?.scopes.some((held) => held === scope || held === "*") ?? false;

/** Whether each request names its tenant. */
export const picksTenant = () => session.grant?.isolationKey === ALL_TENANTS;

/** Whether the token may also ask about all tenants at once, and about what has none. */
export const seesAllTenants = () => picksTenant() && can("*");

/** @param {string} tenant */
export function reachesTenant(tenant) {
  if (!session.grant) return false;
  if (!picksTenant()) return tenantKey(tenant) === (session.grant.isolationKey ?? NO_TENANT);
  return seesAllTenants() || (tenant !== ALL_TENANTS && tenant !== NO_TENANT);
}

export const boundTask = () => session.grant?.taskId ?? null;

/** A task's token only reads the tasks above its own. @param {string} id */
export const reachesTask = (id) => !boundTask() || `${id}::`.startsWith(`${boundTask()}::`);
