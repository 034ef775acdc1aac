// Azurite's blob service, which takes Azurite's own options. With CREATE_ONLY_URLS set, it is mended in one way.

// Azurite refuses blocks under a create-only URL, so the app adds the right to write to an emulator's upload URLs. This
// mend takes back the part of that right which Azure would not give: to put a whole blob over one that exists.
function refuseOverwrites() {
  const blob = "azurite/dist/src/blob";
  const { prototype } = require(`${blob}/authentication/BlobSASAuthenticator`).default;
  const Operation = require(`${blob}/generated/artifacts/operation`).default;
  const StorageError = require(`${blob}/errors/StorageError`).default;
  const original = prototype.validate;
  prototype.validate = async function (request, context) {
    const valid = await original.call(this, request, context);
    const { account, container, blob: name } = context.context;
    const creates = valid && request.getQuery("sp") === "cw" && context.operation === Operation.BlockBlob_Upload;
    if (creates && (await this.blobExist(account, container, name))) {
      throw new StorageError(403, "UnauthorizedBlobOverwrite", "This URL cannot overwrite a blob.", context.contextId);
    }
    return valid;
  };
}

if (process.env.CREATE_ONLY_URLS) refuseOverwrites();
process.stdin.on("end", () => process.exit()).resume();
require("azurite/dist/src/blob/main");
