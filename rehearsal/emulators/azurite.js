// Azurite's blob service, which takes Azurite's own options. When BLOB_CHANGES names a file, it also behaves like Azure in
// two more ways. The mends replace the package's own methods, so its version is pinned.
const fs = require("fs");

const load = name => require(`azurite/dist/src/blob/${name}`).default;

// Has `then` run after each call of a method that succeeds, with that call's result and arguments.
function after(type, method, then) {
  const original = type.prototype[method];
  type.prototype[method] = async function (...args) {
    const result = await original.apply(this, args);
    await then.call(this, result, ...args);
    return result;
  };
}

// Azurite refuses blocks under a create-only URL, so the app adds the right to write to an emulator's upload URLs. This
// takes back the part of that right which Azure would not give: to put a whole blob over one that exists.
function refuseOverwrites() {
  const putBlob = load("generated/artifacts/operation").BlockBlob_Upload;
  const StorageError = load("errors/StorageError");
  after(load("authentication/BlobSASAuthenticator"), "validate", async function (valid, request, context) {
    const { account, container, blob } = context.context;
    const creates = valid && request.getQuery("sp") === "cw" && context.operation === putBlob;
    if (creates && (await this.blobExist(account, container, blob))) {
      throw new StorageError(403, "UnauthorizedBlobOverwrite", "This URL cannot overwrite a blob.", context.contextId);
    }
  });
}

// Azurite has no events, so each change for which Azure would send one becomes a line of JSON in the file.
function recordChanges(file) {
  const store = load("persistence/LokiBlobMetadataStore");
  const record = (kind, container, blob) => fs.appendFileSync(file, `${JSON.stringify([kind, container, blob])}\n`);
  for (const method of ["createBlob", "commitBlockList"]) {
    after(store, method, (_result, _context, blob) => record("BlobCreated", blob.containerName, blob.name));
  }
  after(store, "deleteBlob", (_result, _context, _account, container, blob) => record("BlobDeleted", container, blob));
}

if (process.env.BLOB_CHANGES) {
  refuseOverwrites();
  recordChanges(process.env.BLOB_CHANGES);
}
process.stdin.on("end", () => process.exit()).resume();
load("main");
