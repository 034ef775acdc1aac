// A task's page. Its parts refresh at their own pace, from the task as its summary last read it.

/** @import { Task } from "../../api/types.js" */
/** @import { Values } from "../../lib/router.js" */
/** @import { Screen } from "../../main.js" */

import { lineage, lineageNames } from "../../api/keys.js";
import { boundTask, can, session } from "../../api/session.js";
import { getTask, isOpen, lastProgress, troubleOf } from "../../api/tasks.js";
import { NO_TENANT, tenantOf } from "../../api/tenants.js";
import { hasCode } from "../../client/errors.js";
import { h } from "../../lib/dom.js";
import { counted, entryCount } from "../../lib/format.js";
import { differOnlyIn } from "../../lib/router.js";
import { filters } from "../../ui/fields.js";
import { taskIdName } from "../../ui/owners.js";
import { empty, live, messageOf, notAllowed, notice } from "../../ui/states.js";
import { pickTenant, tenantField } from "../../ui/tenants.js";
import { anchor, backLink, facts, heading, moment, text } from "../../ui/widgets.js";
import { browserAddress, taskAddress, taskListAddress } from "../addresses.js";
import { taskActions } from "./actions.js";
import { taskContents } from "./contents.js";
import { cleanupTime, ownName, progressBar, statusBadges, workerOf } from "./parts.js";
import { subtaskList } from "./subtasks.js";
import { timeline } from "./timeline.js";

/** @type {Screen} */
export function taskScreen(values, signal) {
  const [tenant, id] = [values.tenant, values.id ?? ""];
  const title = taskIdName(id);
  if (!can("tasks:read")) return { title, content: notAllowed("tasks:read", "tasks") };
  if (!id)
    return { title: "No task", content: empty("search", "The address names no task", "Choose one under Tasks.") };
  if (!tenant) {
    const form = filters("task", { id }, tenantField(tenant, NO_TENANT, signal));
    return { title, content: h("div", { class: "stack" }, form, pickTenant()) };
  }
  const places = can("state:read") ? session.stores.map((store) => ({ store, tenant, task: id })) : [];

  /** Null while there is none, or it cannot be read. @type {Promise<Task | null>} */
  let latest = Promise.resolve(null);
  let version = "";

  const render = async () => {
    const reading = getTask(tenant, id, signal);
    const before = latest;
    latest = reading.catch((error) => (hasCode(error, "not_found") ? null : before));
    try {
      const task = await reading;
      if (version && version !== task.version) story.refresh();
      version = task.version;
      return summary(task);
    } catch (error) {
      if (!hasCode(error, "not_found")) throw error;
      const kept = places.length > 0 && anchor(browserAddress(places[0]), "Look for entries that it left");
      const advice = [text(messageOf(error)), " A task is forgotten 30 days after its cleanup."];
      return h("div", { class: "card" }, empty("search", "No such task", advice, kept));
    }
  };

  const status = live("the task", signal, render);
  const story = timeline(() => latest, places, signal);
  const subtasks = subtaskList(() => latest, values, signal);
  const content = [
    !boundTask() && backLink(taskListAddress(tenant), "Tasks"),
    h("div", { class: "stack" }, status, story, subtasks.element, places.length > 0 && taskContents(places, signal)),
  ];

  /** @param {Values} next */
  function follow(next) {
    const isSameTask = differOnlyIn(values, next, "subtasks", "cursor");
    if (isSameTask) subtasks.show(next);
    return isSameTask;
  }
  return { title, content, follow };
}

/** @param {Task} task */
function summary(task) {
  const { cleanup, attempts, maxAttempts } = task;
  const progress = progressBar(task);
  const [newest, worker] = [attempts.at(-1), workerOf(task)];
  return [
    heading(h("span", { class: "row" }, text(ownName(task)), statusBadges(task)), ancestors(task), taskActions(task)),
    h("div", { class: "stack" }, troubles(task)),
    h(
      "section",
      { class: "card", "aria-label": "Status" },
      facts([
        progress !== null && ["Progress", progress, { class: "whole" }],
        ["Attempt", newest && `${newest.number}${maxAttempts ? `, with ${task.attemptsLeft} more allowed` : ""}`],
        ["Worker", worker && text(worker)],
        isOpen(task) ? ["Last heartbeat", moment(task.lastHeartbeat)] : ["Ended", moment(task.completedAt)],
        isOpen(task) && [task.stale ? "Lease ended" : "Lease ends", moment(task.leaseExpiresAt)],
        !!task.timesOutAt && ["Times out", moment(task.timesOutAt)],
        ["Last activity", moment(task.lastActivity)],
        ["Created", moment(task.created)],
        ["Cleanup", cleanupTime(task)],
        cleanup.entries > 0 && ["Removed", `${entryCount(cleanup.entries)}, ${counted(cleanup.blobs, "blob")}`],
      ]),
    ),
  ];
}

/** @param {Task} task */
function ancestors(task) {
  if (!task.parent) return null;
  const names = lineageNames(task.spelling);
  const links = lineage(task.parent).map((id, level) => anchor(taskAddress(tenantOf(task), id), text(names[level])));
  return ["A sub-task of ", links.flatMap((one, level) => (level ? [" › ", one] : [one]))];
}

/** @param {Task} task */
function troubles(task) {
  const trouble = troubleOf(task);
  /** @param {string} lead */
  const strong = (lead) => h("strong", {}, lead, " ");
  return [
    trouble === "stale" &&
      notice(
        "amber",
        strong("Its worker has gone quiet."),
        ["The last heartbeat was ", moment(task.lastHeartbeat), ". "],
        "A new attempt would resume from its entries. If none will come, cancel it.",
      ),
    trouble === "hung" &&
      notice("amber", strong("Its worker seems hung."), [
        "It sends heartbeats, but last made progress ",
        moment(lastProgress(task)),
        ".",
      ]),
    trouble === "unattended" &&
      notice(
        "amber",
        strong("No worker is on it."),
        "None has sent a heartbeat since it was reopened or reported as running. Send its message again, or cancel it.",
      ),
    trouble === "overdue" &&
      notice("red", strong("Its cleanup is overdue."), "The app keeps trying. Its log says what is in the way."),
    task.failure &&
      notice("red", strong(`Why it ${task.status === "canceled" ? "was canceled" : "failed"}:`), text(task.failure)),
    task.lastError && notice("red", strong("Last error:"), text(task.lastError)),
  ];
}
