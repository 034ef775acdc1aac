/** @import { Screen } from "../../main.js" */

import { ping } from "../../api/account.js";
import { can, picksTenant } from "../../api/session.js";
import { ALL_TENANTS } from "../../api/tenants.js";
import { now } from "../../lib/clock.js";
import { h } from "../../lib/dom.js";
import { reload } from "../../lib/router.js";
import { dateAndDistance } from "../../ui/durations.js";
import { filters } from "../../ui/fields.js";
import { notAllowed, outageNotice } from "../../ui/states.js";
import { pickTenant, tenantField } from "../../ui/tenants.js";
import { button, heading } from "../../ui/widgets.js";
import { storageSummary } from "./storage.js";
import { taskSummary } from "./tasks.js";

/** @type {Screen} */
export function overviewScreen({ tenant }, signal) {
  const picker = picksTenant() && filters("", {}, tenantField(tenant, ALL_TENANTS, signal));
  const summaries = tenant
    ? [
        outageNotice(signal, () => ping(tenant, signal)),
        can("tasks:read") && taskSummary(tenant, signal),
        can("state:read") && storageSummary(tenant, signal),
        !can("tasks:read") && !can("state:read") && notAllowed("state:read", "entries or tasks"),
      ]
    : pickTenant();
  const counted = h("span", {}, "Counted at ", dateAndDistance(now()));
  const note = tenant && h("span", { class: "row" }, counted, button("Refresh", "refresh", reload, "quiet"));
  return { title: "Overview", content: h("div", { class: "stack" }, heading("Overview", note, picker), summaries) };
}
