/** @import { Task } from "../../api/types.js" */
/** @import { Tone } from "../../ui/widgets.js" */

import { lastProgress, listTasks, troubleOf } from "../../api/tasks.js";
import { ALL_TENANTS } from "../../api/tenants.js";
import { h } from "../../lib/dom.js";
import { count } from "../../lib/format.js";
import { link } from "../../lib/router.js";
import { empty } from "../../ui/states.js";
import { card } from "../../ui/widgets.js";
import { noTasks } from "../tasks/list.js";
import { STATUSES, TROUBLES, taskTable } from "../tasks/parts.js";
import { scanned } from "./scan.js";

const SHOWN = 6;

/** @param {string} tenant @param {AbortSignal} signal */
export function taskSummary(tenant, signal) {
  /** @type {Record<string, number>} */
  const counts = {};
  /** @type {Task[]} */
  const troubled = [];
  /** @type {string | null} */
  let cursor = null;

  async function countPage() {
    const page = await listTasks(tenant, { cursor }, 1000, signal);
    for (const task of page.items) {
      const trouble = troubleOf(task);
      for (const name of [task.status, trouble]) {
        if (name) counts[name] = (counts[name] ?? 0) + 1;
      }
      if (trouble) troubled.push(task);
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
    troubled.sort((a, b) => idleSince(a) - idleSince(b));
    const note =
      troubled.length > SHOWN ? `The ${SHOWN} longest idle, of ${count(troubled.length)}` : "Longest idle first";
    return card("Needs attention", note, taskTable(troubled.slice(0, SHOWN), { withTenants: tenant === ALL_TENANTS }));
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
const idleSince = (task) => Date.parse((troubleOf(task) === "hung" && lastProgress(task)) || task.lastActivity);
