// Moves the deadline at which a completed task's state goes.

/** @import { Task } from "../../api/types.js" */

import { now } from "../../lib/clock.js";
import { fill, h } from "../../lib/dom.js";
import { MOST_SECONDS, NEVER, parseDuration } from "../../lib/format.js";
import { ask } from "../../ui/dialog.js";
import { dateAndDistance, endOf, orProblem } from "../../ui/durations.js";
import { checkbox, field, input, select } from "../../ui/fields.js";
import { notice } from "../../ui/states.js";
import { facts, muted } from "../../ui/widgets.js";
import { taskName } from "./parts.js";
import { ownerOf, report, WHAT_GOES, withDelay } from "./reports.js";

/** @param {Task} task */
export function askForDeadline(task) {
  const completed = Date.parse(task.completedAt ?? "");
  const old = task.cleanup.deadline ? Date.parse(task.cleanup.deadline) : Infinity;
  /** @type {[string, string][]} */
  const ways = [["fromNow", "Clean up in"]];
  if (old !== Infinity) ways.unshift(["putOff", "Put off by"]);
  const way = select("way", null, ways);
  const length = input("length", "", { required: true, placeholder: "1h, 7d, 2w or never", autofocus: true });
  const [next, warning] = [h("output"), h("div", { class: "stack" })];

  /** In seconds from the task's completion, as the API counts. */
  function delay() {
    const seconds = parseDuration(length.value);
    if (seconds === NEVER) return NEVER;
    const total = Math.max(0, Math.floor(((way.value === "putOff" ? old : now()) - completed) / 1000)) + seconds;
    if (total > MOST_SECONDS) throw new Error("That is over 68 years after the task ended. Write never instead.");
    return total;
  }

  function showResult() {
    fill(warning);
    const describe = () => {
      const deadline = endOf(completed, delay());
      if (deadline < old)
        fill(warning, notice("amber", checkbox("sooner", "Delete its entries sooner", { required: true })));
      return dateAndDistance(deadline);
    };
    fill(next, length.value.trim() ? orProblem(describe) : muted("—"));
  }
  way.oninput = length.oninput = showResult;
  showResult();

  const limit = task.parent ? " They go with its parent's at the latest." : "";
  ask({
    title: `Change the deadline of ${taskName(task)}`,
    owner: ownerOf(task),
    content: [
      h("div", { class: "pair" }, field("Change", way), field("Duration", length)),
      facts([
        ["Old deadline", old === Infinity && task.parent ? "With its parent" : dateAndDistance(old)],
        ["New deadline", next],
      ]),
      warning,
      h(
        "p",
        { class: "muted small" },
        `${WHAT_GOES}${limit} A later run that ends as ${task.status} gets the same delay.`,
      ),
    ],
    action: "Change the deadline",
    run: (_, closed) => report(task, { status: task.status, ...withDelay(task, task.status, delay()) }, closed),
  });
}
