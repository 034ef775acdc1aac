import { findOtherTabs, session, useToken } from "../api/session.js";
import { fill, h } from "../lib/dom.js";
import { reload } from "../lib/router.js";
import { field, input } from "../ui/fields.js";
import { brand, reachText } from "../ui/shell.js";
import { notice } from "../ui/states.js";
import { button, text } from "../ui/widgets.js";

/** @param {HTMLElement} page @param {AbortSignal} signal */
export function signInScreen(page, signal) {
  const box = input("token", "", { type: "password", required: true });
  const problem = h("div", {}, session.ending && notice("red", text(session.ending), " Sign in with another token."));

  /** @param {SubmitEvent} event */
  function onsubmit(event) {
    event.preventDefault();
    // As it comes from a header, a settings file or a terminal that wrapped it.
    const token = box.value.replace(/^\s*bearer\s/i, "").replace(/[\s"']/g, "");
    if (/^[\w.-]+$/.test(token)) {
      useToken(token);
      reload();
    } else {
      fill(problem, notice("red", "This is not a token. One has three parts, joined by dots, and begins with eyJ."));
    }
  }

  const advice = ["Run ", h("code", {}, "taskstate console"), " to open this page signed in, or paste a token."];
  const form = h(
    "form",
    { class: "card stack", onsubmit },
    brand(),
    h("div", {}, h("h1", {}, "Sign in"), h("p", { class: "muted" }, advice)),
    problem,
    field("Token", box, "The console shows and does only what it allows, and forgets it when you close the tab."),
    h("button", { class: "button primary" }, "Sign in"),
    otherTabs(signal),
  );
  document.title = "Sign in · taskstate";
  fill(page, h("main", { class: "sign-in" }, form));
  box.focus();
}

/** Offers each token that another open tab is signed in with. @param {AbortSignal} signal */
function otherTabs(signal) {
  const [offers, ids] = [h("div", { class: "stack" }), new Set()];
  findOtherTabs((grant, join) => {
    if (ids.has(grant.id)) return;
    ids.add(grant.id);
    const note = h("small", {}, "As in another tab: ", reachText(grant));
    offers.append(h("div", { class: "field" }, button(`Continue as ${grant.name}`, null, join), note));
  }, signal);
  return offers;
}
