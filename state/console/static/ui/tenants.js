// Choosing a tenant.

import { listTenants } from "../api/account.js";
import { picksTenant, seesAllTenants } from "../api/session.js";
import { ALL_TENANTS, NO_TENANT } from "../api/tenants.js";
import { h } from "../lib/dom.js";
import { input, suggesting } from "./fields.js";
import { empty } from "./states.js";

/**
 * A token that is bound to a tenant has no choice, and its field is hidden.
 * @param {string | null | undefined} tenant
 * @param {typeof ALL_TENANTS | typeof NO_TENANT} blank What leaving it empty means.
 * @param {AbortSignal} signal
 */
export function tenantField(tenant, blank, signal) {
  if (!picksTenant()) return input("tenant", tenant, { type: "hidden" });
  const placeholder = !seesAllTenants() ? "Choose one" : blank === ALL_TENANTS ? "All tenants" : "No tenant";
  const control = input("tenant", tenant === blank ? "" : tenant, { placeholder, "data-owner": true });
  return suggesting("Tenant", control, () => listTenants(1000, signal));
}

export const pickTenant = () =>
  h(
    "div",
    { class: "card" },
    empty("search", "Choose a tenant", "This token sees one tenant at a time. Name one above."),
  );
