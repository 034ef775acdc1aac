// Removes a task with all below it. The server takes only what the dialog counted, unless the user waives that.

/** @import { Task } from "../../api/types.js" */

import { getTask, hasRunningSubtask, hasWorker, removeTask, taskChanged } from "../../api/tasks.js";
import { tenantOf } from "../../api/tenants.js";
import { hasCode } from "../../client/errors.js";
import { fill, h } from "../../lib/dom.js";
import { bytes, counted, entryCount } from "../../lib/format.js";
import { go } from "../../lib/router.js";
import { ask } from "../../ui/dialog.js";
import { checkbox } from "../../ui/fields.js";
import { loaded, notice, toast } from "../../ui/states.js";
import { taskAddress, taskListAddress } from "../addresses.js";
import { taskName } from "./parts.js";
import { askAgain, ownerOf } from "./reports.js";

/** @typedef {Awaited<ReturnType<typeof survey>>} Survey */

/** @param {Task} task */
export function askToRemove(task) {
  const tenant = tenantOf(task);
  const [summary, consent] = [h("div", { class: "stack" }), h("div", { class: "stack" })];
  /** @type {Survey} */
  let seen;

  const { yes, closed } = ask({
    title: `Remove ${taskName(task)}?`,
    owner: ownerOf(task),
    content: [summary, consent],
    action: "Remove the task",
    dangerous: true,
    async run({ more }) {
      const shown = seen;
      await lookAgain();
      // A busy task's version never stands still, so its user can waive that check, though not that of the warnings.
      if (!more && seen.amount.version !== shown.amount.version) throw offerWaiver();
      if (String(seen.warnings) !== String(shown.warnings)) throw more ? offerWaiver() : askAgain(consent);
      const ifVersion = more ? null : shown.amount.version;
      const removed = await removeTask(task, { ifVersion }, closed).catch(async (error) => {
        if (!hasCode(error, "precondition_failed")) throw error;
        await lookAgain();
        throw offerWaiver();
      });
      toast(`Removed the task and ${entryCount(removed.entries)}.`);
      go(task.parent ? taskAddress(tenant, task.parent) : taskListAddress(tenant));
    },
  });
  yes.disabled = true;

  async function lookAgain() {
    const latest = await survey(task, closed);
    if (latest.version !== task.version) throw taskChanged();
    seen = latest;
    fill(summary, describe(seen));
  }

  function offerWaiver() {
    const error = askAgain(consent);
    consent.append(checkbox("more", "Also remove whatever is written or begun from now on"));
    return error;
  }

  async function count() {
    seen = await survey(task, closed);
    yes.disabled = false;
    return h("div", { class: "stack" }, describe(seen));
  }
  fill(summary, loaded("what would go", closed, count));
}

/** @param {Task} task @param {AbortSignal} signal */
async function survey(task, signal) {
  const amount = await removeTask(task, { dryRun: true }, signal);
  const latest = await getTask(tenantOf(task), task.taskId, signal);
  const warnings = [
    hasWorker(latest) && "A worker is still on it.",
    (await hasRunningSubtask(latest, signal)) && "At least one of its sub-tasks is running.",
  ];
  return { version: latest.version, amount, warnings };
}

/** @param {Survey} survey */
function describe({ amount, warnings }) {
  const subtasks = amount.tasks > 1 ? `${counted(amount.tasks - 1, "sub-task")} and ` : "";
  const all = h("strong", {}, `${subtasks}${entryCount(amount.entries)}, ${bytes(amount.bytes)}`);
  return [
    ...warnings.map((warning) => warning && notice("amber", warning)),
    h("p", {}, "This deletes the task and its ", all, ", kept ones included. It cannot be undone."),
  ];
}
