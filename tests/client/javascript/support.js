import assert from "node:assert/strict";
import { createServer } from "node:http";
import { dismiss, StateClient } from "taskstate";

export const client = new StateClient();
export const store = client.store();

/** Asserts that the promise rejects with this code, and with a message that fits. */
export const refused = (promise, code, message = /./) => assert.rejects(promise, { code, message });

/** As `refused`, for a write that its attempt goes on without. */
export const dismissed = (promise, code, message) => refused(promise, code, message).then(() => promise.catch(dismiss));

export async function all(items) {
  const found = [];
  for await (const item of items) found.push(item);
  return found;
}

export const aborted = (signal) => new Promise((resolve) => signal.addEventListener("abort", resolve));

/** Starts a server on loopback that answers in the app's place until the test ends. Returns its URL. */
export async function standIn(test, answer) {
  const server = createServer(answer);
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  test.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}
