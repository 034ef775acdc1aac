/** @import { Task } from "../../api/types.js" */
/** @import { Screen } from "../../main.js" */

import { boundTask, can, mustPickTenant } from "../../api/session.js";
import { getTask, isOpen } from "../../api/tasks.js";
import { hasCode } from "../../client/errors.js";
import { segmentText } from "../../client/ids.js";
import { h } from "../../lib/dom.js";
import { counted, entryCount } from "../../lib/format.js";
import { link } from "../../lib/router.js";
import { filters } from "../../ui/fields.js";
import { empty, live, messageOf, notAllowed, notice } from "../../ui/states.js";
import { pickTenant, tenantField } from "../../ui/tenants.js";
import { anchor, backLink, card, facts, heading, moment, text } from "../../ui/widgets.js";
import { browserAddress } from "../addresses.js";
import { taskActions } from "./actions.js";
import { taskContents } from "./contents.js";
import { cleanupTime, progressBar, statusBadges, taskName, tenantName } from "./parts.js";

/** @type {Screen} */
export function taskScreen({ tenant, id: given }, signal) {
  const id = given ?? "";
  const title = segmentText(id);
  if (!can("tasks:read")) return { title, content: notAllowed("tasks:read", "tasks") };
  if (mustPickTenant(tenant)) {
    return {
      title,
      content: h("div", { class: "stack" }, filters("task", { id }, tenantField(tenant, "", signal)), pickTenant()),
    };
  }

  async function render() {
    try {
      return summary(await getTask(tenant, id, signal));
    } catch (error) {
      if (!hasCode(error, "not_found")) throw error;
      const kept =
        can("state:read") && anchor(browserAddress({ store: "", tenant, task: id }), "Look for entries that it left");
      const advice = [text(messageOf(error)), " A task is forgotten 30 days after its cleanup."];
      return h("div", { class: "card" }, empty("search", "No such task", advice, kept));
    }
  }

  const content = [
    !boundTask() && backLink(link("tasks", { tenant }), "Tasks"),
    h(
      "div",
      { class: "stack" },
      live("the task", signal, render),
      can("state:read") && taskContents(tenant, id, signal),
    ),
  ];
  return { title, content };
}

/** @param {Task} task */
function summary(task) {
  const { cleanup } = task;
  const progress = progressBar(task);
  return [
    heading(h("span", { class: "row" }, text(taskName(task)), statusBadges(task)), null, taskActions(task)),
    h("div", { class: "stack" }, troubles(task)),
    card(
      "Status",
      null,
      facts([
        progress !== null && ["Progress", progress, { class: "whole" }],
        ["Tenant", tenantName(task.isolationKey)],
        ["Attempt", task.attempt && String(task.attempt)],
        ["Worker", task.worker && text(task.worker)],
        ["Last heartbeat", moment(task.lastHeartbeat)],
        isOpen(task)
          ? [task.stale ? "Lease ended" : "Lease ends", moment(task.leaseExpiresAt)]
          : ["Ended", moment(task.completedAt)],
        ["Last activity", moment(task.lastActivity)],
        ["Created", moment(task.created)],
        ["Cleanup", cleanupTime(task)],
        cleanup.entries > 0 && ["Removed", `${entryCount(cleanup.entries)}, ${counted(cleanup.blobs, "blob")}`],
      ]),
    ),
  ];
}

/** @param {Task} task */
const troubles = (task) => [
  task.stale &&
    notice(
      "amber",
      h("strong", {}, "Its worker has gone quiet. "),
      "The last heartbeat was ",
      moment(task.lastHeartbeat),
      ". A new attempt would resume from its entries. If none will come, cancel it.",
    ),
  task.failure &&
    notice(
      "red",
      h("strong", {}, `Why it ${task.status === "canceled" ? "was canceled" : "failed"}: `),
      text(task.failure),
    ),
  task.overdue &&
    notice(
      "red",
      h("strong", {}, "Its cleanup is overdue. "),
      "The app keeps trying. Its log says what is in the way.",
    ),
  task.lastError && notice("red", h("strong", {}, "Last error: "), text(task.lastError)),
];
