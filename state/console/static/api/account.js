// What the token reaches.

/** @import { Schemas } from "./types.js" */

import { ignoring } from "../client/errors.js";
import { inPath, segmentText } from "../client/ids.js";
import { call, collect } from "./http.js";
import { boundTask, can, picksTenant, session, token } from "./session.js";
import { ALL_TENANTS, NO_TENANT, tenantKey } from "./tenants.js";

/** By stored key, the spelling of each tenant that has been found. @type {Map<string, string>} */
const claims = new Map();

export async function loadSession() {
  const sent = token();
  /** @type {[Schemas["TokenInfo"], Schemas["StoreList"]]} */
  const [grant, stores] = await Promise.all([call("GET", "/tokens/self"), call("GET", "/stores")]);
  if (sent === token()) Object.assign(session, { grant, stores: stores.items.map((store) => store.name), ending: "" });
}

/** The tenant that the token is bound to. */
export const boundTenant = () => tokenSpelling() ?? session.grant?.isolationKey ?? NO_TENANT;

/** How the token spells its tenant. One from Entra ID does not say, and the API gives only the stored key. */
function tokenSpelling() {
  const binary = atob(token()?.split(".")[1].replaceAll("-", "+").replaceAll("_", "/") ?? "");
  const { spelling } = JSON.parse(new TextDecoder().decode(Uint8Array.from(binary, (byte) => byte.charCodeAt(0))));
  return spelling ? asTyped(session.grant?.isolationKey ?? "", spelling) : null;
}

/**
 * How a tenant is spelt, or null if nothing was ever written under it. A token that cannot ask gets it back as it is.
 * @param {string} tenant
 */
export async function claimedSpelling(tenant) {
  if (tenant === ALL_TENANTS || tenant === NO_TENANT) return tenant;
  const key = tenantKey(tenant);
  if (!picksTenant()) return tokenSpelling() ?? tenant;
  if (!can("state:read") || boundTask()) return tenant;
  if (claims.get(key) === tenant) return tenant;
  /** @type {Schemas["Tenant"] | undefined} */
  const found = await call("GET", `/tenants/${inPath(tenant, "tenant")}`).catch(ignoring("not_found"));
  if (!found) return null;
  const spelling = found.claimed ? asTyped(found.isolationKey, found.spelling) : tenant;
  claims.set(key, spelling);
  return spelling;
}

/** @param {number} wanted @param {AbortSignal} signal */
export async function listTenants(wanted, signal) {
  /** @type {Schemas["TenantPage"]} */
  const { items } = await collect("/tenants", { signal }, wanted);
  return items.map((tenant) => asTyped(tenant.isolationKey, tenant.spelling));
}

/** The cheapest request that fails when the app or its hub is down. @param {string} tenant @param {AbortSignal} signal */
export const ping = (tenant, signal) =>
  can("tasks:read")
    ? call("GET", "/tasks", { tenant, query: { limit: 1, allTenants: tenant === ALL_TENANTS || null }, signal })
    : call("GET", "/stores", { signal });

/** @param {string} key @param {string} spelling */
const asTyped = (key, spelling) => (spelling === segmentText(key) ? key : spelling);
