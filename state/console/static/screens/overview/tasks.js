/** @import { Task, TaskWithAncestors } from "../../api/types.js" */
/** @import { Tone } from "../../ui/widgets.js" */

import { ancestorReader } from "../../api/ancestors.js";
import { listTasks, troubleOf } from "../../api/tasks.js";
import { ALL_TENANTS } from "../../api/tenants.js";
import { h } from "../../lib/dom.js";
import { count } from "../../lib/format.js";
import { link } from "../../lib/router.js";
import { empty } from "../../ui/states.js";
import { card } from "../../ui/widgets.js";
import { noTasks } from "../tasks/list.js";
import { STATUSES, TROUBLES, taskTable, withContext } from "../tasks/parts.js";
import { scanned } from "./scan.js";

const SHOWN = 6;

/** @param {string} tenant @param {AbortSignal} signal */
export function taskSummary(tenant, signal) {
  /** @type {Record<string, number>} */
  const counts = {};
  /** @type {Task[]} */
  const troubled = [];
  /** @type {TaskWithAncestors[]} */
  let longestIdle = [];
  const addAncestors = ancestorReader(signal);
  /** @type {string | null} */
  let cursor = null;

  async function countPage() {
    const page = await listTasks(tenant, { cursor }, 1000, signal);
    const found = page.items.filter(troubleOf);
    const worst = [...troubled, ...found].sort((a, b) => idleSince(a) - idleSince(b)).slice(0, SHOWN);
    longestIdle = await withContext(worst, addAncestors);
    troubled.push(...found);
    for (const task of page.items) {
      for (const name of [task.status, troubleOf(task)]) {
        if (name) counts[name] = (counts[name] ?? 0) + 1;
      }
    }
    cursor = page.cursor;
    return cursor !== null;
  }

  /** @param {string} status @param {string} label @param {Tone} tone @param {boolean} [isTrouble] */
  const tile = (status, label, tone, isTrouble) =>
    h(
      "a",
      {
        class: `card tile tone-${tone} ${isTrouble && counts[status] ? "urgent" : ""}`,
        href: link("tasks", { tenant, status }),
      },
      h("span", { class: "dot" }, label),
      h("strong", {}, count(counts[status] ?? 0)),
    );

  /** @param {boolean} isWhole */
  function attention(isWhole) {
    if (troubled.length === 0) {
      if (!isWhole) return null;
      const allWell = empty("check", "Nothing is stuck", "No worker is missing or seems hung, and no cleanup is late.");
      return h("div", { class: "card" }, Object.keys(counts).length > 0 ? allWell : noTasks());
    }
    const note =
      troubled.length > SHOWN ? `The ${SHOWN} longest idle, of ${count(troubled.length)}` : "Longest idle first";
    return card("Needs attention", note, taskTable(longestIdle, { withTenants: tenant === ALL_TENANTS }));
  }

  return scanned("the tasks", signal, countPage, (isWhole) => [
    h(
      "div",
      { class: "tiles" },
      Object.entries(TROUBLES).map(([trouble, { label, tone }]) => tile(trouble, label, tone, true)),
      Object.entries(STATUSES).map(([status, { label, tone }]) => tile(status, label, tone)),
    ),
    attention(isWhole),
  ]);
}

/** A hung worker's heartbeats count as activity. @param {Task} task */
const idleSince = (task) => Date.parse((troubleOf(task) === "hung" && task.workedAt) || task.lastActivity);
