// How a task looks, wherever it is shown.

/** @import { Task } from "../../api/types.js" */
/** @import { Tone } from "../../ui/widgets.js" */

import { isOpen } from "../../api/tasks.js";
import { segmentText } from "../../client/ids.js";
import { h } from "../../lib/dom.js";
import { badge, moment, muted, table, text } from "../../ui/widgets.js";
import { taskAddress } from "../addresses.js";

/** @type {Record<Task["status"], { label: string, tone: Tone }>} */
export const STATUSES = {
  running: { label: "Running", tone: "blue" },
  created: { label: "Created", tone: "neutral" },
  failed: { label: "Failed", tone: "red" },
  succeeded: { label: "Succeeded", tone: "green" },
  canceled: { label: "Canceled", tone: "neutral" },
};

/** @param {Task} task */
export const taskName = (task) => task.spelling;

/** @param {string | null} tenant */
export const tenantName = (tenant) => (tenant ? text(segmentText(tenant)) : muted("No tenant"));

/** @param {Task} task */
export const statusBadges = ({ status, stale, overdue }) =>
  h(
    "span",
    { class: "badges" },
    h("span", { class: `badge dot tone-${STATUSES[status].tone}` }, STATUSES[status].label),
    stale && badge("amber", "Stale"),
    overdue && badge("red", "Overdue"),
  );

/** @param {Task} task */
export function progressBar(task) {
  const { fraction, message } = task.progress ?? {};
  if (task.status === "succeeded" || (fraction == null && !message)) return null;
  return h(
    "div",
    { class: `progress tone-${task.stale ? "amber" : STATUSES[task.status].tone}` },
    fraction != null && [
      h("progress", { value: fraction, "aria-label": `Progress of ${taskName(task)}` }),
      h("span", { class: "number" }, `${Math.floor(fraction * 100 + 1e-9)}%`),
    ],
    message && h("p", { class: "muted", title: message }, message),
  );
}

/** @param {Task} task */
export function cleanupTime(task) {
  const { status, deadline, finishedAt } = task.cleanup;
  if (status === "done") return muted("Done ", moment(finishedAt));
  if (status === "running") return ["Began ", moment(deadline)];
  return moment(deadline) ?? muted(isOpen(task) ? "After it ends" : "Never");
}

/** @param {Task[]} tasks @param {boolean} withTenants */
export const taskTable = (tasks, withTenants) =>
  table(tasks, [
    [
      "Task",
      (task) => h("a", { class: "strong", href: taskAddress(task.isolationKey, task.taskId) }, text(taskName(task))),
    ],
    withTenants && ["Tenant", (task) => tenantName(task.isolationKey), "secondary"],
    ["Status", statusBadges],
    ["Progress", progressBar],
    ["Worker", (task) => task.worker && muted(text(task.worker)), "optional"],
    ["Last activity", (task) => moment(task.lastActivity), "secondary"],
    ["Cleanup", cleanupTime, "optional"],
  ]);
