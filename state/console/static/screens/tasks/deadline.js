// Moves the deadline at which a completed task's state goes.

/** @import { TaskWithAncestors } from "../../api/types.js" */
/** @import { Typed } from "./reports.js" */

import { deadlineOf, ownDeadline } from "../../api/ancestors.js";
import { now } from "../../lib/clock.js";
import { h } from "../../lib/dom.js";
import { MOST_SECONDS, NEVER, parseDuration } from "../../lib/format.js";
import { endOf, orProblem } from "../../ui/durations.js";
import { checkbox, field, input, select } from "../../ui/fields.js";
import { notice } from "../../ui/states.js";
import { facts, muted } from "../../ui/widgets.js";
import { taskLink, taskName } from "./parts.js";
import { askToReport, deadlineText, whatGoes, withDelay } from "./reports.js";

/** @param {TaskWithAncestors} task */
export function askForDeadline(task) {
  const [completed, own] = [Date.parse(task.completedAt ?? ""), ownDeadline(task)];
  /** @type {[string, string][]} */
  const ways = [["fromNow", "Clean up in"]];
  if (own !== Infinity) ways.unshift(["putOff", "Put off by"]);

  /** In seconds from the task's completion, as the API counts. @param {Typed} typed @param {number} time */
  function delay({ way, length }, time) {
    const seconds = parseDuration(length);
    if (seconds === NEVER) return NEVER;
    const total = Math.max(0, Math.floor(((way === "putOff" ? own : time) - completed) / 1000)) + seconds;
    if (total > MOST_SECONDS) throw new Error("That is over 68 years after the task ended. Write never instead.");
    return total;
  }

  /** @param {TaskWithAncestors} seen @param {Typed} typed @param {number} time */
  function effects(seen, typed, time) {
    const old = deadlineOf(seen);
    let next = old;
    const describe = () => {
      next = deadlineOf(seen, endOf(completed, delay(typed, time)));
      return deadlineText(next, seen);
    };
    const dates = facts([
      ["Old deadline", deadlineText(old, seen)],
      ["New deadline", h("output", {}, typed.length.trim() ? orProblem(describe) : muted("—"))],
    ]);
    return [
      dates,
      next.ancestor &&
        notice(
          "amber",
          "The deadline of ",
          taskLink(next.ancestor),
          " comes first. To keep this task's entries, move that one.",
        ),
      next.time < old.time && notice("amber", checkbox("sooner", "Delete its entries sooner", { required: true })),
      h(
        "p",
        { class: "muted small" },
        `${whatGoes(seen)} A later run that ends as ${task.status} gets the same delay.`,
      ),
    ];
  }

  const length = input("length", "", { required: true, placeholder: "1h, 7d, 2w or never", autofocus: true });
  askToReport(task, {
    title: `Change the deadline of ${taskName(task)}`,
    fields: h("div", { class: "pair" }, field("Change", select("way", null, ways)), field("Duration", length)),
    effects,
    action: "Change the deadline",
    body: (typed) => ({ status: task.status, ...withDelay(task, task.status, delay(typed, now())) }),
  });
}
