using System.Text.Json;
using System.Text.Json.Nodes;

/// <summary>Steps with small JSON results, stored so that any language's client replays them.</summary>
static class Steps
{
    /// <summary>
    /// Gives the step's stored result, or else runs it and stores that. The function gets the step's key, which is the
    /// same in every attempt, as an idempotency key for its side effect.
    /// </summary>
    public static async Task<T> Step<T>(
        this Attempt attempt, string name, object[] arguments, Func<string, Task<T>> function)
    {
        var id = Ids.OfStep(name);
        var tags = new Dictionary<string, string>
        {
            ["result"] = "json",
            ["arguments"] = Ids.HashOfArguments(arguments),
            ["started"] = $"{DateTime.UtcNow:O}",
            ["attempt"] = $"{attempt.Number}",
            ["incarnation"] = $"{attempt.Incarnation}",
        };

        var stored = await attempt.Get(id);
        if (stored is not null && IsCurrent(stored)) return Replay(stored);

        Console.WriteLine($"Running the step {name}.");
        var value = await function(Ids.StepKey(attempt.TaskId, attempt.Incarnation, id));
        // A stored step is replaced here, because it was kept from an earlier task with the same id.
        object save = stored is null
            ? new { value, tags, ttl = -1, concurrency = "firstWrite" }
            : new { value, tags, ttl = -1, etag = (string)stored["etag"]! };
        try
        {
            await attempt.Write(new(HttpMethod.Put, attempt.PathOf(id), save) { Named = true });
            return value;
        }
        catch (Refusal refusal) when (refusal.Code == "precondition_failed")
        {
            if (await attempt.Get(id) is { } first && IsCurrent(first)) return Replay(first);
            throw;
        }

        bool Matches(JsonObject entry, string tag) =>
            (string?)entry["tags"]?[tag] is not { } theirs || theirs == tags[tag];

        bool IsCurrent(JsonObject entry) => !(bool)entry["keepAfterTask"]! || Matches(entry, "incarnation");

        T Replay(JsonObject entry)
        {
            if (!Matches(entry, "arguments"))
                throw new InvalidOperationException($"The step {name} was stored with other arguments.");
            if ((bool)entry["hasBlob"]!) throw new NotSupportedException($"The step {name} was stored as a file.");
            return entry["value"].Deserialize<T>()!;
        }
    }
}
