// The addresses that screens give for each other. Each names its tenant, and its store if it shows only one.

/** @import { Entry, Place } from "../api/types.js" */
/** @import { Values } from "../lib/router.js" */

import { placeOf } from "../api/keys.js";
import { seesAllTenants, session } from "../api/session.js";
import { ALL_TENANTS, NO_TENANT } from "../api/tenants.js";
import { link } from "../lib/router.js";

const LAST_LIST = "taskstate list";

/** @param {string} tenant @param {string} id @param {Values} [more] */
export const taskAddress = (tenant, id, more) => link("task", { tenant, id, ...more });

/** @param {Partial<Place>} place @param {Values} [more] */
export const browserAddress = ({ store = session.stores[0], tenant, task }, more) =>
  link("browse", { store, tenant: tenant === ALL_TENANTS ? NO_TENANT : tenant, task, ...more });

/** @param {Entry} entry */
export const entryAddress = (entry) => browserAddress(placeOf(entry), { id: entry.stateId });

/** @param {Values} values */
export const rememberTaskList = (values) => sessionStorage.setItem(LAST_LIST, JSON.stringify(values));

/** The list of tasks with the filters and the page that it last had, if it covered this tenant. @param {string} tenant */
export function taskListAddress(tenant) {
  const last = JSON.parse(sessionStorage.getItem(LAST_LIST) ?? "{}");
  return link("tasks", last.tenant === tenant || (last.tenant === ALL_TENANTS && seesAllTenants()) ? last : { tenant });
}
