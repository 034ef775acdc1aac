/** @import { Task } from "../../api/types.js" */
/** @import { Content } from "../../lib/dom.js" */
/** @import { Values } from "../../lib/router.js" */
/** @import { Screen } from "../../main.js" */

import { can } from "../../api/session.js";
import { listTasks, troubleOf } from "../../api/tasks.js";
import { ALL_TENANTS } from "../../api/tenants.js";
import { h } from "../../lib/dom.js";
import { counted, NEVER, parseDuration } from "../../lib/format.js";
import { link } from "../../lib/router.js";
import { field, filters, input, select } from "../../ui/fields.js";
import { empty, live, notAllowed } from "../../ui/states.js";
import { pickTenant, tenantField } from "../../ui/tenants.js";
import { anchor, card, heading } from "../../ui/widgets.js";
import { rememberTaskList } from "../addresses.js";
import { MOST_URGENT_FIRST, pageLinks, STATUSES, TROUBLES, taskTable } from "./parts.js";

const PAGE_TASKS = 50;
/** How many tasks the first view shows of each status. */
const FIRST_TASKS = 8;
/** How many running tasks a page looks through, for a trouble that the API cannot filter by. */
const EXAMINED_TASKS = 1000;
const CHOICES = { ...TROUBLES, ...STATUSES, ended: { label: "Ended in any way" } };
const ENDED = ["failed", "succeeded", "canceled", "ended"];

/** @type {Screen} */
export function tasksScreen(values, signal) {
  if (!can("tasks:read")) return { title: "Tasks", content: notAllowed("tasks:read", "tasks") };
  const { tenant, prefix, status, idle } = values;
  rememberTaskList(values);
  const choices = Object.entries(CHOICES).map(([name, { label }]) => /** @type {[string, string]} */ ([name, label]));
  const render = prefix || status || idle ? filteredTasks : firstTasks;
  const content = h(
    "div",
    { class: "stack" },
    heading("Tasks", "This list keeps itself up to date."),
    filters(
      "tasks",
      {},
      field("Id begins with", input("prefix", prefix, { placeholder: "Any", "data-search": true })),
      field("Status", select("status", status, [["", "Any"], ...choices])),
      tenantField(tenant, ALL_TENANTS, signal),
      field("Idle for at least", input("idle", idle, { placeholder: "15m, 1h, 7d" })),
    ),
    tenant ? live("the tasks", signal, () => render(tenant, values, signal)) : pickTenant(),
  );
  return { title: "Tasks", content };
}

/**
 * A few tasks of each status. No index has the open ones, so it looks for them only one page far.
 * @param {string} tenant
 * @param {Values} _values
 * @param {AbortSignal} signal
 */
async function firstTasks(tenant, _values, signal) {
  /** @param {Task["status"]} status */
  async function section(status) {
    const newestFirst = ENDED.includes(status) || null;
    const { items, cursor } = await listTasks(tenant, { status, newestFirst }, FIRST_TASKS, signal, 1);
    if (items.length === 0 && !cursor) return null;
    const more = anchor(link("tasks", { tenant, status }), items.length > 0 ? "Show all" : "Look further");
    return card(
      STATUSES[status].label,
      [newestFirst && "The latest first", cursor && more],
      items.length > 0 && taskTable(items, { withTenants: tenant === ALL_TENANTS }),
    );
  }
  const sections = await Promise.all(MOST_URGENT_FIRST.map(section));
  return sections.some(Boolean) ? sections : h("div", { class: "card" }, noTasks());
}

/** @param {string} tenant @param {Values} values @param {AbortSignal} signal @returns {Promise<Content>} */
async function filteredTasks(tenant, values, signal) {
  const { items, cursor, order } = await matchingTasks(tenant, values, signal);
  const nothing = cursor
    ? empty("search", "No match so far", "There are more tasks to look through. Go to the next page.")
    : empty("search", "No task matches", anchor(link("tasks", { tenant }), "Clear the filters"));
  return h(
    "div",
    { class: "card" },
    items.length > 0 ? taskTable(items, { withTenants: tenant === ALL_TENANTS }) : nothing,
    h(
      "footer",
      {},
      `${counted(items.length, "task")}${values.cursor || cursor ? " on this page" : ""}, ${order}`,
      pageLinks((at) => link("tasks", { ...values, cursor: at }), values.cursor, cursor),
    ),
  );
}

/** @param {string} tenant @param {Values} values @param {AbortSignal} signal */
async function matchingTasks(tenant, { prefix, status, idle, cursor }, signal) {
  if (status && !Object.hasOwn(CHOICES, status)) throw new Error(`There is no status “${status}”. Choose one above.`);
  const query = { prefix, cursor, idle: idle && parseDuration(idle) };
  if (query.idle === NEVER) throw new Error("No task is idle for ever. Write a duration like 15m, 1h or 7d.");
  if (status === "hung" || status === "unattended") {
    const page = await listTasks(tenant, { ...query, status: "running" }, EXAMINED_TASKS, signal);
    return { ...page, items: page.items.filter((task) => troubleOf(task) === status), order: "by id" };
  }
  const newestFirst = ENDED.includes(status ?? "") || null;
  const state = status === "stale" || status === "overdue" ? { [status]: true } : status !== "ended" && { status };
  const page = await listTasks(tenant, { ...query, ...state, newestFirst }, PAGE_TASKS, signal);
  return { ...page, order: newestFirst ? "the latest to end first" : "by id" };
}

export const noTasks = () =>
  empty("tasks", "No tasks yet", [
    "If you typed the tenant, check its spelling. A task appears with its first write. To see one, run:",
    h("code", { class: "command" }, "taskstate run --task demo -- sleep 60"),
  ]);
