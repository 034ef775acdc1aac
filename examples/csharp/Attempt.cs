using System.Text.Json.Nodes;

/// <summary>One run of a task. The app refuses its writes once a newer one has begun.</summary>
sealed class Attempt
{
    readonly Http http;
    readonly CancellationTokenSource over = new();
    volatile Refusal? endedBy;

    Attempt(Http http, JsonObject task)
    {
        this.http = http;
        Number = (long)task["attempt"]!;
        TaskId = (string)task["taskId"]!;
        Incarnation = (long)task["incarnation"]!;
    }

    public string TaskId { get; }
    public long Incarnation { get; }
    public long Number { get; }

    /// <summary>Fires when the attempt is over: taken over, canceled or finished.</summary>
    public CancellationToken Over => over.Token;

    /// <summary>Does the work as a new attempt. It returns only if the app has recorded the success.</summary>
    public static async Task Run(Http http, string taskId, int leaseSeconds, Func<Attempt, Task> work)
    {
        var path = $"/tasks/{Ids.InPath(taskId)}";
        var options = new { lease = leaseSeconds, worker = $"{Environment.MachineName}:{Environment.ProcessId}" };
        var task = await http.Send(new(HttpMethod.Post, $"{path}/attempts", options) { Named = true });
        var attempt = new Attempt(http, task);
        var heartbeats = Task.Run(() => attempt.SendHeartbeats(path, TimeSpan.FromSeconds(leaseSeconds / 3.0)));

        Exception? failure = null;
        try
        {
            await work(attempt);
        }
        catch (Exception error)
        {
            failure = error;
        }
        await attempt.over.CancelAsync();
        await heartbeats;
        if (attempt.endedBy is { } refusal) throw refusal;

        // The reason is only the error's type, because anyone with tasks:read sees it and a message may hold data.
        object report = failure is null
            ? new { status = "succeeded" }
            : new { status = "failed", failure = failure.GetType().Name };
        await http.Send(new(HttpMethod.Put, path, report) { Named = true, Attempt = attempt.Number });
        if (failure is not null) throw new Exception($"The attempt failed. {failure.Message}", failure);
    }

    public string PathOf(string stateId) =>
        $"/stores/DefaultStateStore/tasks/{Ids.InPath(TaskId)}/state/{Ids.InPath(stateId)}";

    /// <summary>The entry, or null if there is none.</summary>
    public async Task<JsonObject?> Get(string stateId)
    {
        try
        {
            return await http.Send(new(HttpMethod.Get, $"{PathOf(stateId)}?consistency=strong"), Over);
        }
        catch (Refusal refusal) when (refusal.Code == "not_found")
        {
            return null;
        }
    }

    /// <summary>Sends a write as this attempt, and fires <see cref="Over"/> if the answer ends the attempt.</summary>
    public async Task<JsonObject> Write(Request request, CancellationToken? stop = null)
    {
        try
        {
            return await http.Send(request with { Attempt = Number }, stop ?? Over);
        }
        catch (Refusal refusal) when (refusal.EndsAttempt)
        {
            endedBy ??= refusal;
            await over.CancelAsync();
            throw;
        }
    }

    /// <summary>Adds to a counter once for this key, which the app remembers for a day, and gives the sum.</summary>
    public async Task<long> Increment(string stateId, long amount, string key) =>
        (long)(await Write(new(HttpMethod.Patch, PathOf(stateId), new { increment = amount }) { Key = key }))["value"]!;

    async Task SendHeartbeats(string taskPath, TimeSpan interval)
    {
        var heartbeat = new Request(HttpMethod.Post, $"{taskPath}/heartbeat", new { })
        {
            // The time limit is short, because a heartbeat that hangs must leave time for the next.
            TimeLimit = TimeSpan.FromSeconds(Math.Max(2, interval.TotalSeconds)),
            Resend = false,
        };
        var pause = interval;
        while (!Over.IsCancellationRequested)
        {
            try
            {
                await Task.Delay(pause, Over);
                await Write(heartbeat);
                pause = interval;
            }
            catch (Exception error) when (error is NoAnswer or Refusal or OperationCanceledException)
            {
                // The work goes on without its lease, because the app refuses its writes if another attempt begins.
                pause = TimeSpan.FromSeconds(1);
            }
        }
    }
}
