// A task's sub-tasks: their counts, which the task itself holds, and a page of those with one status or name.

/** @import { Page, Task, TaskWithAncestors } from "../../api/types.js" */
/** @import { Values } from "../../lib/router.js" */

import { reachesTask } from "../../api/session.js";
import { listSubtasks, nameHas, searchTasks } from "../../api/tasks.js";
import { h } from "../../lib/dom.js";
import { count, counted } from "../../lib/format.js";
import { link } from "../../lib/router.js";
import { field, filters, input } from "../../ui/fields.js";
import { empty, live } from "../../ui/states.js";
import { card } from "../../ui/widgets.js";
import { MOST_URGENT_FIRST, ownName, pageLinks, STATUSES, taskTable } from "./parts.js";

const PAGE_TASKS = 25;
/** Finding a few sub-tasks by status or name can take a scan of them all. So while their count stays, a page is kept this long. */
const KEPT_MS = 30_000;

/** @typedef {Task["status"]} Status */

/** @param {() => Promise<TaskWithAncestors | null>} latest @param {Values} values @param {AbortSignal} signal */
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

  /** @param {Task} task @param {string} name */
  async function pageNamed(task, name) {
    const key = JSON.stringify([task.version, name, values.cursor]);
    if (kept?.key === key && performance.now() < kept.until) return kept.page;
    const page = await searchTasks(
      (cursor, limit) => listSubtasks(task, { cursor }, limit, signal, 1),
      values.cursor ?? null,
      (one) => nameHas(ownName(one), name),
      PAGE_TASKS,
    );
    kept = { key, page, until: performance.now() + KEPT_MS };
    return page;
  }

  async function render() {
    const task = await latest();
    const present = MOST_URGENT_FIRST.filter((status) => task?.subtasks[status]);
    if (!task || present.length === 0) return null;
    const chosen = MOST_URGENT_FIRST.find((status) => status === values.subtasks) ?? present[0];
    const total = present.reduce((sum, status) => sum + task.subtasks[status], 0);
    const { tenant, id, name } = values;
    const shares = present
      .toReversed()
      .map((status) => h("div", { class: `tone-${STATUSES[status].tone}`, style: `flex: ${task.subtasks[status]}` }));
    const tabs = MOST_URGENT_FIRST.map((status) =>
      h(
        "a",
        {
          href: link("task", { tenant, id, subtasks: status }),
          "aria-current": !name && status === chosen && "true",
          class: `dot tone-${STATUSES[status].tone}`,
        },
        `${STATUSES[status].label} `,
        h("strong", {}, count(task.subtasks[status])),
      ),
    );
    const page = reachesTask(task.taskId) && (await (name ? pageNamed(task, name) : pageOf(task, chosen)));
    const search = field("Name contains", input("name", name, { placeholder: "In any status", "data-search": true }));
    return card(
      "Sub-tasks",
      [`${count(task.subtasks.succeeded)} of ${count(total)} succeeded`, h("div", { class: "shares" }, shares)],
      page && (total > PAGE_TASKS || !!name) && h("div", { class: "search" }, filters("task", { tenant, id }, search)),
      h("div", { class: "tabs" }, tabs),
      page
        ? rows(task, page, name ? "name" : "status")
        : empty("lock", "This token cannot list them", "It is bound to a task below this one."),
      page &&
        !!(values.cursor || page.cursor) &&
        h(
          "footer",
          {},
          `${count(page.items.length)} of ${counted(name ? total : task.subtasks[chosen], "sub-task")}, by name`,
          pageLinks((cursor) => link("task", { ...values, subtasks: chosen, cursor }), values.cursor, page.cursor),
        ),
    );
  }

  const element = live("the sub-tasks", signal, render);
  return {
    element,
    /** @param {Values} next */
    show(next) {
      const box = element.querySelector("input");
      if (box) box.value = next.name ?? "";
      element.ariaBusy = "true";
      values = next;
      element.refresh().then(() => element.removeAttribute("aria-busy"));
    },
  };
}

/** @param {TaskWithAncestors} parent @param {Page<Task>} page @param {string} criterion */
function rows(parent, { items, cursor }, criterion) {
  const ancestors = [...parent.ancestors, parent];
  const tasks = items.map((task) => ({ ...task, ancestors }));
  const none = cursor ? "None so far. Go to the next page." : `None has this ${criterion} here.`;
  return items.length > 0 ? taskTable(tasks, { nameOf: ownName }) : h("p", { class: "state muted" }, none);
}
