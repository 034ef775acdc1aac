// A worker for one message of a queue, written from docs/reference/protocol.md. It counts the lines of some files, and keeps a
// zip of them as the task's result. Kill it and run it again: it goes on after its last finished step.
//
//   export TASKSTATE_URL=http://127.0.0.1:7071 TASKSTATE_TOKEN=...
//   dotnet run -- "Order 17" Program.cs Http.cs
//
// The task id keeps its case and may hold "::", so Python names the same task as exact("Order 17").
// The exit code is for the message: 0 acknowledge it, 65 dead-letter it, any other deliver it again.

using System.IO.Compression;

const int Acknowledge = 0, BadUsage = 64, DeadLetter = 65, DeliverAgain = 75;

var url = Environment.GetEnvironmentVariable("TASKSTATE_URL");
var token = Environment.GetEnvironmentVariable("TASKSTATE_TOKEN")?.Trim();
var leaseText = Environment.GetEnvironmentVariable("LEASE_SECONDS") ?? "60";
if (args is not [var taskId, _, ..] || url is null || token is null || !int.TryParse(leaseText, out var lease))
{
    Console.Error.WriteLine("Usage: TASKSTATE_URL=... TASKSTATE_TOKEN=... [LEASE_SECONDS=60] Worker TASK_ID FILE...");
    return BadUsage;
}

try
{
    await Attempt.Run(new Http(url, token), Ids.Exact(taskId), lease, attempt => CountAndArchive(attempt, args[1..]));
    Console.WriteLine("The task has succeeded.");
    return Acknowledge;
}
catch (Exception error)
{
    Console.Error.WriteLine(error.Message);
    return error switch
    {
        Refusal { Code: "task_completed" or "task_canceled" } => Acknowledge,
        Refusal { Code: "superseded", HasNewerAttempt: true } => Acknowledge,
        Refusal { Code: "no_more_attempts" } => DeadLetter,
        _ => DeliverAgain,
    };
}

static async Task CountAndArchive(Attempt attempt, string[] paths)
{
    foreach (var (path, number) in paths.Select((path, index) => (path, index + 1)))
    {
        var lines = await attempt.Step($"count-{number}", [path], _ => CountLines(path, attempt.Over));
        // The increment takes the step's key, because the worker may die after it and before the step is stored.
        var total = await attempt.Step($"add-{number}", [lines], key => attempt.Increment("lines", lines, key));
        Console.WriteLine($"{total} lines so far.");
    }
    await attempt.Step("archive", [.. paths], _ => Archive(attempt, paths));
}

static async Task<long> CountLines(string path, CancellationToken over)
{
    using var reader = File.OpenText(path);
    long lines = 0;
    while (await reader.ReadLineAsync(over) is not null) lines++;
    return lines;
}

static async Task<string> Archive(Attempt attempt, string[] paths)
{
    await using var file = File.Create(Path.GetTempFileName(), 4096, FileOptions.DeleteOnClose);
    using (var zip = new ZipArchive(file, ZipArchiveMode.Create, leaveOpen: true))
    {
        foreach (var path in paths)
        {
            await using var source = File.OpenRead(path);
            await using var member = zip.CreateEntry(Path.GetFileName(path)).Open();
            await source.CopyToAsync(member, attempt.Over);
        }
    }
    return await attempt.UploadResult("archive.zip", file, "application/zip");
}
