// Shows the screen that the address names, once someone is signed in.

/** @import { Content } from "./lib/dom.js" */
/** @import { Values } from "./lib/router.js" */

import { loadSession } from "./api/account.js";
import { boundTask, can, session, signOut, token, useToken } from "./api/session.js";
import { fill, h } from "./lib/dom.js";
import { currentRoute, link, reload, rewrite } from "./lib/router.js";
import { browserScreen } from "./screens/browser/screen.js";
import { overviewScreen } from "./screens/overview/screen.js";
import { reachOf } from "./screens/reach.js";
import { signInScreen } from "./screens/sign-in.js";
import { taskScreen } from "./screens/tasks/detail.js";
import { tasksScreen } from "./screens/tasks/list.js";
import { shell } from "./ui/shell.js";
import { empty, failed, loading, messageOf, notice, toast, toasts } from "./ui/states.js";
import { anchor, button, text } from "./ui/widgets.js";

/**
 * @typedef {object} View
 * @property {string} title
 * @property {Content} content
 * @property {(values: Values) => boolean} [follow] Shows another address of the same screen in place, if it can.
 */
/** @typedef {(values: Values, left: AbortSignal, isTenantUnknown: boolean) => View} Screen */

/** @type {Map<string, [section: string, screen: Screen]>} */
const SCREENS = new Map([
  ["", ["", overviewScreen]],
  ["tasks", ["tasks", tasksScreen]],
  ["task", ["tasks", taskScreen]],
  ["browse", ["browse", browserScreen]],
]);

const page = h("div");
let leaving = new AbortController();
/** @type {{ screen: string, view: View } | null} */
let shown = null;

async function show() {
  leaving.abort();
  leaving = new AbortController();
  shown = null;
  const { signal } = leaving;
  takeTokenFromAddress();
  const focused = document.activeElement?.getAttribute("name");
  // What is still on the page belongs to the last address.
  page.inert = !!token();
  if (!token()) return signInScreen(page, signal);
  try {
    if (!session.grant) {
      fill(page, loading("the console"));
      await loadSession();
    }
    if (!signal.aborted) await showScreen(focused, signal);
  } catch (error) {
    const ways = [anchor(link(""), "Go to the start"), button("Sign out", "leave", signOut)];
    if (!signal.aborted) fill(page, failed("the console", error, reload, ...ways));
  } finally {
    if (!signal.aborted) page.inert = false;
  }
}

/** @param {string | null | undefined} focused The name of the field that had the focus. @param {AbortSignal} signal */
async function showScreen(focused, signal) {
  const { screen, values: given } = currentRoute();
  const { values, refusal, isUnknown } = await reachOf(screen, given);
  if (signal.aborted) return;
  const { tenant } = values;
  if (boundTask() && !refusal && (screen === "" || screen === "tasks")) {
    const own = can("tasks:read") ? link("task", { tenant, id: boundTask() }) : link("browse", { tenant });
    return location.replace(own);
  }
  rewrite(link(screen, values));
  const [section, build] = SCREENS.get(screen) ?? [screen, unknownScreen];
  const view = refusal ? { title: "Out of reach", content: refusal } : build(values, signal, !!isUnknown);
  const warning = isUnknown && notice("amber", "There is no tenant ", text(tenant ?? ""), ". Check its spelling.");
  const main = h("main", { tabindex: -1 }, warning, view.content);
  document.title = `${view.title} · taskstate`;
  fill(page, shell(section, refusal ? null : tenant, main)).inert = false;
  /** @type {HTMLElement} */ ((focused && main.querySelector(`[name="${focused}"]`)) || main).focus({
    preventScroll: true,
  });
  scrollTo(0, 0);
  shown = { screen, view };
}

/** @type {Screen} */
const unknownScreen = () => ({
  title: "No such page",
  content: empty("search", "There is no such page", anchor(link(""), "Go to the overview")),
});

/** `taskstate console` passes the token so. It must not stay where it could be copied or bookmarked. */
function takeTokenFromAddress() {
  const { screen, values } = currentRoute();
  if (!values.token) return;
  useToken(values.token);
  rewrite(link(screen, { ...values, token: null }));
}

addEventListener("unhandledrejection", ({ reason }) => toast(messageOf(reason), "red"));
addEventListener("reload", show);
addEventListener("hashchange", () => {
  const { screen, values } = currentRoute();
  if (values.token || screen !== shown?.screen || !shown.view.follow?.(values)) show();
});
addEventListener("keydown", (event) => {
  const search = document.querySelector("[data-search]");
  const isBusy = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  if (event.key !== "/" || isBusy || !(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
});

document.body.append(page, toasts);
show();
