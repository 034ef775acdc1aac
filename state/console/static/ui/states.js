// What stands in for content that is loading, absent or out of reach.

/** @import { Content } from "../lib/dom.js" */
/** @import { IconName } from "./icons.js" */
/** @import { Tone } from "./widgets.js" */

import { hasCode } from "../client/errors.js";
import { fill, h, update } from "../lib/dom.js";
import { poll, sleep } from "../lib/waiting.js";
import { icon } from "./icons.js";
import { button, text } from "./widgets.js";

const REFRESH_MS = 2000;
const OUTAGE_CHECK_MS = 10_000;
const TOAST_MS = 5000;

export const toasts = h("div", { class: "toasts", role: "status" });

/** The app words a field that fails its schema for programmers, with the field's path and type. @param {unknown} error */
export function messageOf(error) {
  const message = error instanceof Error ? error.message : String(error);
  const [, name] = (hasCode(error, "invalid_request") && / - at (?:`key` in )?`\$\.(\w+)/.exec(message)) || [];
  if (!name) return message;
  return `The server does not take what was given for “${name.replace(/[A-Z]/g, (start) => ` ${start.toLowerCase()}`)}”.`;
}

/** @param {string} what */
export const loading = (what) =>
  h("div", { class: "state muted", role: "status" }, h("div", { class: "spinner" }), `Loading ${what}…`);

/** @param {IconName} symbol @param {string} title @param {Content} advice @param {...Content} actions */
export const empty = (symbol, title, advice, ...actions) =>
  h(
    "div",
    { class: `state tone-${symbol === "warning" ? "red" : symbol === "check" ? "green" : "accent"}` },
    icon(symbol),
    h("h3", {}, title),
    h("p", { class: "muted" }, advice),
    h("div", { class: "row" }, ...actions),
  );

/** @param {string} what @param {unknown} error @param {() => unknown} retry @param {...Content} others */
export const failed = (what, error, retry, ...others) =>
  empty("warning", `Could not load ${what}`, text(messageOf(error)), button("Try again", "refresh", retry), ...others);

/** @param {string} scope @param {string} what */
export const notAllowed = (scope, what) =>
  empty("lock", `This token cannot see ${what}`, ["Sign in with one that has the scope ", h("code", {}, scope), "."]);

/** @param {Tone} tone @param {...Content} content */
export const notice = (tone, ...content) =>
  h(
    "div",
    { class: `notice tone-${tone}`, role: tone === "red" && "alert" },
    icon(tone === "green" ? "check" : "warning"),
    h("div", {}, ...content),
  );

/** @param {string} message @param {Tone} [tone] */
export function toast(message, tone = "green") {
  const shown = toasts.appendChild(notice(tone, text(message)));
  setTimeout(() => shown.remove(), tone === "green" ? TOAST_MS : 3 * TOAST_MS);
}

/**
 * A region that loads once.
 * @param {string} what
 * @param {AbortSignal} signal
 * @param {() => Promise<Content>} render
 */
export function loaded(what, signal, render) {
  const region = h("div");
  async function load() {
    fill(region, loading(what));
    try {
      fill(region, await render());
    } catch (error) {
      if (!signal.aborted) fill(region, failed(what, error, load));
    }
  }
  load();
  return region;
}

/**
 * A region that keeps itself current. When a refresh fails, it says so above what it last showed.
 * @param {string} what
 * @param {AbortSignal} signal
 * @param {() => Promise<Content>} render
 */
export function live(what, signal, render, pause = REFRESH_MS) {
  const [warning, content] = [h("div"), h("div", { class: "stack" }, loading(what))];
  let [hasLoaded, latest] = [false, 0];
  async function refresh() {
    const turn = ++latest;
    try {
      const rendered = await render();
      if (turn !== latest) return;
      update(content, rendered);
      fill(warning);
      hasLoaded = true;
    } catch (error) {
      if (signal.aborted || turn !== latest) return;
      if (hasLoaded) update(warning, outOfDate(error));
      else update(content, h("div", { class: "card" }, failed(what, error, refresh)));
    }
  }
  poll(signal, refresh, pause);
  return Object.assign(h("div", { class: "stack" }, warning, content), { refresh });
}

/**
 * For a screen that does not refresh: says so while `check` fails.
 * @param {AbortSignal} signal
 * @param {() => Promise<unknown>} check
 */
export function outageNotice(signal, check) {
  const warning = h("div");
  const look = () =>
    check().then(
      () => update(warning),
      (error) => update(warning, outOfDate(error)),
    );
  // The screen's own requests cover the start.
  sleep(OUTAGE_CHECK_MS).then(() => poll(signal, look, OUTAGE_CHECK_MS));
  return warning;
}

/** @param {unknown} error */
const outOfDate = (error) => notice("amber", `This is out of date. ${messageOf(error)} Trying again…`);
