// How a task looks, wherever it is shown.

/** @import { Trouble } from "../../api/tasks.js" */
/** @import { Task } from "../../api/types.js" */
/** @import { Tone } from "../../ui/widgets.js" */

import { lineageNames } from "../../api/keys.js";
import { isOpen, lastProgress, troubleOf } from "../../api/tasks.js";
import { tenantOf } from "../../api/tenants.js";
import { h } from "../../lib/dom.js";
import { percent } from "../../lib/format.js";
import { taskIdName, tenantName } from "../../ui/owners.js";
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

/** @type {Task["status"][]} */
export const MOST_URGENT_FIRST = ["failed", "running", "created", "canceled", "succeeded"];

/** @type {Record<Trouble, { label: string, tone: Tone }>} */
export const TROUBLES = {
  stale: { label: "Stale", tone: "amber" },
  hung: { label: "Seems hung", tone: "amber" },
  unattended: { label: "No worker", tone: "amber" },
  overdue: { label: "Overdue", tone: "red" },
};

/** A sub-task's `spelling` is its whole id, and any other task's is plain text. @param {Task} task */
export const taskName = (task) => (task.parent ? taskIdName(task.spelling) : task.spelling);

/** Without the names of the tasks above it. @param {Task} task */
export const ownName = (task) => (task.parent && lineageNames(task.spelling).at(-1)) || task.spelling;

/** @param {{ label: string, tone: Tone }} look */
export const statusBadge = ({ label, tone }) => h("span", { class: `badge dot tone-${tone}` }, label);

/** @param {Task} task */
export function statusBadges(task) {
  const trouble = troubleOf(task);
  return h(
    "span",
    { class: "badges" },
    statusBadge(task.final ? { label: "Failed for good", tone: "red" } : STATUSES[task.status]),
    trouble && badge(TROUBLES[trouble].tone, TROUBLES[trouble].label),
  );
}

/** @param {Task} task */
export function progressBar(task) {
  const { fraction, message } = task.progress ?? {};
  if (task.status === "succeeded" || (fraction == null && !message)) return null;
  return h(
    "div",
    { class: `progress tone-${troubleOf(task) ? "amber" : STATUSES[task.status].tone}` },
    fraction != null && [
      h("progress", { value: fraction, "aria-label": `Progress of ${taskName(task)}` }),
      h("span", { class: "number" }, percent(fraction)),
    ],
    message && h("p", { class: "muted text" }, message),
  );
}

/** @param {Task} task */
export function cleanupTime(task) {
  const { status, deadline, finishedAt } = task.cleanup;
  if (status === "done") return muted("Done ", moment(finishedAt));
  if (status === "running") return ["Began ", moment(deadline)];
  return moment(deadline) ?? muted(task.parent ? "With its parent" : isOpen(task) ? "After it ends" : "Never");
}

/** @param {Task} task */
function lastEvent(task) {
  if (task.completedAt) return [muted("Ended "), moment(task.completedAt)];
  if (troubleOf(task) === "hung") return [muted("Progress "), moment(lastProgress(task))];
  return [muted("Active "), moment(task.lastActivity)];
}

/** The worker of a task that has been reopened is no longer on it. @param {Task} task */
export const workerOf = (task) => (troubleOf(task) === "unattended" ? null : task.worker);

/** @param {Task[]} tasks @param {{ withTenants?: boolean, nameOf?: (task: Task) => string }} options */
export function taskTable(tasks, { withTenants = false, nameOf = taskName }) {
  const name = (/** @type {Task} */ task) => [
    h("a", { class: "strong", href: taskAddress(tenantOf(task), task.taskId) }, text(nameOf(task))),
    withTenants && h("p", { class: "narrow-only muted" }, tenantName(tenantOf(task))),
  ];
  const detail = (/** @type {Task} */ task) =>
    task.failure
      ? h("p", { class: `reason text tone-${STATUSES[task.status].tone}` }, task.failure)
      : progressBar(task);
  return table(
    tasks,
    [
      ["Task", name, "task"],
      withTenants && ["Tenant", (task) => tenantName(tenantOf(task)), "secondary"],
      ["Status", statusBadges],
      ["Progress or failure", detail, "outcome"],
      ["Worker", (task) => muted(text(workerOf(task) ?? "")), "optional"],
      ["Last event", lastEvent, "secondary brief"],
      ["Cleanup", cleanupTime, "optional brief"],
    ],
    (task) => task.id,
  );
}

/** @param {(cursor: string | null) => string} address @param {string | null | undefined} cursor @param {string | null} next */
export const pageLinks = (address, cursor, next) =>
  h(
    "div",
    { class: "row" },
    cursor && h("a", { class: "button", href: address(null) }, "First page"),
    next && h("a", { class: "button", href: address(next), "data-key": "next" }, "Next page"),
  );
