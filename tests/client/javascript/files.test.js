import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { createReadStream } from "node:fs";
import { readdir, readFile, writeFile } from "node:fs/promises";
import { Readable } from "node:stream";
import { test } from "node:test";
import { inspect } from "node:util";
import { StateClient } from "taskstate";
import { Sha256 } from "../../../packages/js/client/platforms/sha256.js";
import { refused, standIn, store } from "./support.js";

const TWO_BLOCKS = randomBytes(9 * 2 ** 20);
const textOf = async (id) => Buffer.from(await store.downloadBytes(id)).toString();

test("every kind of source, and sizes around each limit", async () => {
  await writeFile("source", "a😀");
  const sources = ["source", createReadStream("source"), new Blob(["a😀"]), new Blob(["a😀"]).stream()];
  for (const source of [...sources, Buffer.from("a😀"), Readable.from(["a\ud83d", "\ude00"])]) {
    await store.upload("file", source, { tags: { a: "b:c" } });
    assert.equal(await textOf("file"), "a😀");
  }
  for (const size of [0, 64 * 1024 - 1, 64 * 1024, 8 * 2 ** 20, TWO_BLOCKS.length]) {
    let sent;
    const progress = (bytes) => {
      sent = bytes;
    };
    await store.upload("file", TWO_BLOCKS.subarray(0, size), { progress });
    await store.download("file", "copy");
    assert.ok(sent === size && TWO_BLOCKS.subarray(0, size).equals(await readFile("copy")));
  }
  await refused(store.upload("file", TWO_BLOCKS, { createOnly: true }), "precondition_failed");
  await refused(store.value("file"), "invalid_request", /holds a file/);
});

test("a web stream that was read or canceled is no empty file, and an empty one is", async () => {
  for (const use of [(body) => new Response(body).text(), (body) => body.cancel()]) {
    const { body } = new Response("rows");
    await use(body);
    await refused(store.upload("used", body), "invalid_request", /used up/);
  }
  assert.equal((await store.upload("used", new Blob([]).stream())).size, 0);
});

test("a source that fails, stalls or is used up replaces nothing", async () => {
  const stream = Readable.from(["old"]);
  await store.upload("kept", stream);
  await refused(store.upload("kept", stream), "invalid_request", /used up/);
  await assert.rejects(store.upload("kept", "no-such-file"), { code: "ENOENT" });
  await refused(store.upload("kept", [1, 2]), "invalid_request");
  const stop = new AbortController();
  async function* halfWay(then) {
    yield TWO_BLOCKS;
    await then();
  }
  await assert.rejects(
    store.upload(
      "kept",
      halfWay(() => Promise.reject(new Error("The disk broke."))),
    ),
    /disk broke/,
  );
  const stalling = halfWay(() => new Promise(() => stop.abort()));
  await assert.rejects(store.upload("kept", stalling, { signal: stop.signal }), { name: "AbortError" });
  const silent = new Readable({ read() {} });
  const later = new AbortController();
  setTimeout(() => later.abort());
  await assert.rejects(store.upload("kept", silent, { signal: later.signal }), { name: "AbortError" });
  assert.deepEqual([silent.destroyed, await textOf("kept")], [true, "old"]);
});

test("a download that is damaged or refused leaves the path as it was, and shows no signed URL", async (t) => {
  const entry = await store.upload("whole", TWO_BLOCKS.subarray(0, 2 ** 21));
  let status = 200;
  const url = await standIn(t, ({ url: path, headers }, response) => {
    const echo = {
      "x-client-request-id": headers["x-client-request-id"] ?? headers["x-ms-client-request-id"],
    };
    if (path.startsWith("/storage/")) response.writeHead(status, echo).end(Buffer.alloc(entry.size));
    else response.writeHead(200, echo).end(`${JSON.stringify({ entry, url: `${url}/storage/a?sig=SECRET` })}\n`);
  });
  const other = new StateClient({ url, retries: 0 }).store();
  await writeFile("target", "old");
  await refused(other.download("whole", "target"), "checksum_mismatch");
  for (status of [403, 500])
    await assert.rejects(other.download("whole", "target"), (error) => !inspect(error).includes("SECRET"));
  assert.equal(await readFile("target", "utf8"), "old");
  assert.deepEqual(
    (await readdir(".")).filter((name) => name.endsWith(".part")),
    [],
  );
});

test("a small file that is damaged or cut short is refused", async (t) => {
  const entry = await store.upload("small", Buffer.from("a\nb"));
  let content = "a\nb";
  const url = await standIn(t, ({ headers }, response) => {
    response.writeHead(200, { "x-client-request-id": headers["x-client-request-id"] });
    response.end(`${JSON.stringify({ entry, url: null })}\n${content}`);
  });
  const other = new StateClient({ url }).store();
  assert.equal((await other.downloadBytes("small")).length, 3);
  for (content of ["a\nc", "a\n", ""]) await refused(other.downloadBytes("small"), "checksum_mismatch");
});

test("a browser's hash is SHA-256, however the bytes are cut", () => {
  for (const size of [...Array(200).keys(), TWO_BLOCKS.length]) {
    const [bytes, hash, cut] = [TWO_BLOCKS.subarray(0, size), new Sha256(), Math.floor(size / 3)];
    for (const piece of [bytes.subarray(0, cut), bytes.subarray(cut)]) hash.update(piece);
    assert.ok(createHash("sha256").update(bytes).digest().equals(hash.digest()), `${size} bytes`);
  }
});
