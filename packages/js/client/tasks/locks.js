// Holds a lock while a function runs, and renews it meanwhile.

/** @import { Session } from "../http/session.js" */
/** @import { LockOptions } from "../types.js" */

import { secondsToWait, waitingSession } from "../entries/waiting.js";
import { hasCode, ignoring, STOPS, StateError } from "../errors.js";
import { backoff } from "../http/retrying.js";
import { randomId } from "../ids.js";
import { platform } from "../platforms/current.js";
import { now, sleep } from "../timing.js";
import { Block, renewing } from "./block.js";

/** A lock that is in demand may be granted after its caller has gone, so that grant lapses unless it is renewed. */
const LEASE_AFTER_WAIT = 5;

/** @typedef {{ holder: string, lease: number, worker: string }} Asking */
/** @typedef {{ fence: number, since: number }} Grant `since` is a moment before the lease began. */

/**
 * @template T
 * @param {Session} session
 * @param {string} scope The path of a store or a task.
 * @param {string} name As it is written in a path.
 * @param {LockOptions} options
 * @param {(session: Session, fence: number, signal: AbortSignal) => T} work
 */
export async function holdLock(session, scope, name, options, work) {
  const { lease = 30, worker = platform.worker } = options;
  const [path, holder] = [`${scope}/locks/${name}`, randomId()];
  const release = (/** @type {Session} */ through, /** @type {number | undefined} */ fence) =>
    through.call("POST", `${path}/release`, { json: { holder, fence, final: true }, repeatable: true });

  const grant = await acquire(session, path, { holder, lease, worker }, options).catch(async (error) => {
    // A request that was cut short may have got the lock, or may yet. A release without a fence covers both.
    await release(session.tidying(), undefined).catch(() => {});
    throw error;
  });
  const { fence } = grant;
  const block = new Block(["lock_lost", ...STOPS]);
  const held = session.with({ blocks: [...session.blocks, block] });
  const renewals = keepRenewed(held, path, { holder, fence, lease }, grant.since, block);
  const guarded = held.with({ writeHeaders: { ...held.writeHeaders, "x-lock": name, "x-fence": `${fence}` } });
  const result = await block
    .run(() => work(guarded, fence, block.signal))
    .finally(async () => {
      await renewals;
      // After an outage the lease runs out by itself.
      await release(session.unguarded(), fence).catch((error) => block.notice(error));
    });
  if (block.stoppedBy) throw block.stoppedBy;
  return result;
}

/**
 * @param {Session} caller
 * @param {string} path
 * @param {Asking} asking
 * @param {LockOptions} options
 * @returns {Promise<Grant>}
 */
async function acquire(caller, path, asking, options) {
  const { session, deadline } = waitingSession(caller, options);
  const { holder, lease } = asking;
  const began = now();

  /** @param {number} waits @param {number} [leaseAfterWait] */
  async function ask(waits, leaseAfterWait) {
    const since = now();
    const json = { ...asking, leaseAfterWait, waited: Math.round((since - began) * 1000) / 1000 };
    const lock = await session.fetch("PUT", path, { json, query: { wait: waits }, waits, repeatable: true });
    return { fence: lock.fence, since, granted: (Date.parse(lock.expiresAt) - Date.parse(lock.acquired)) / 1000 };
  }

  for (let tries = 1; ; tries++) {
    const waits = secondsToWait(deadline);
    const due = now() + waits;
    try {
      const { fence, since, granted } = await ask(waits, Math.min(lease, LEASE_AFTER_WAIT));
      // A slow answer may have been a long wait, or have spent the lease on its way.
      if (granted >= lease - 0.001 && now() - since < lease / 3) return { fence, since };
      const [renewedAt, call] = [now(), { json: { holder, fence, lease }, repeatable: true }];
      const renewed = await session.call("POST", `${path}/renew`, call).catch(ignoring("lock_lost"));
      return renewed ? { fence, since: renewedAt } : await ask(0);
    } catch (error) {
      if (!hasCode(error, "lock_held") || now() >= deadline) throw error;
    }
    // An early refusal means that the app had no room for a waiter.
    await sleep(Math.min(backoff(tries), 1, due - now()), session.signal);
  }
}

/**
 * Renews the lease until the block is over, and stops the block if the lease runs out. It never rejects.
 * @param {Session} session
 * @param {string} path
 * @param {{ holder: string, fence: number, lease: number }} json
 * @param {number} since
 * @param {Block} block
 */
async function keepRenewed(session, path, json, since, block) {
  const { lease } = json;
  const lapse = () =>
    block.notice(new StateError("lock_lost", "The lock could not be renewed before its lease ended."));
  const lapseAfter = (/** @type {number} */ start) => setTimeout(lapse, Math.max(0, start + lease - now()) * 1000);
  let [due, lapsing] = [since + lease / 3, lapseAfter(since)];
  while (!block.signal.aborted) {
    try {
      await sleep(due - now(), block.signal);
      const sentAt = now();
      due = sentAt + Math.min(1, lease / 3);
      await renewing(session, lease).until(block.signal).call("POST", `${path}/renew`, { json, repeatable: true });
      clearTimeout(lapsing);
      [due, lapsing] = [sentAt + lease / 3, lapseAfter(sentAt)];
    } catch {
      // A refusal has reached the block through the session, and after an outage the next try is due soon.
    }
  }
  clearTimeout(lapsing);
}
