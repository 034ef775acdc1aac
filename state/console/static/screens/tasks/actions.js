// What an operator can do to a task. Each asks first.

/** @import { Place, Schemas, Task } from "../../api/types.js" */

import { boundTask, can } from "../../api/session.js";
import { breakLock, isClosed, isOpen, removeTask, reportTask } from "../../api/tasks.js";
import { now } from "../../lib/clock.js";
import { h } from "../../lib/dom.js";
import { bytes, entryCount, parseDuration } from "../../lib/format.js";
import { go, link, reload } from "../../lib/router.js";
import { ask } from "../../ui/dialog.js";
import { field, input, select } from "../../ui/fields.js";
import { notice, toast } from "../../ui/states.js";
import { button, moment, text } from "../../ui/widgets.js";
import { taskName } from "./parts.js";

const WHAT_GOES = "At that deadline its entries are deleted, in every store, but for those marked as kept.";

/** @param {Task} task */
export function taskActions(task) {
  if (!can("tasks:write")) return [];
  return [
    isOpen(task) && button("Complete", "check", () => askToComplete(task)),
    isOpen(task) && button("Cancel", "stop", () => askToCancel(task), "danger"),
    !isOpen(task) && button("Reopen", "refresh", () => askToReopen(task)),
    !isOpen(task) && !isClosed(task) && button("Change deadline", "clock", () => askForDeadline(task)),
    can("state:delete") && !boundTask() && button("Remove", "trash", () => askToRemove(task), "danger"),
  ];
}

/** @param {Task} task */
function askToComplete(task) {
  const isWorking = task.leaseExpiresAt !== null && !task.stale;
  ask({
    title: `Complete ${taskName(task)}?`,
    content: [
      isWorking &&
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
    run: ({ status, delay }) =>
      report(task, { status: status === "failed" ? "failed" : "succeeded", ...delayOf(delay) }),
  });
}

/** @param {Task} task */
function askToCancel(task) {
  ask({
    title: `Cancel ${taskName(task)}?`,
    content: [
      h("p", {}, "Its worker's next write is refused, and no new attempt can begin until the task is reopened."),
      field("Reason", input("failure", "", { placeholder: "Optional" })),
      delayField(),
    ],
    action: "Cancel the task",
    dangerous: true,
    run: ({ failure, delay }) => report(task, { status: "canceled", failure: failure || null, ...delayOf(delay) }),
  });
}

/** @param {Task} task */
function askToReopen(task) {
  const effect = isClosed(task)
    ? "It starts afresh, with only the entries that were kept."
    : "Its cleanup is called off, and its entries stay.";
  ask({
    title: `Reopen ${taskName(task)}?`,
    content: h("p", {}, `${effect} This starts no worker.`),
    action: "Reopen the task",
    run: () => report(task, { status: "running", reopen: true }),
  });
}

/** @param {Task} task */
function askForDeadline(task) {
  ask({
    title: `Change the deadline of ${taskName(task)}`,
    content: [
      h("p", {}, "Its cleanup is now due ", moment(task.cleanup.deadline) ?? "never", "."),
      field(
        "Clean up in",
        input("delay", "", { required: true, placeholder: "0, 1h, 7d or never" }),
        `From now. ${WHAT_GOES} If a later run also ends as ${task.status}, it gets the same delay.`,
      ),
    ],
    action: "Change the deadline",
    run({ delay }) {
      // The API counts from the task's completion.
      const elapsed = Math.max(0, Math.floor((now() - Date.parse(task.completedAt ?? "")) / 1000));
      const seconds = parseDuration(delay);
      const delays = { ...delaysByStatus(task), [task.status]: seconds > 0 ? elapsed + seconds : seconds };
      return report(task, { status: task.status, cleanupStateAfterSeconds: delays });
    },
  });
}

/** @param {Task} task */
async function askToRemove(task) {
  const doomed = await removeTask(task, true);
  ask({
    title: `Remove ${taskName(task)}?`,
    content: h(
      "p",
      {},
      "This deletes the task and its ",
      h("strong", {}, `${entryCount(doomed.entries)}, ${bytes(doomed.bytes)}`),
      ", kept ones included. It cannot be undone.",
    ),
    action: "Remove the task",
    dangerous: true,
    async run(_, closed) {
      toast(`Removed the task and ${entryCount((await removeTask(task, false, closed)).entries)}.`);
      go(link("tasks"));
    },
  });
}

/** @param {Place} place @param {Schemas["Lock"]} lock */
export function askToBreak(place, lock) {
  ask({
    title: `Break the lock ${lock.name}?`,
    content: h(
      "p",
      {},
      text(lock.worker ?? "Its holder"),
      " loses it: its guarded writes are refused from then on, and another worker may take it.",
    ),
    action: "Break the lock",
    dangerous: true,
    async run() {
      toast((await breakLock(place, lock)) ? "The lock is broken." : "That holder had already let go.");
      reload();
    },
  });
}

/** The task's own setting, so that changing the delay of one status leaves the others. @param {Task} task */
function delaysByStatus({ cleanupStateAfterSeconds: own }) {
  return typeof own === "number" ? { succeeded: own, failed: own, canceled: own } : own;
}

const delayField = () =>
  field("Clean up after", input("delay", "", { placeholder: "As already set, or 0, 1h, 7d, never" }), WHAT_GOES);

/** @param {string} typed */
const delayOf = (typed) => (typed.trim() ? { cleanupStateAfterSeconds: parseDuration(typed) } : {});

/** @param {Task} task @param {Schemas["TaskBody"]} body */
async function report(task, body) {
  await reportTask(task, body);
  toast(body.status === task.status ? "The deadline is changed." : `The task is now ${body.status}.`);
  reload();
}
