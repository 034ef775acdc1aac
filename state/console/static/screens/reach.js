// Decides whose state an address shows, before any screen sees it.

/** @import { Content } from "../lib/dom.js" */
/** @import { Values } from "../lib/router.js" */

import { boundTenant, claimedSpelling } from "../api/account.js";
import { boundTask, picksTenant, reachesTenant, seesAllTenants, session } from "../api/session.js";
import { ALL_TENANTS, NO_TENANT, rememberSpelling, tenantKey } from "../api/tenants.js";
import { segmentText } from "../client/ids.js";
import { link } from "../lib/router.js";
import { tenantName } from "../ui/owners.js";
import { empty } from "../ui/states.js";
import { anchor, text } from "../ui/widgets.js";

/**
 * @typedef {object} Reach
 * @property {Values} values The address's, with the tenant and the store filled in. There is no tenant only if the
 *   user has yet to choose one.
 * @property {Content} [refusal] Why the token cannot show the address.
 * @property {boolean} [isUnknown] Nothing was ever written under the tenant.
 */

/** @param {string} screen @param {Values} given @returns {Promise<Reach>} */
export async function reachOf(screen, given) {
  const showsOneTenant = screen === "task" || screen === "browse";
  const named = showsOneTenant && given.tenant === ALL_TENANTS ? null : given.tenant;
  const tenant = named || defaultTenant(showsOneTenant);
  /** @type {Values} */
  const values = { ...given, tenant, ...(screen === "browse" && storeAndTask(given)) };
  /** @param {string} title @param {Content} reason */
  const refused = (title, reason) => ({
    values,
    refusal: empty("lock", title, reason, anchor(link(""), "Go to the start")),
  });

  if (!tenant) return { values };
  if (!reachesTenant(tenant)) {
    const own = picksTenant() ? "one tenant at a time" : ["only: ", tenantName(boundTenant())];
    return refused(
      "This token does not reach that tenant",
      ["The address is for: ", tenantName(tenant), ". The token reaches ", own, "."].flat(),
    );
  }
  if (values.store && screen === "browse" && !session.stores.includes(values.store)) {
    return refused("This token does not reach that store", [
      "There is no store ",
      text(values.store),
      " that admits it.",
    ]);
  }
  const spelling = await claimedSpelling(tenant);
  // Another spelling than the claimed one, or than its lower case, may be another tenant.
  if (
    spelling &&
    tenant !== tenantKey(tenant) &&
    segmentText(tenant).normalize() !== segmentText(spelling).normalize()
  ) {
    const other = anchor(link(screen, { ...values, tenant: spelling }), tenantName(spelling));
    return refused("This tenant is spelt otherwise", [
      "There is no ",
      tenantName(tenant),
      ", but there is ",
      other,
      ".",
    ]);
  }
  rememberSpelling(spelling ?? tenant);
  return { values: { ...values, tenant: spelling ?? tenant }, isUnknown: spelling === null };
}

/** @param {boolean} showsOneTenant */
function defaultTenant(showsOneTenant) {
  if (!picksTenant()) return boundTenant();
  return !seesAllTenants() ? null : showsOneTenant ? NO_TENANT : ALL_TENANTS;
}

/** An address that names its store and no task is about generic state, for a task's token too. @param {Values} values */
function storeAndTask({ store, task }) {
  if (!store) return { store: session.stores[0], task: task ?? boundTask() };
  return { store: session.stores.find((name) => name.toLowerCase() === store.toLowerCase()) ?? store };
}
