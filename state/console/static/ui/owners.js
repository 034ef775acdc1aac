// Says whose state something is.

/** @import { Owner } from "../api/types.js" */
/** @import { Content } from "../lib/dom.js" */

import { lineageNames } from "../api/keys.js";
import { ALL_TENANTS, NO_TENANT } from "../api/tenants.js";
import { segmentText } from "../client/ids.js";
import { h } from "../lib/dom.js";
import { muted, text } from "./widgets.js";

/** @param {string} tenant */
export function tenantName(tenant) {
  if (tenant === ALL_TENANTS) return muted("All tenants");
  return tenant === NO_TENANT ? muted("No tenant") : text(segmentText(tenant));
}

/** A task's name, after those of the tasks above it. @param {string} id */
export const taskIdName = (id) => lineageNames(id).join(" › ");

/** @param {Owner} owner */
export function ownerLine({ store, tenant, task }) {
  /** @param {string} kind @param {Content} name */
  const part = (kind, name) => h("div", {}, h("dt", {}, kind), h("dd", {}, name));
  return h(
    "dl",
    { class: "owner" },
    part("Store", store ?? muted("All stores")),
    part("Tenant", tenantName(tenant)),
    part("Task", task ? text(taskIdName(task)) : muted("No task")),
  );
}
