// The keys on one side, and the chosen entry or folder on the other.

/** @import { Place } from "../../api/types.js" */
/** @import { Values } from "../../lib/router.js" */
/** @import { Screen } from "../../main.js" */

import { parentOf } from "../../api/keys.js";
import { boundTask, can, mustPickTenant, session } from "../../api/session.js";
import { listTasks } from "../../api/tasks.js";
import { segmentText } from "../../client/ids.js";
import { fill, h } from "../../lib/dom.js";
import { currentRoute, go, link } from "../../lib/router.js";
import { field, filters, input, select, suggesting } from "../../ui/fields.js";
import { empty, notAllowed } from "../../ui/states.js";
import { pickTenant, tenantField } from "../../ui/tenants.js";
import { anchor, backLink, heading, text } from "../../ui/widgets.js";
import { taskAddress } from "../addresses.js";
import { createButtons } from "../entry/creating.js";
import { entryPane } from "../entry/pane.js";
import { elsewherePane } from "./elsewhere.js";
import { folderPane } from "./folder.js";
import { keyTree } from "./tree.js";

/** @type {Screen} */
export function browserScreen(values, signal) {
  const title = "Browser";
  if (!can("state:read")) return { title, content: notAllowed("state:read", "entries") };
  if (session.stores.length === 0) {
    return {
      title,
      content: empty("lock", "No store admits this token", "Sign in with one whose name a store lists."),
    };
  }
  /** @type {Place} */
  const place = { store: values.store ?? session.stores[0], tenant: values.tenant, task: boundTask() ?? values.task };
  const form = filterForm(place, values, signal);
  if (mustPickTenant(place.tenant)) {
    return { title, content: h("div", { class: "stack" }, heading(title, null), form, pickTenant()) };
  }

  /** The address of this listing, with one of its keys or prefixes chosen. @param {string | null} id */
  const address = (id) => link("browse", { ...values, id });
  const tree = keyTree(place, values, address, signal);
  const detail = h("section", { class: "card detail", "aria-label": "Details" });
  const create = createButtons(
    place,
    () => folderOf(currentRoute().values.id),
    (id) => refreshAt(address(id)),
  );
  const content = h(
    "div",
    { class: "stack browser" },
    heading(title, whoseState(place), create),
    form,
    h("div", { class: "panes" }, h("section", { class: "card keys", "aria-label": "Keys" }, tree.element), detail),
  );

  let leaving = new AbortController();
  /** @param {string | null | undefined} id */
  function choose(id) {
    leaving.abort();
    leaving = new AbortController();
    const left = AbortSignal.any([signal, leaving.signal]);
    const above = address(tree.isFiltered ? null : parentOf(id ?? ""));
    const gone = () => refreshAt(above);
    content.dataset.showing = !id ? "nothing" : id.endsWith("::") ? "folder" : "entry";
    if (!id) fill(detail, elsewherePane(place, left));
    else if (id.endsWith("::")) fill(detail, folderPane(place, id, gone, left));
    else fill(detail, entryPane(place, id, { back: backLink(above, "Keys"), gone, seen: tree.refresh }, left));
    tree.select(id ?? "");
  }
  choose(values.id);

  /** @param {Values} next */
  function follow(next) {
    const names = Object.keys({ ...values, ...next });
    const isSameListing = names.every((name) => name === "id" || values[name] === next[name]);
    if (isSameListing) choose(next.id);
    return isSameListing;
  }
  return { title, content, follow };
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
  const name = text(segmentText(task));
  return ["The state of the task ", can("tasks:read") ? anchor(taskAddress(tenant, task), name) : name, "."];
}

/** @param {Place} place @param {Values} values @param {AbortSignal} signal */
function filterForm(place, values, signal) {
  const taskIds = async () => (await listTasks(place.tenant, {}, 200, signal)).items.map((task) => task.taskId);
  return filters(
    "browse",
    {},
    field(
      "Store",
      select(
        "store",
        place.store,
        session.stores.map((store) => [store, store]),
      ),
    ),
    tenantField(place.tenant, "No tenant", signal),
    !boundTask() && suggesting("Task", input("task", place.task, { placeholder: "No task" }), taskIds),
    field("Key begins with", input("prefix", values.prefix, { placeholder: "Any", "data-search": true })),
    field("Tags", input("tags", values.tags, { placeholder: "name:value" })),
    field("Value", input("where", values.where, { placeholder: "total > 100" })),
  );
}
