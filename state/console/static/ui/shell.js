// The frame around every screen.

/** @import { Schemas } from "../api/types.js" */
/** @import { Values } from "../lib/router.js" */
/** @import { IconName } from "./icons.js" */

import { boundTask, can, seesAllTenants, session, signOut } from "../api/session.js";
import { ALL_TENANTS, NO_TENANT } from "../api/tenants.js";
import { h } from "../lib/dom.js";
import { link } from "../lib/router.js";
import { icon } from "./icons.js";
import { tenantName } from "./owners.js";
import { button, moment, text } from "./widgets.js";

const THEME = "taskstate theme";
const LOGO = new URL("../logo.svg", import.meta.url).href;
const root = document.documentElement;

root.dataset.theme = localStorage.getItem(THEME) ?? "";

export const brand = () =>
  h("div", { class: "brand" }, h("img", { src: LOGO, alt: "", width: 26, height: 26 }), h("span", {}, "taskstate"));

/** @param {string} section @param {string | null | undefined} tenant @param {HTMLElement} main */
export function shell(section, tenant, main) {
  // The browser shows one tenant at a time, so there "no tenant" is where a token for all of them starts.
  const isAll = seesAllTenants() && (tenant === ALL_TENANTS || tenant === NO_TENANT);
  const lists = { tenant: isAll ? ALL_TENANTS : tenant };
  const keys = { store: session.stores[0], tenant: isAll ? NO_TENANT : tenant, task: boundTask() };
  /** @param {string} screen @param {IconName} symbol @param {string} label @param {Values} values */
  const item = (screen, symbol, label, values) =>
    h("a", { href: link(screen, values), "aria-current": screen === section && "page" }, icon(symbol), label);
  return h(
    "div",
    { class: "shell" },
    h(
      "aside",
      { class: "sidebar" },
      button("Skip to the content", null, () => main.focus(), "skip"),
      brand(),
      tenant && h("p", { class: "tenant" }, h("span", { class: "muted small" }, "Tenant "), tenantName(tenant)),
      h(
        "nav",
        { "aria-label": "Screens" },
        !boundTask() && item("", "overview", "Overview", lists),
        can("tasks:read") && item("tasks", "tasks", boundTask() ? "Task" : "Tasks", lists),
        can("state:read") && item("browse", "store", "Browser", keys),
      ),
      h(
        "footer",
        {},
        identity(),
        h(
          "div",
          { class: "row" },
          button("Theme", "theme", switchTheme, "quiet"),
          button("Sign out", "leave", signOut, "quiet"),
        ),
      ),
    ),
    main,
  );
}

/** @param {Schemas["TokenInfo"]} grant */
export function reachText({ isolationKey, scopes }) {
  const reach = isolationKey === ALL_TENANTS ? "Any tenant" : tenantName(isolationKey ?? NO_TENANT);
  return [reach, " · ", scopes.includes("*") ? "all scopes" : scopes.join(", ")];
}

function identity() {
  if (!session.grant) return null;
  const { name, expiresAt } = session.grant;
  return h(
    "div",
    { class: "identity small" },
    h("p", { class: "strong" }, text(name)),
    h("p", { class: "muted" }, reachText(session.grant)),
    h("p", { class: "muted" }, "Token ends ", moment(expiresAt)),
  );
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const wanted = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = wanted === system ? "" : wanted;
  localStorage.setItem(THEME, root.dataset.theme);
}
