// A task's attempts, each with the steps that it finished, on one axis of time.

/** @import { Step } from "../../api/steps.js" */
/** @import { Place, Schemas, Task } from "../../api/types.js" */
/** @import { Tone } from "../../ui/widgets.js" */

import { can, reachesTask } from "../../api/session.js";
import { MOST_STEPS } from "../../api/steps.js";
import { troubleOf } from "../../api/tasks.js";
import { now } from "../../lib/clock.js";
import { h } from "../../lib/dom.js";
import { count, counted, date, elapsed, percent } from "../../lib/format.js";
import { live, notice } from "../../ui/states.js";
import { anchor, button, card, muted, text } from "../../ui/widgets.js";
import { browserAddress } from "../addresses.js";
import { STATUSES, statusBadge, TROUBLES } from "./parts.js";
import { askToForget, showTraceback, stepResult } from "./step-parts.js";
import { StepReader } from "./step-reader.js";

const REFRESH_MS = 4000;
/** Of an attempt's steps, only the last ones show until the others are asked for. */
const LAST_STEPS = 12;

/** @typedef {Schemas["AttemptInfo"]} Attempt */
/** @typedef {(start: number, end: number, tone: Tone) => HTMLElement} Bar */

/** @param {() => Promise<Task | null>} latest @param {Place[]} places @param {AbortSignal} signal */
export function timeline(latest, places, signal) {
  const reader = new StepReader(places, signal);
  /** The attempts whose steps all show. @type {Set<number>} */
  const unfolded = new Set();

  async function render() {
    const { task, steps, cut, problems } = await reader.read(latest);
    if (!task || (task.attempts.length === 0 && steps.length === 0 && problems.length === 0)) return null;
    const known = new Set(task.attempts.map(({ attempt }) => attempt));
    const byAttempt = Map.groupBy(steps, (step) => (known.has(step.attempt) ? step.attempt : 0));
    /** @param {number} attempt */
    const shownOf = (attempt) => (byAttempt.get(attempt) ?? []).slice(unfolded.has(attempt) ? 0 : -LAST_STEPS);
    await reader.readResults([0, ...known].flatMap(shownOf));

    const times = [
      ...task.attempts.flatMap((attempt) => spanOf(task, attempt)),
      ...steps.map((step) => step.finished),
      ...(byAttempt.get(0) ?? []).map((step) => step.started || step.finished),
    ];
    const [first, last] = [Math.min(...times), Math.max(...times)];
    const share = (/** @type {number} */ time) => Math.max(0, time - first) / (last - first || 1);
    /** @type {Bar} */
    const bar = (start, end, tone) =>
      h("div", { class: `track tone-${tone}`, style: `--from: ${share(start)}; --to: ${share(end)}` });

    /** @param {number} attempt */
    function stepRows(attempt) {
      const shown = shownOf(attempt);
      const hidden = (byAttempt.get(attempt)?.length ?? 0) - shown.length;
      const unfold = () => unfolded.add(attempt) && region.refresh();
      const more = button(`Show ${counted(hidden, "earlier step")}`, null, unfold, "quiet");
      return [
        hidden > 0 && h("li", { class: "step", "data-key": `more ${attempt}` }, more),
        ...shown.map((step) => stepRow(step, bar, reader.resultOf(step))),
      ];
    }

    const rows = task.attempts.flatMap((attempt) => [
      attemptRow(task, attempt, bar, places),
      ...stepRows(attempt.attempt),
    ]);
    const others = byAttempt.has(0) && h("li", { class: "attempt strong" }, "Steps of no attempt in the history");
    const dropped = (task.attempts[0]?.number ?? 1) - 1;
    return [
      ...problems.map((problem) => notice("amber", text(problem))),
      times.length > 0 &&
        card(
          "Timeline",
          `${date(first)} · ${elapsed(last - first)} in all`,
          h("ol", { class: "timeline" }, others, stepRows(0), rows),
          dropped > 0 && h("footer", {}, `The history has dropped ${counted(dropped, "earlier attempt")}.`),
          cut.map((place) =>
            h(
              "footer",
              {},
              `Of the steps in ${place.store}, only the first ${count(MOST_STEPS)} by name are here.`,
              anchor(browserAddress(place, { prefix: "step::" }), "Browse them all"),
            ),
          ),
        ),
    ];
  }

  const region = live("the timeline", signal, render, REFRESH_MS);
  return region;
}

/** An attempt that has lost its lease without an end is drawn up to its last heartbeat. @param {Task} task @param {Attempt} attempt */
function spanOf(task, { started, ended }) {
  const isSilent = task.stale || task.leaseExpiresAt === null;
  const end = ended ?? (isSilent ? task.lastHeartbeat : null);
  return [Date.parse(started), end ? Date.parse(end) : now()];
}

/** @param {Task} task @param {Attempt} attempt @returns {{ label: string, tone: Tone }} */
function lookOf(task, { outcome }) {
  if (outcome === "superseded") return { label: "Taken over", tone: "amber" };
  const trouble = outcome === "running" && troubleOf(task);
  return trouble ? TROUBLES[trouble] : STATUSES[outcome];
}

/** @param {Task} task @param {Attempt} attempt @param {Bar} bar @param {Place[]} places */
function attemptRow(task, attempt, bar, places) {
  const { number, worker, progress, failure, outcome } = attempt;
  const [start, end] = spanOf(task, attempt);
  const look = lookOf(task, attempt);
  const reached = [progress?.fraction != null && percent(progress.fraction), progress?.message];
  const hasTraceback = outcome === "failed" && places.length > 0 && can("sensitive:read");
  return h(
    "li",
    { class: "attempt", "data-key": `attempt ${attempt.attempt}` },
    h(
      "div",
      {},
      h("div", { class: "row" }, h("strong", {}, `Attempt ${number}`), statusBadge(look)),
      h("p", { class: "muted small" }, worker && [text(worker), " · "], date(start)),
    ),
    bar(start, end, look.tone),
    h("span", { class: "number" }, elapsed(end - start)),
    h(
      "div",
      { class: "result" },
      failure && h("p", { class: `reason text tone-${look.tone}` }, failure),
      progress && h("p", { class: "muted text" }, reached.filter(Boolean).join(" · ")),
    ),
    h("div", {}, hasTraceback && button("Traceback", null, () => showTraceback(places, number), "quiet")),
  );
}

/** @param {Step} step @param {Bar} bar @param {string | undefined} json */
function stepRow(step, bar, json) {
  const { name, started, finished, entry } = step;
  const mayForget = can("state:delete") && reachesTask(entry.taskId ?? "");
  return h(
    "li",
    { class: "step", "data-key": `${entry.stateStoreName} ${entry.stateId}` },
    h("div", {}, text(name)),
    bar(started || finished, finished, "green"),
    h("span", { class: "number" }, started ? elapsed(finished - started) : muted("—")),
    h("div", { class: "result" }, stepResult(entry, json)),
    h("div", {}, mayForget && button("Forget", null, () => askToForget(step), "quiet")),
  );
}
