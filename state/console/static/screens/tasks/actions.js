// What an operator can do to a task. Each asks first, and holds only for the task as it was shown.

/** @import { Place, Schemas, TaskWithAncestors } from "../../api/types.js" */

import { deadlineOf } from "../../api/ancestors.js";
import { boundTask, can, reachesTask } from "../../api/session.js";
import { breakLock, isClosed, isOpen } from "../../api/tasks.js";
import { h } from "../../lib/dom.js";
import { reload } from "../../lib/router.js";
import { ask } from "../../ui/dialog.js";
import { dateAndDistance } from "../../ui/durations.js";
import { notice, toast } from "../../ui/states.js";
import { button, text } from "../../ui/widgets.js";
import { askForDeadline } from "./deadline.js";
import { askToCancel, askToComplete } from "./ending.js";
import { taskLink, taskName } from "./parts.js";
import { askToRemove } from "./removal.js";
import { askToReport } from "./reports.js";

/** @param {TaskWithAncestors} task */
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

/** @param {TaskWithAncestors} task */
function askToReopen(task) {
  askToReport(task, {
    title: `Reopen ${taskName(task)}?`,
    effects(seen) {
      const { time, ancestor } = deadlineOf(seen, Infinity);
      const stays = ancestor
        ? "Only its own cleanup is called off."
        : "Its cleanup is called off, and its entries stay.";
      const effect = isClosed(seen) ? "It starts afresh, with only the entries that were kept." : stays;
      return [
        h("p", {}, `${effect} This starts no worker.`),
        ancestor &&
          notice(
            "amber",
            ["The deadline of ", taskLink(ancestor), " still applies: ", dateAndDistance(time), ". "],
            "Then this task is canceled and its entries are deleted, unless you reopen that one too.",
          ),
      ];
    },
    action: "Reopen the task",
    body: () => ({ status: "running", reopen: true }),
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
