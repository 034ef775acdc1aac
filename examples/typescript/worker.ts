// A worker in TypeScript, typed by the app's OpenAPI document. It exports pages with a checkpoint after each, uploads
// a report straight to storage, and completes its task. Each run is an attempt: it resumes where the last one stopped,
// and if that one is still running, its writes are refused.
//
//     export TASKSTATE_URL=http://127.0.0.1:7071
//     export TASKSTATE_TOKEN=$(taskstate token create --name export --scopes state:read,state:write,tasks:write)
//     npm install && npm run build && node dist/worker.js export-12

import { createHash } from "node:crypto";
import createClient from "openapi-fetch";
import type { components, paths } from "./api.js";

type Problem = components["schemas"]["Problem"];

const PAGES = 5;
const LEASE_SECONDS = 60;
const STATE = "/api/v1/stores/{store}/tasks/{taskId}/state/{id}";

/** In this form, any id survives URL parsers and proxies, also `..` and one with a slash. */
const inPath = (id: string) => `::b64:${Buffer.from(id).toString("base64url")}`;

const task = { store: "DefaultStateStore", taskId: inPath(process.argv[2] ?? "export-12") };
const entry = (id: string) => ({ ...task, id: inPath(id) });
const api = createClient<paths>({
  baseUrl: process.env.TASKSTATE_URL,
  headers: { authorization: `Bearer ${process.env.TASKSTATE_TOKEN}` },
});

function ok<T>({ data, error }: { data?: T; error?: Problem }): T {
  if (data === undefined) throw new Error(`${error?.code}: ${error?.detail}`);
  return data;
}

async function readCheckpoint(): Promise<number> {
  const answer = await api.GET(STATE, { params: { path: entry("checkpoint") } });
  return answer.error?.code === "not_found" ? 0 : Number(ok(answer).value);
}

/** In one transaction, so that no crash leaves the checkpoint ahead of the pages. */
async function savePage(page: number): Promise<void> {
  ok(
    await api.POST("/api/v1/stores/{store}/tasks/{taskId}/transaction", {
      params: { path: task, header },
      body: {
        operations: [
          { op: "save", id: `page::${page}`, value: `${page},customer-${page},shipped` },
          { op: "save", id: "checkpoint", value: page + 1 },
        ],
      },
    }),
  );
}

async function readPages(): Promise<string> {
  const ids = Array.from({ length: PAGES }, (_, page) => `page::${page}`);
  const { results } = ok(
    await api.POST("/api/v1/stores/{store}/tasks/{taskId}/bulk/get", { params: { path: task }, body: { ids } }),
  );
  return results.map(({ entry, error }) => `${ok({ data: entry, error }).value}\n`).join("");
}

/** The bytes go to a signed URL, without the token. The entry appears only when the upload is completed. */
async function upload(id: string, text: string): Promise<components["schemas"]["Entry"]> {
  const ticket = ok(
    await api.POST(`${STATE}/uploads`, {
      params: { path: entry(id), header },
      body: { contentType: "text/csv", keepAfterTask: true },
    }),
  );
  const sent = await fetch(ticket.url, { method: "PUT", headers: ticket.headers, body: text });
  if (!sent.ok) throw new Error(`Storage answered ${sent.status}.`);
  return ok(
    await api.POST(`${STATE}/uploads/{uploadId}/complete`, {
      params: { path: { ...entry(id), uploadId: ticket.uploadId }, header },
      body: { sha256: createHash("sha256").update(text).digest("hex") },
    }),
  );
}

async function report(body: components["schemas"]["TaskBody"]): Promise<void> {
  ok(await api.PUT("/api/v1/tasks/{taskId}", { params: { path: task, header }, body }));
}

/** One that fails is made up for by the next. A superseded attempt learns of that from its next write. */
async function heartbeat(): Promise<void> {
  await api.POST("/api/v1/tasks/{taskId}/heartbeat", { params: { path: task, header }, body: {} }).catch(() => {});
}

const { attempt } = ok(
  await api.POST("/api/v1/tasks/{taskId}/attempts", { params: { path: task }, body: { lease: LEASE_SECONDS } }),
);
const header = { "X-Attempt": String(attempt) };
setInterval(heartbeat, (LEASE_SECONDS * 1000) / 3).unref();

const first = await readCheckpoint();
console.log(`starting at page ${first}`);
for (let page = first; page < PAGES; page++) await savePage(page);
const saved = await upload("report", await readPages());
await report({ status: "succeeded", cleanupStateAfterSeconds: 0 });
console.log(`kept ${saved.stateId}, of ${saved.size} bytes`);
