// What the dialogs that change a task share.

/** @import { Deadline } from "../../api/ancestors.js" */
/** @import { Schemas, Task, TaskWithAncestors } from "../../api/types.js" */
/** @import { Content } from "../../lib/dom.js" */

import { getWithAncestors } from "../../api/ancestors.js";
import { hasSubtasks, reportTask, taskChanged } from "../../api/tasks.js";
import { tenantOf } from "../../api/tenants.js";
import { now } from "../../lib/clock.js";
import { fill, h } from "../../lib/dom.js";
import { reload } from "../../lib/router.js";
import { ask } from "../../ui/dialog.js";
import { dateAndDistance } from "../../ui/durations.js";
import { checkbox, valuesOf } from "../../ui/fields.js";
import { toast } from "../../ui/states.js";
import { inheritedFrom } from "./parts.js";

/** @typedef {Record<string, string>} Typed */

/**
 * @typedef {object} Report
 * @property {string} title
 * @property {string} action
 * @property {boolean} [dangerous]
 * @property {Content} [fields]
 * @property {(task: TaskWithAncestors, typed: Typed, time: number) => Content} effects What it would do at that time.
 * @property {(typed: Typed) => Schemas["TaskBody"]} body
 */

/**
 * A task's version leaves out its heartbeats, its sub-tasks and its ancestors. So this reads the task again before
 * it reports, and asks again if the dialog would now say anything else.
 * @param {TaskWithAncestors} task
 * @param {Report} report
 */
export function askToReport(task, { fields, effects, body, ...question }) {
  let seen = task;
  const [controls, shown, consent] = [h("div", { class: "stack" }, fields), h("div", { class: "stack" }), h("div")];
  const show = () =>
    fill(shown, effects(seen, valuesOf(/** @type {HTMLFormElement} */ (shown.closest("form"))), now()));
  ask({
    ...question,
    owner: ownerOf(task),
    content: [controls, shown, consent],
    async run(typed, closed) {
      const report = body(typed);
      const [latest, time] = [await getWithAncestors(tenantOf(task), task.taskId, closed), now()];
      if (latest.version !== task.version) throw taskChanged();
      if (wording(effects(latest, typed, time)) !== wording(effects(seen, typed, time))) {
        seen = latest;
        show();
        throw askAgain(consent);
      }
      await reportTask(task, report, closed);
      toast(report.status === task.status ? "The deadline is changed." : `The task is now ${report.status}.`);
      reload();
    },
  });
  controls.oninput = show;
  show();
}

/** Its text, without the distances from now, which keep counting. @param {Content} content */
function wording(content) {
  const whole = h("div", {}, content);
  for (const distance of whole.querySelectorAll("time")) distance.remove();
  return whole.textContent;
}

/** Adds a new box to tick, so that no second click can answer unseen, and gives the error to show. @param {HTMLElement} consent */
export function askAgain(consent) {
  fill(consent, checkbox("seen", "I have seen what is different", { required: true }));
  return new Error("Nothing was done, because things have changed since you opened this. It now shows how they are.");
}

/** @param {Task} task */
export const ownerOf = (task) => ({ tenant: tenantOf(task), task: task.taskId });

/** @param {Deadline} deadline @param {Task} task */
export const deadlineText = ({ time, ancestor }, task) =>
  time === Infinity && task.parent ? "With its parent" : [dateAndDistance(time), inheritedFrom(ancestor)];

/** @param {Task} task @param {string} when */
export function whatGoes(task, when = "At that deadline") {
  const below = hasSubtasks(task)
    ? "So are those of all its sub-tasks, and any that has not finished is canceled."
    : "Any sub-task that it has by then ends with it.";
  return `${when} its entries are deleted, in every store and whenever written, but for those marked as kept. ${below}`;
}

/** The task's own delays, by status. @param {Task} task @returns {Record<string, number>} */
export const delaysOf = ({ cleanupStateAfterSeconds: own }) =>
  typeof own === "number" ? { succeeded: own, failed: own, canceled: own } : { ...own };

/** The field that sets one status's delay, and leaves the others'. @param {Task} task @param {string} status @param {number} seconds */
export const withDelay = (task, status, seconds) => ({
  cleanupStateAfterSeconds: { ...delaysOf(task), [status]: seconds },
});
