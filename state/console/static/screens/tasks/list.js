/** @import { Task } from "../../api/types.js" */
/** @import { Content } from "../../lib/dom.js" */
/** @import { Values } from "../../lib/router.js" */
/** @import { Screen } from "../../main.js" */

import { ancestorReader } from "../../api/ancestors.js";
import { can } from "../../api/session.js";
import { listTasks, nameHas, searchTasks, troubleOf } from "../../api/tasks.js";
import { ALL_TENANTS } from "../../api/tenants.js";
import { h } from "../../lib/dom.js";
import { counted, NEVER, parseDuration } from "../../lib/format.js";
import { link } from "../../lib/router.js";
import { field, filters, input, select } from "../../ui/fields.js";
import { empty, live, notAllowed } from "../../ui/states.js";
import { pickTenant, tenantField } from "../../ui/tenants.js";
import { anchor, card, heading } from "../../ui/widgets.js";
import { rememberTaskList } from "../addresses.js";
import { MOST_URGENT_FIRST, pageLinks, STATUSES, TROUBLES, taskName, taskTable, withContext } from "./parts.js";

const PAGE_TASKS = 50;
/** How many tasks the first view shows of each status. */
const FIRST_TASKS = 8;
const CHOICES = { ...TROUBLES, ...STATUSES, ended: { label: "Ended in any way" } };
const ENDED = ["failed", "succeeded", "canceled", "ended"];

/** @typedef {(tasks: Task[]) => Promise<HTMLElement>} Table */

/** @type {Screen} */
export function tasksScreen(values, signal) {
  if (!can("tasks:read")) return { title: "Tasks", content: notAllowed("tasks:read", "tasks") };
  const { tenant, prefix, status, idle } = values;
  rememberTaskList(values);
  const choices = Object.entries(CHOICES).map(([name, { label }]) => /** @type {[string, string]} */ ([name, label]));
  const render = prefix || status || idle ? filteredTasks : firstTasks;
  const addAncestors = ancestorReader(signal);
  /** @type {Table} */
  const table = async (tasks) =>
    taskTable(await withContext(tasks, addAncestors), { withTenants: tenant === ALL_TENANTS });
  const content = h(
    "div",
    { class: "stack" },
    heading("Tasks", "This list keeps itself up to date."),
    filters(
      "tasks",
      {},
      field("Id or name", input("prefix", prefix, { placeholder: "Any", "data-search": true })),
      field("Status", select("status", status, [["", "Any"], ...choices])),
      tenantField(tenant, ALL_TENANTS, signal),
      field("Idle for at least", input("idle", idle, { placeholder: "15m, 1h, 7d" })),
    ),
    tenant ? live("the tasks", signal, () => render(tenant, values, table, signal)) : pickTenant(),
  );
  return { title: "Tasks", content };
}

/**
 * A few tasks of each status. No index has the open ones, so it looks for them only one page far.
 * @param {string} tenant
 * @param {Values} _values
 * @param {Table} table
 * @param {AbortSignal} signal
 */
async function firstTasks(tenant, _values, table, signal) {
  /** @param {Task["status"]} status */
  async function section(status) {
    const newestFirst = ENDED.includes(status) || null;
    const { items, cursor } = await listTasks(tenant, { status, newestFirst }, FIRST_TASKS, signal, 1);
    if (items.length === 0 && !cursor) return null;
    const more = anchor(link("tasks", { tenant, status }), items.length > 0 ? "Show all" : "Look further");
    const isFull = items.length === FIRST_TASKS;
    const rest = isFull
      ? `These are only the first ${FIRST_TASKS}.`
      : "There may be more: not all tasks were looked at.";
    return card(
      STATUSES[status].label,
      newestFirst && "The latest first",
      items.length > 0 && (await table(items)),
      cursor && h("footer", {}, rest, more),
    );
  }
  const sections = await Promise.all(MOST_URGENT_FIRST.map(section));
  return sections.some(Boolean) ? sections : h("div", { class: "card" }, noTasks());
}

/**
 * The start of an id is found at once, and a name by looking through the tasks. So names are searched only if no id
 * begins with the text, or on request.
 * @param {string} tenant
 * @param {Values} values
 * @param {Table} table
 * @param {AbortSignal} signal
 * @returns {Promise<Content>}
 */
async function filteredTasks(tenant, values, table, signal) {
  const { items, cursor, order } = await matchingTasks(tenant, values, signal);
  const byName = !!values.prefix && !values.names && { ...values, names: "all", cursor: null };
  if (byName && items.length === 0 && !cursor && !values.cursor) return filteredTasks(tenant, byName, table, signal);
  const nothing = cursor
    ? empty("search", "No match so far", "There are more tasks to look through. Go to the next page.")
    : empty("search", "No task matches", anchor(link("tasks", { tenant }), "Clear the filters"));
  return h(
    "div",
    { class: "card" },
    items.length > 0 ? await table(items) : nothing,
    h(
      "footer",
      {},
      `${counted(items.length, "task")}${values.cursor || cursor ? " on this page" : ""}, ${order}`,
      byName && anchor(link("tasks", byName), "Look inside all names, sub-tasks' too"),
      pageLinks((at) => link("tasks", { ...values, cursor: at }), values.cursor, cursor),
    ),
  );
}

/** @param {string} tenant @param {Values} values @param {AbortSignal} signal */
async function matchingTasks(tenant, { prefix, names, status, idle, cursor }, signal) {
  if (status && !Object.hasOwn(CHOICES, status)) throw new Error(`There is no status “${status}”. Choose one above.`);
  const name = names && prefix;
  const query = { prefix: name ? null : prefix, cursor, idle: idle && parseDuration(idle) };
  if (query.idle === NEVER) throw new Error("No task is idle for ever. Write a duration like 15m, 1h or 7d.");
  const newestFirst = ENDED.includes(status ?? "") || null;
  // The API cannot filter by these two troubles.
  const trouble = (status === "hung" || status === "unattended") && status;
  const state =
    status === "stale" || status === "overdue"
      ? { [status]: true }
      : status !== "ended" && { status: trouble ? "running" : status };
  const filter = { ...query, ...state, newestFirst };
  const page = await (name || trouble
    ? searchTasks(
        (at, limit) => listTasks(tenant, { ...filter, cursor: at }, limit, signal, 1),
        cursor ?? null,
        (task) => (!name || nameHas(taskName(task), name)) && (!trouble || troubleOf(task) === trouble),
        PAGE_TASKS,
      )
    : listTasks(tenant, filter, PAGE_TASKS, signal));
  return { ...page, order: newestFirst ? "the latest to end first" : "by id" };
}

export const noTasks = () =>
  empty("tasks", "No tasks yet", [
    "If you typed the tenant, check its spelling. A task appears with its first write. To see one, run:",
    h("code", { class: "command" }, "taskstate run --task demo -- sleep 60"),
  ]);
