// A task's sub-tasks: their counts, which the task itself holds, and a page of those with one status.

/** @import { Page, Task } from "../../api/types.js" */
/** @import { Values } from "../../lib/router.js" */

import { reachesTask } from "../../api/session.js";
import { listSubtasks } from "../../api/tasks.js";
import { h } from "../../lib/dom.js";
import { count, counted } from "../../lib/format.js";
import { link } from "../../lib/router.js";
import { empty, live } from "../../ui/states.js";
import { card } from "../../ui/widgets.js";
import { MOST_URGENT_FIRST, ownName, pageLinks, STATUSES, taskTable } from "./parts.js";

const PAGE_TASKS = 25;
/** Finding a few sub-tasks by status can take a scan of them all. So while their count stays, a page is kept this long. */
const KEPT_MS = 30_000;

/** @typedef {Task["status"]} Status */

/** @param {() => Promise<Task | null>} latest @param {Values} values @param {AbortSignal} signal */
export function subtaskList(latest, values, signal) {
  /** @type {{ key: string, until: number, page: Page<Task> } | undefined} */
  let kept;

  /** @param {Task} task @param {Status} status */
  async function pageOf(task, status) {
    const { cursor } = values;
    const total = task.subtasks[status];
    const key = JSON.stringify([task.version, status, total, task.subtasks.final, cursor]);
    if (kept?.key === key && performance.now() < kept.until) return kept.page;
    if (total === 0) return { items: [], cursor: null };
    const found = await listSubtasks(task, { status, cursor }, Math.min(PAGE_TASKS, total), signal);
    const page = found.items.length < total ? found : { ...found, cursor: null };
    kept = { key, page, until: status === "running" ? 0 : performance.now() + KEPT_MS };
    return page;
  }

  async function render() {
    const task = await latest();
    const present = MOST_URGENT_FIRST.filter((status) => task?.subtasks[status]);
    if (!task || present.length === 0) return null;
    const chosen = MOST_URGENT_FIRST.find((status) => status === values.subtasks) ?? present[0];
    const total = present.reduce((sum, status) => sum + task.subtasks[status], 0);
    /** @param {Status} status @param {string | null} [cursor] */
    const address = (status, cursor) => link("task", { ...values, subtasks: status, cursor });
    const shares = present
      .toReversed()
      .map((status) => h("div", { class: `tone-${STATUSES[status].tone}`, style: `flex: ${task.subtasks[status]}` }));
    const tabs = MOST_URGENT_FIRST.map((status) =>
      h(
        "a",
        {
          href: address(status),
          "aria-current": status === chosen && "true",
          class: `dot tone-${STATUSES[status].tone}`,
        },
        `${STATUSES[status].label} `,
        h("strong", {}, count(task.subtasks[status])),
      ),
    );
    const page = reachesTask(task.taskId) && (await pageOf(task, chosen));
    return card(
      "Sub-tasks",
      [`${count(task.subtasks.succeeded)} of ${count(total)} succeeded`, h("div", { class: "shares" }, shares)],
      h("div", { class: "tabs" }, tabs),
      page ? rows(page) : empty("lock", "This token cannot list them", "It is bound to a task below this one."),
      page &&
        !!(values.cursor || page.cursor) &&
        h(
          "footer",
          {},
          `${count(page.items.length)} of ${counted(task.subtasks[chosen], "sub-task")}, by name`,
          pageLinks((cursor) => address(chosen, cursor), values.cursor, page.cursor),
        ),
    );
  }

  const element = live("the sub-tasks", signal, render);
  return {
    element,
    /** @param {Values} next */
    show(next) {
      values = next;
      element.refresh();
    },
  };
}

/** @param {Page<Task>} page */
const rows = ({ items, cursor }) =>
  items.length > 0
    ? taskTable(items, { nameOf: ownName })
    : h("p", { class: "state muted" }, cursor ? "None so far. Go to the next page." : "None has this status here.");
