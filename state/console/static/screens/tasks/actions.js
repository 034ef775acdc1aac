// What an operator can do to a task. Each asks first, and holds only for the task as it was shown.

/** @import { Place, Schemas, Task } from "../../api/types.js" */

import { boundTask, can, reachesTask } from "../../api/session.js";
import { breakLock, getTask, hasWorker, isClosed, isOpen, removeTask, taskChanged } from "../../api/tasks.js";
import { tenantOf } from "../../api/tenants.js";
import { fill, h } from "../../lib/dom.js";
import { bytes, counted, entryCount, parseDuration } from "../../lib/format.js";
import { go, reload } from "../../lib/router.js";
import { ask } from "../../ui/dialog.js";
import { durationField } from "../../ui/durations.js";
import { checkbox, field, input, select } from "../../ui/fields.js";
import { notice, toast } from "../../ui/states.js";
import { button, text } from "../../ui/widgets.js";
import { taskAddress, taskListAddress } from "../addresses.js";
import { askForDeadline } from "./deadline.js";
import { taskName } from "./parts.js";
import { ownerOf, report, WHAT_GOES, withDelay } from "./reports.js";

const REASON_LENGTH = 1000;

/** @param {Task} task */
export function taskActions(task) {
  if (!can("tasks:write") || !reachesTask(task.taskId)) return [];
  // A failed sub-task has to be canceled before it can be removed, and before its parent stops waiting for it.
  const mayCancel = isOpen(task) || (!!task.parent && task.status === "failed" && !task.final);
  return [
    isOpen(task) && button("Complete", "check", () => askToComplete(task)),
    mayCancel && button("Cancel", "stop", () => askToCancel(task), "danger"),
    !isOpen(task) && button("Reopen", "refresh", () => askToReopen(task)),
    !isOpen(task) && !isClosed(task) && button("Change deadline", "clock", () => askForDeadline(task)),
    can("state:delete") && !boundTask() && button("Remove", "trash", () => askToRemove(task), "danger"),
  ];
}

/** @param {Task} task */
function askToComplete(task) {
  ask({
    title: `Complete ${taskName(task)}?`,
    owner: ownerOf(task),
    content: [
      hasWorker(task) &&
        notice("amber", "A worker is still on it, and completing does not stop it. To stop it, cancel the task."),
      field(
        "As",
        select("status", "succeeded", [
          ["succeeded", "Succeeded"],
          ["failed", "Failed"],
        ]),
      ),
      delayField(),
    ],
    action: "Complete the task",
    run: ({ status, delay }, closed) =>
      report(task, ending(task, status === "failed" ? status : "succeeded", delay), closed),
  });
}

/** @param {Task} task */
function askToCancel(task) {
  const hasSubtasks = Object.values(task.subtasks).some(Boolean);
  ask({
    title: `Cancel ${taskName(task)}?`,
    owner: ownerOf(task),
    content: [
      h(
        "p",
        {},
        "Its worker's next write is refused, and no new attempt can begin until the task is reopened.",
        hasSubtasks && " All its sub-tasks that have not finished are canceled too.",
      ),
      field("Reason", input("failure", "", { placeholder: "Optional", maxlength: REASON_LENGTH })),
      delayField(),
    ],
    action: "Cancel the task",
    dangerous: true,
    run: ({ failure, delay }, closed) =>
      report(task, { ...ending(task, "canceled", delay), failure: failure || null }, closed),
  });
}

/** @param {Task} task */
function askToReopen(task) {
  const effect = isClosed(task)
    ? "It starts afresh, with only the entries that were kept."
    : "Its cleanup is called off, and its entries stay.";
  ask({
    title: `Reopen ${taskName(task)}?`,
    owner: ownerOf(task),
    content: h("p", {}, `${effect} This starts no worker.`),
    action: "Reopen the task",
    run: (_, closed) => report(task, { status: "running", reopen: true }, closed),
  });
}

/** A removal takes no condition, so this looks again just before it. @param {Task} task */
async function askToRemove(task) {
  const tenant = tenantOf(task);
  const [amount, consent] = [h("strong"), h("div")];
  let shown = await removeTask(task, true);
  const showAmount = () => {
    const subtasks = shown.tasks > 1 ? `${counted(shown.tasks - 1, "sub-task")} and ` : "";
    fill(amount, `${subtasks}${entryCount(shown.entries)}, ${bytes(shown.bytes)}`);
  };
  showAmount();
  ask({
    title: `Remove ${taskName(task)}?`,
    owner: ownerOf(task),
    content: [
      h("p", {}, "This deletes the task and its ", amount, ", kept ones included. It cannot be undone."),
      consent,
    ],
    action: "Remove the task",
    dangerous: true,
    async run({ more }, closed) {
      const [latest, now] = await Promise.all([getTask(tenant, task.taskId, closed), removeTask(task, true, closed)]);
      if (latest.version !== task.version) throw taskChanged();
      if (!more && (now.entries > shown.entries || now.tasks > shown.tasks)) {
        shown = now;
        showAmount();
        fill(consent, checkbox("more", "Also remove whatever is written from now on", { required: true }));
        throw new Error("Nothing was done, because more has been written since the count. The new count is above.");
      }
      toast(`Removed the task and ${entryCount((await removeTask(task, false, closed)).entries)}.`);
      go(task.parent ? taskAddress(tenant, task.parent) : taskListAddress(tenant));
    },
  });
}

/** @param {Place} place @param {Schemas["Lock"]} lock */
export function askToBreak(place, lock) {
  ask({
    title: `Break the lock ${lock.name}?`,
    owner: place,
    content: h(
      "p",
      {},
      text(lock.worker ?? "Its holder"),
      " loses it: its guarded writes are refused from then on, and another worker may take it.",
    ),
    action: "Break the lock",
    dangerous: true,
    async run(_, closed) {
      toast((await breakLock(place, lock, closed)) ? "The lock is broken." : "That holder had already let go.");
      reload();
    },
  });
}

const delayField = () =>
  durationField("Clean up after", "delay", { placeholder: "As already set, or 0, 1h, 7d, never" }, WHAT_GOES);

/** @param {Task} task @param {Task["status"]} status @param {string} delay As typed. */
const ending = (task, status, delay) => ({
  status,
  ...(delay.trim() && withDelay(task, status, parseDuration(delay))),
});
