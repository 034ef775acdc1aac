// @vercel/cosmosdb-server on loopback, mended where the app depends on it. Usage: node cosmos.js CONSISTENCY http|https
// It prints its port. The mends replace the package's own modules, so its version is pinned.
const path = require("path");

const lib = path.dirname(require.resolve("@vercel/cosmosdb-server"));
const [consistency, scheme] = process.argv.slice(2);
const PARTITION_HEADER = "x-ms-documentdb-partitionkey";
const BATCH_OPERATIONS = 100;
const BATCH_BYTES = 1_200_000;

function mend(name, replacement) {
  const exported = require(path.join(lib, name));
  const original = exported.default;
  exported.default = (...args) => replacement(original, ...args);
  return exported.default;
}

function refuse(response, status, message) {
  response.statusCode = status;
  return { message };
}

function noContainer(response) {
  response.setHeader("x-ms-substatus", "1003");
  return refuse(response, 404, "no such container");
}

// A body can be read only once, and the mends read it before the package does.
const readBody = mend("json", (original, request) => (request.body ??= original(request)));

mend("handler/read-meta", async (original, ...args) => {
  const account = await original(...args);
  return { ...account, userConsistencyPolicy: { defaultConsistencyLevel: consistency } };
});

// The package answers 500 to a read of an absent item.
mend("handler/read-document", (original, account, request, response, names) => {
  const collection = account.database(names.dbId).collection(names.collId);
  if (!collection.read()) return noContainer(response);
  const partition = JSON.parse(request.headers[PARTITION_HEADER])[0];
  if (!collection.document(names.docId, partition).read()) return refuse(response, 404, "no such item");
  return original(account, request, response, names);
});

// The package has no rollback, so every condition is checked first, with no other request running in between.
mend("handler/batch-documents", async (_original, account, request, response, { dbId, collId }) => {
  const operations = await readBody(request);
  const collection = account.database(dbId).collection(collId);
  const partition = JSON.parse(request.headers[PARTITION_HEADER])[0];
  if (!collection.read()) return noContainer(response);
  if (Number(request.headers["content-length"]) > BATCH_BYTES) return refuse(response, 413, "batch too large");
  if (operations.length > BATCH_OPERATIONS) return refuse(response, 400, "too many operations");
  const ids = operations.map(operation => operation.id ?? operation.resourceBody.id);
  if (new Set(ids).size < ids.length) return refuse(response, 400, "this mend takes each id once");

  const existing = ids.map(id => collection.document(id, partition).read());
  const failures = operations.map(({ operationType, resourceBody, ifMatch }, index) => {
    if (resourceBody && collection.documents._getPartition(resourceBody) !== partition) return 400;
    if (operationType === "Create") return existing[index] ? 409 : 0;
    if (operationType !== "Replace" && operationType !== "Delete") return 400;
    if (!existing[index]) return 404;
    return ifMatch && ifMatch !== existing[index]._etag ? 412 : 0;
  });
  const failed = failures.findIndex(Boolean);
  if (failed >= 0) {
    response.statusCode = 207;
    return failures.map((status, index) => ({ statusCode: index === failed ? status : 424 }));
  }
  return operations.map(({ operationType, resourceBody }, index) => {
    if (operationType === "Delete") {
      collection.documents.delete(ids[index], partition);
      return { statusCode: 204 };
    }
    const stored = collection.documents.upsert(resourceBody);
    return { statusCode: existing[index] ? 200 : 201, eTag: stored._etag, resourceBody: stored };
  });
});

// The package ignores a query's partition key header, and then refuses the query for having no partition.
mend("handler/query-documents", async (original, account, request, response, names) => {
  await readBody(request);
  request.headers["x-ms-documentdb-query-enablecrosspartition"] = "true";
  const collection = account.database(names.dbId).collection(names.collId);
  if (!request.headers[PARTITION_HEADER] || !collection.read()) return original(account, request, response, names);
  const partition = JSON.parse(request.headers[PARTITION_HEADER])[0];
  const all = collection.documents;
  const inPartition = [...all._data].filter(([, item]) => all._getPartition(item.read()) === partition);
  const documents = Object.assign(Object.create(all), { _data: new Map(inPartition) });
  const narrowed = Object.assign(Object.create(collection), { documents });
  return original({ database: () => ({ collection: () => narrowed }) }, request, response, names);
});

const server = require(path.join(lib, "index"))[scheme === "https" ? "createHttpsServer" : "createHttpServer"]({ keepAlive: true });
server.keepAliveTimeout = 600_000;
process.stdin.on("end", () => process.exit()).resume();
server.listen(0, "127.0.0.1", () => console.log(`listening on ${scheme}://127.0.0.1:${server.address().port}`));
