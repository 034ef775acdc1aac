// Completing and canceling a task. Both show when its state will go, and what goes.

/** @import { Task, TaskWithAncestors } from "../../api/types.js" */

import { deadlineOf } from "../../api/ancestors.js";
import { hasSubtasks, hasWorker, isClosed, isWaiting } from "../../api/tasks.js";
import { h } from "../../lib/dom.js";
import { NEVER, parseDuration } from "../../lib/format.js";
import { endOf, orProblem } from "../../ui/durations.js";
import { field, input, select } from "../../ui/fields.js";
import { notice } from "../../ui/states.js";
import { facts } from "../../ui/widgets.js";
import { taskName } from "./parts.js";
import { askToReport, deadlineText, delaysOf, whatGoes, withDelay } from "./reports.js";

const REASON_LENGTH = 1000;

/** @param {TaskWithAncestors} task */
export function askToComplete(task) {
  const statuses = select("status", "succeeded", [
    ["succeeded", "Succeeded"],
    ["failed", "Failed"],
  ]);
  askToReport(task, {
    title: `Complete ${taskName(task)}?`,
    fields: [field("As", statuses), delayField()],
    effects: (seen, { status, delay }, time) => [
      hasWorker(seen) &&
        notice(
          "amber",
          status === "failed"
            ? "A worker is still on it. A failure ends its attempt, so its next write is refused."
            : "A worker is still on it, and a success does not stop it before the deadline. Canceling does.",
        ),
      isWaiting(seen) && notice("amber", "Some of its sub-tasks have not finished. They go on until the deadline."),
      cleanup(seen, status, delay, time),
    ],
    action: "Complete the task",
    body: ({ status, delay }) => ending(task, status === "failed" ? status : "succeeded", delay),
  });
}

/** @param {TaskWithAncestors} task */
export function askToCancel(task) {
  const reason = input("failure", "", { placeholder: "Optional", maxlength: REASON_LENGTH });
  askToReport(task, {
    title: `Cancel ${taskName(task)}?`,
    fields: [field("Reason", reason), delayField()],
    effects: (seen, { delay }, time) => [
      h(
        "p",
        {},
        "Its worker's next write is refused, and no new attempt can begin until the task is reopened.",
        hasSubtasks(seen)
          ? " Its unfinished sub-tasks are canceled too, and their own delays begin."
          : " A sub-task that it makes meanwhile is canceled too.",
      ),
      !isClosed(seen) && cleanup(seen, "canceled", delay, time),
    ],
    action: "Cancel the task",
    dangerous: true,
    body: ({ failure, delay }) => ({ ...ending(task, "canceled", delay), failure: failure || null }),
  });
}

const delayField = () =>
  field("Clean up after", input("delay", "", { placeholder: "As already set, or 0, 1h, 7d, never" }));

/** @param {Task} task @param {Task["status"]} status @param {string} delay As typed. */
const ending = (task, status, delay) => ({
  status,
  ...(delay.trim() && withDelay(task, status, parseDuration(delay))),
});

/** @param {TaskWithAncestors} task @param {string} status @param {string} delay As typed. @param {number} time */
function cleanup(task, status, delay, time) {
  const describe = () => {
    // The server's default is not for sub-tasks, and the API does not tell it.
    const seconds = delay.trim() ? parseDuration(delay) : (delaysOf(task)[status] ?? (task.parent ? NEVER : null));
    const deadline = seconds === null ? null : deadlineOf(task, endOf(time, seconds));
    const date = deadline ? deadlineText(deadline, task) : "After the server's default delay. Type one to be sure.";
    const goes =
      deadline && deadline.time <= time
        ? notice("amber", whatGoes(task, "At once,"))
        : (deadline?.time !== Infinity || !!task.parent) && h("p", { class: "muted small" }, whatGoes(task));
    return [facts([["Deadline", date, { class: "whole" }]]), goes];
  };
  return h("div", { class: "stack" }, orProblem(describe));
}
