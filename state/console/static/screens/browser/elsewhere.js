// What shows while no key is chosen: the way to the tenants' and tasks' keys, which this tree does not hold.

/** @import { Place } from "../../api/types.js" */

import { listTenants } from "../../api/account.js";
import { boundTask, can, picksTenant } from "../../api/session.js";
import { listTasks } from "../../api/tasks.js";
import { NO_TENANT } from "../../api/tenants.js";
import { segmentText } from "../../client/ids.js";
import { h } from "../../lib/dom.js";
import { empty, loaded } from "../../ui/states.js";
import { muted, text } from "../../ui/widgets.js";
import { browserAddress } from "../addresses.js";
import { taskName } from "../tasks/parts.js";

const SHOWN = 24;

/** @param {Place} place @param {AbortSignal} signal */
export function elsewherePane(place, signal) {
  const hint = empty("store", "Choose a key", "Its value or file shows here.");
  hint.classList.add("secondary");
  if (place.task || boundTask()) return hint;
  const others = loaded("the tenants and tasks", signal, async () => {
    const [tenants, tasks] = await Promise.all([
      place.tenant === NO_TENANT && picksTenant() ? listTenants(SHOWN + 1, signal) : [],
      can("tasks:read") ? listTasks(place.tenant, {}, SHOWN + 1, signal) : { items: [] },
    ]);
    const tenantLinks = tenants.map((tenant) => choice(segmentText(tenant), { ...place, tenant }));
    const taskLinks = tasks.items.map((task) => choice(taskName(task), { ...place, task: task.taskId }));
    return [
      choices("Each tenant has keys of its own", tenantLinks),
      choices("Each task has keys of its own", taskLinks),
    ];
  });
  return [hint, others];
}

/** @param {string} label @param {Place} place */
const choice = (label, place) => h("a", { class: "tag", href: browserAddress(place) }, text(label));

/** @param {string} title @param {HTMLElement[]} links */
const choices = (title, links) =>
  links.length > 0 &&
  h(
    "div",
    { class: "choices padded" },
    h("h3", {}, title),
    h(
      "div",
      { class: "row" },
      links.slice(0, SHOWN),
      links.length > SHOWN && muted("Type any other in the field above."),
    ),
  );
