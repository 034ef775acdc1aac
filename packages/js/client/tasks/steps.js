// One call of a step: a replay of the stored result, or else a run of the function and a create-only save.

/** @import { Session } from "../http/session.js" */
/** @import { Entry, Id, StepOptions, Value } from "../types.js" */
/** @import { Attempt } from "./attempt.js" */
/** @import { Write } from "./block.js" */

import { bytesOf, sha256, textOf } from "../bytes.js";
import { valueIn } from "../entries/reading.js";
import { MOST_VALUE_BYTES } from "../entries/sending.js";
import { frozenValue, writeEntry } from "../entries/writing.js";
import { hasCode, ignoring, invalid, StateError, shown } from "../errors.js";
import { downloadBytes } from "../files/downloading.js";
import { upload, uploadFrom } from "../files/uploading.js";
import { namingEntryWrite } from "../http/write-names.js";
import { idText, inPath, taskPath } from "../ids.js";
import { isBytes, parse, stringify } from "../json.js";
import { only, requireFunction, saveFields } from "../options.js";
import { unlessAborted } from "../timing.js";
import { Block } from "./block.js";
import { runAsStep } from "./context.js";
import { findStep, KnownSteps } from "./known-steps.js";
import { argumentsDigest, listedStepId, stepId } from "./step-format.js";

/**
 * @typedef {{ session: Session, scope: string, store: string, attempt: Attempt }} Place Where steps are stored, and as
 * whom.
 */

/**
 * @param {Place} place
 * @param {Id | StepOptions} step
 * @param {(...args: Value[]) => Value} work
 * @param {unknown[]} args
 * @param {boolean} asFile Whether `work` gives the source of a file, and the step's result is that file's entry.
 */
export function runStep(place, step, work, args, asFile) {
  const options = typeof step === "object" ? step : { name: step };
  const { session, scope } = place;
  const write = {
    what: `step ${shown(options?.name)}`,
    once: `${session.isolationKey} ${scope} ${String(options?.name)}`,
  };
  return Block.track(session, write, () => replayOrRun(place, options, work, args, asFile, write));
}

/**
 * @param {Place} place
 * @param {StepOptions} options
 * @param {(...args: Value[]) => Value} work
 * @param {unknown[]} args
 * @param {boolean} asFile
 * @param {Write} write
 */
async function replayOrRun(place, options, work, args, asFile, write) {
  const { session, scope, attempt } = place;
  const {
    name: given,
    ttl = -1,
    ...settings
  } = only(options, "name", "keepAfterTask", "ttl", "sensitive", "contentType");
  const name = idText(given, "step's name");
  requireFunction(work, "What follows a step's name");
  if (attempt.stoppedBy) throw attempt.stoppedBy;
  const { owner } = attempt;
  const above = session.guardedBy ? [owner, session.guardedBy.owner] : [owner];
  // Only the attempt's end stops a step. The step around it is a guess, which a shared queue gets wrong.
  const { stepSignal } = owner;
  const [digest, { id, tags: nameTag }] = [argumentsDigest(name, args), stepId(name)];
  const path = `${scope}/state/${inPath(id)}`;

  /** @param {Entry} entry */
  async function replay(entry) {
    const kind = entry.tags.result ?? (entry.hasBlob ? "bytes" : "json");
    const changed = (/** @type {string} */ how) => new StateError("step_changed", `The step ${shown(name)} ${how}.`);
    if ((entry.tags.arguments ?? digest) !== digest) throw changed("was stored with other arguments. Forget it first");
    if ((kind === "file") !== asFile) throw changed(`was stored by \`${asFile ? "step" : "stepFile"}\``);
    if (asFile) return entry;
    if (!entry.hasBlob) return valueIn(entry);
    const bytes = await downloadBytes(session, path);
    return kind === "bytes" ? bytes : parse(textOf(bytes));
  }

  /** @param {(result: Value) => Value} [finish] Counts as a part of the function. */
  async function callWork(finish = (result) => result) {
    try {
      // The loser of a `Promise.race` may never end, so the attempt does not wait for it, and its result is not stored.
      stepSignal.throwIfAborted();
      const working = runAsStep(new Block([], above), async () => finish(await work(...args)));
      return await unlessAborted(working, stepSignal);
    } catch (error) {
      // Each step gets an error of its own, so that dismissing one dismisses no other.
      if (stepSignal.aborted) throw new StateError("block_ended", "The step outlasted its attempt. Await each step.");
      write.inFunction = true;
      throw error;
    }
  }

  /** @param {Entry} [replacing] */
  async function run(replacing) {
    /** @type {Record<string, string>} */
    const tags = { ...nameTag, arguments: digest, started: new Date().toISOString() };
    if (attempt.number) tags.attempt = `${attempt.number}`;
    if (attempt.incarnation || settings.keepAfterTask) tags.incarnation = `${await incarnationOf(place)}`;
    const condition = replacing ? { etag: replacing.etag } : { createOnly: true };
    const saving = { keepAfterTask: false, sensitive: false, ...settings, ...condition, ttl };
    const optionsFor = (/** @type {string} */ kind) => ({ ...saving, tags: { ...tags, result: kind } });
    try {
      // A generator or a stream runs the caller's code while it is read, so the reading is a part of the function.
      if (asFile) return await uploadFrom(session, path, callWork, optionsFor("file"));
      return await store(session, path, await callWork(), optionsFor);
    } catch (error) {
      // If another attempt's call has stored its result first, that one counts.
      const winner = hasCode(error, "precondition_failed") && (await findStep(session, scope, id));
      if (!winner || winner.etag === replacing?.etag) throw error;
      return replay(winner);
    }
  }

  const known = knownSteps(place);
  const repeated = () =>
    new StateError(
      "step_repeated",
      `This attempt has already begun the step ${shown(name)}. Give each call its own name.`,
    );
  if (known?.begun.has(id)) throw repeated();
  known?.begun.add(id);
  try {
    const entry = await (known ? known.find(session, scope, id) : findStep(session, scope, id));
    if (!known && attempt.number && entry?.tags.attempt === `${attempt.number}`) throw repeated();
    if (!entry || (await isOfEarlierRun(place, entry))) return await run(entry);
    const replayed = await replay(entry).catch(ignoring("not_found"));
    return replayed === undefined ? await run() : replayed;
  } catch (error) {
    known?.begun.delete(id); // the program may catch the error, and try the step again
    throw error;
  }
}

/**
 * Stores a result, and returns it as a replay would.
 * @param {Session} session
 * @param {string} path
 * @param {Value} result
 * @param {(kind: string) => import("../types.js").UploadOptions} optionsFor
 */
async function store(session, path, result, optionsFor) {
  if (isBytes(result)) {
    if (!(result instanceof Uint8Array || result instanceof ArrayBuffer)) {
      throw invalid(`A step's result is JSON or a Uint8Array, and ${shown(result)} would come back as its bytes.`);
    }
    const bytes = bytesOf(result).slice();
    await upload(session, path, bytes, optionsFor("bytes"));
    return bytes;
  }
  const [value, options] = [frozenValue(result ?? null), optionsFor("json")];
  const bytes = bytesOf(value.text);
  if (bytes.length > MOST_VALUE_BYTES)
    await upload(session, path, bytes, { ...options, contentType: "application/json" });
  else await writeEntry(session, "PUT", path, { ...saveFields(options), value });
  return parse(value.text);
}

/** @param {Place} place @param {Id} name */
export async function stepKey(place, name) {
  const { id } = stepId(idText(name, "step's name"));
  return sha256(stringify([place.attempt.taskId, await incarnationOf(place), id])).slice(0, 32);
}

/** @param {Place} place @param {Id} name */
export async function forgetStep(place, name) {
  const id = listedStepId(idText(name, "step's name"));
  const path = `${place.scope}/state/${inPath(id)}`;
  const reply = await namingEntryWrite(undefined, (name) => place.session.call("DELETE", path, { name }));
  knownSteps(place)?.touched.add(id);
  knownSteps(place)?.begun.delete(id);
  return reply.headers["x-deleted"] === "true";
}

/**
 * Undefined outside the process that began the attempt. Another process reads each step by itself.
 * @param {Place} place
 */
function knownSteps({ attempt: { steps }, store }) {
  if (steps && !steps.has(store)) steps.set(store, new KnownSteps());
  return steps?.get(store);
}

/**
 * Whether the entry was kept from before the task started afresh. A fresh run does every step again.
 * @param {Place} place
 * @param {Entry} entry
 */
const isOfEarlierRun = async (place, { keepAfterTask, tags }) =>
  keepAfterTask && tags.incarnation !== undefined && tags.incarnation !== `${await incarnationOf(place)}`;

/** @param {Place} place @returns {Promise<number>} */
const incarnationOf = async ({ session, attempt }) =>
  attempt.incarnation ?? (await session.fetch("GET", taskPath(attempt.taskId))).incarnation;
