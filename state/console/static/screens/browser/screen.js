// The keys on one side, and the chosen entry or folder on the other.

/** @import { Place } from "../../api/types.js" */
/** @import { Values } from "../../lib/router.js" */
/** @import { Screen } from "../../main.js" */

import { parentOf, storedKey } from "../../api/keys.js";
import { boundTask, can, session } from "../../api/session.js";
import { getTask, listTasks } from "../../api/tasks.js";
import { NO_TENANT } from "../../api/tenants.js";
import { hasCode } from "../../client/errors.js";
import { fill, h } from "../../lib/dom.js";
import { currentRoute, differOnlyIn, go, link, reload } from "../../lib/router.js";
import { field, filters, input, select, suggesting } from "../../ui/fields.js";
import { taskIdName } from "../../ui/owners.js";
import { empty, notAllowed, notice } from "../../ui/states.js";
import { pickTenant, tenantField } from "../../ui/tenants.js";
import { anchor, backLink, heading, text } from "../../ui/widgets.js";
import { taskAddress } from "../addresses.js";
import { createButtons } from "../entry/creating.js";
import { entryPane } from "../entry/pane.js";
import { elsewherePane } from "./elsewhere.js";
import { folderPane } from "./folder.js";
import { keyTree } from "./tree.js";

/** @type {Screen} */
export function browserScreen(values, signal, isTenantUnknown) {
  const title = "Browser";
  if (!can("state:read")) return { title, content: notAllowed("state:read", "entries") };
  if (session.stores.length === 0) {
    return {
      title,
      content: empty("lock", "No store admits this token", "Sign in with one whose name a store lists."),
    };
  }
  const { store, tenant, task } = values;
  const form = filterForm(values, signal);
  if (!store || !tenant) {
    return { title, content: h("div", { class: "stack" }, heading(title, null), form, pickTenant()) };
  }
  const place = { store, tenant, task };

  /** The address of this listing, with one of its keys or prefixes chosen. @param {string | null} id */
  const address = (id) => link("browse", { ...values, id });
  const tree = keyTree(place, values, address, signal);
  const detail = h("section", { class: "card detail", "aria-label": "Details", tabindex: -1 });
  const create = h(
    "div",
    { class: "row" },
    createButtons(
      place,
      () => folderOf(currentRoute().values.id),
      (id) => refreshAt(address(id)),
    ),
  );
  const content = h(
    "div",
    { class: "stack browser" },
    heading(title, whoseState(place), !isTenantUnknown && ifTaskExists(place, create, signal)),
    form,
    h("div", { class: "panes" }, h("section", { class: "card keys", "aria-label": "Keys" }, tree.element), detail),
  );

  let leaving = new AbortController();
  /** @param {string} id */
  function showDetail(id) {
    leaving.abort();
    leaving = new AbortController();
    const left = AbortSignal.any([signal, leaving.signal]);
    const above = tree.isFiltered ? "" : parentOf(id);
    /** The tree stays as it is, less what has gone. @param {boolean} [isGone] */
    function deleted(isGone = true) {
      if (left.aborted) return;
      if (!isGone || !tree.has(id)) return reload();
      const remaining = tree.remove(id);
      history.pushState(null, "", address(remaining));
      showDetail(remaining);
      // The dialog that is about to close would take the focus back.
      setTimeout(tree.focus);
    }
    content.dataset.showing = !id ? "nothing" : id.endsWith("::") ? "folder" : "entry";
    if (!id) fill(detail, elsewherePane(place, left));
    else if (id.endsWith("::")) fill(detail, folderPane(place, id, deleted, left));
    else {
      const back = backLink(address(above), "Keys");
      fill(detail, entryPane(place, id, { back, gone: deleted, seen: tree.refresh }, left));
    }
  }

  /** @param {string | null | undefined} typed */
  function choose(typed) {
    const id = typed ? storedKey(typed) : "";
    showDetail(id);
    tree.select(id);
  }
  choose(values.id);

  /** @param {Values} next */
  function follow(next) {
    if (!differOnlyIn(values, next, "id")) return false;
    const focused = document.activeElement;
    choose(next.id);
    // The link that was followed may have gone with its pane, or be hidden in a narrow window.
    if (!focused?.checkVisibility() || focused === document.body) {
      if (content.dataset.showing === "entry") detail.focus();
      else tree.focus();
    }
    return true;
  }
  return { title, content, follow };
}

/**
 * A write would make a task whose id is mistyped, so the buttons for one wait until the task is found.
 * @param {Place} place
 * @param {HTMLElement} buttons
 * @param {AbortSignal} signal
 */
function ifTaskExists({ tenant, task }, buttons, signal) {
  if (!task || !can("tasks:read") || boundTask()) return buttons;
  const slot = h("div");
  getTask(tenant, task, signal).then(
    () => fill(slot, buttons),
    (error) => fill(slot, hasCode(error, "not_found") ? notice("amber", "There is no such task.") : buttons),
  );
  return slot;
}

/** Goes there with the tree loaded anew. @param {string} address */
function refreshAt(address) {
  history.pushState(null, "", address);
  go(address);
}

/** @param {string | null | undefined} id */
const folderOf = (id) => (id?.endsWith("::") ? id : parentOf(id ?? ""));

/** @param {Place} place */
function whoseState({ tenant, task }) {
  if (!task) return "Generic state, which belongs to no task.";
  const name = text(taskIdName(task));
  return ["The state of the task ", can("tasks:read") ? anchor(taskAddress(tenant, task), name) : name, "."];
}

/** @param {Values} values @param {AbortSignal} signal */
function filterForm(values, signal) {
  const { store, tenant, task } = values;
  const taskIds = async () => (tenant ? (await listTasks(tenant, {}, 200, signal)).items.map((one) => one.taskId) : []);
  return filters(
    "browse",
    {},
    field(
      "Store",
      select(
        "store",
        store,
        session.stores.map((name) => [name, name]),
      ),
    ),
    tenantField(tenant, NO_TENANT, signal),
    suggesting("Task", input("task", task, { placeholder: "No task", "data-owner": true }), taskIds),
    field("Key begins with", input("prefix", values.prefix, { placeholder: "Any", "data-search": true })),
    field("Tags", input("tags", values.tags, { placeholder: "name:value" })),
    field("Value", input("where", values.where, { placeholder: "total > 100" })),
  );
}
