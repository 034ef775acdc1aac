using System.Security.Cryptography;
using System.Text;
using System.Text.Json;
using System.Text.Json.Nodes;

/// <summary>Files of any size, sent straight to storage with one block in memory at a time.</summary>
static class Uploads
{
    const int UsualBlockSize = 8 << 20, MostBlocks = 50_000;

    /// <summary>Saves a seekable stream as an entry that outlives the task's cleanup, and gives its SHA-256.</summary>
    public static async Task<string> UploadResult(this Attempt attempt, string stateId, Stream file, string contentType)
    {
        var uploads = $"{attempt.PathOf(stateId)}/uploads";
        var grant = await attempt.Write(new(HttpMethod.Post, uploads, new { contentType, keepAfterTask = true }));
        var upload = $"{uploads}/{grant["uploadId"]}";
        try
        {
            var sha256 = await SendBlocks(attempt, upload, grant, file);
            var sent = new { size = file.Length, sha256 };
            await attempt.Write(new(HttpMethod.Post, $"{upload}/complete", sent) { Named = true });
            return sha256;
        }
        catch
        {
            // The abort is sent once and may fail, because an abandoned upload also expires.
            Task abort = attempt.Write(new(HttpMethod.Delete, upload) { Resend = false }, CancellationToken.None);
            await abort.ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
            throw;
        }
    }

    static async Task<string> SendBlocks(Attempt attempt, string upload, JsonObject grant, Stream file)
    {
        var headers = grant["headers"].Deserialize<Dictionary<string, string>>()!;
        headers.Remove("x-ms-blob-type");
        var renewAt = Halfway(grant);
        var blockSize = Math.Max(UsualBlockSize, file.Length / MostBlocks + 1);
        var list = new StringBuilder();
        using var hash = IncrementalHash.CreateHash(HashAlgorithmName.SHA256);

        for (file.Position = 0; file.Position < file.Length;)
        {
            var offset = file.Position;
            var id = Convert.ToBase64String(BitConverter.GetBytes(offset));
            var block = new byte[Math.Min(blockSize, file.Length - offset)];
            await file.ReadExactlyAsync(block, attempt.Over);
            hash.AppendData(block);
            list.Append($"<Latest>{id}</Latest>");
            var place = new Dictionary<string, string> { ["X-Block-Offset"] = $"{offset}" };
            var status = await Put($"comp=block&blockid={Uri.EscapeDataString(id)}", place, block);
            if (status >= 300) throw new IOException($"Storage refused a block with {status}.");
        }
        // The list's status is left to the completion, because a resend is refused if the first send arrived.
        await Put("comp=blocklist", headers, Encoding.UTF8.GetBytes($"<BlockList>{list}</BlockList>"));
        return Ids.Hex(hash.GetHashAndReset());

        async Task<int> Put(string query, Dictionary<string, string> withHeaders, byte[] body)
        {
            if (DateTimeOffset.UtcNow >= renewAt)
            {
                grant = await attempt.Write(new(HttpMethod.Post, $"{upload}/renew"));
                renewAt = Halfway(grant);
            }
            return await Http.PutInStorage($"{grant["url"]}&{query}", withHeaders, body, attempt.Over);
        }
    }

    static DateTimeOffset Halfway(JsonObject grant) =>
        DateTimeOffset.UtcNow + ((DateTimeOffset)grant["expiresAt"]! - DateTimeOffset.UtcNow) / 2;
}
