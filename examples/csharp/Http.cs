using System.Diagnostics;
using System.Text.Json;
using System.Text.Json.Nodes;
using Headers = System.Collections.Generic.Dictionary<string, string>;

/// <summary>The app's own "no".</summary>
sealed class Refusal(JsonObject problem) : Exception($"{problem["code"]}: {problem["detail"]}")
{
    public string Code { get; } = $"{problem["code"]}";
    public bool HasNewerAttempt { get; } = problem["newerAttempt"] is not null;
    public bool EndsAttempt => Code is "superseded" or "task_canceled";
}

/// <summary>No send got a final answer.</summary>
sealed class NoAnswer(string message) : Exception(message);

sealed record Request(HttpMethod Method, string Path, object? Body = null)
{
    public long? Attempt { get; init; }

    /// <summary>Whether the write gets a random name, so that its resends apply once.</summary>
    public bool Named { get; init; }

    /// <summary>A name that the program chose, so that a later delivery's repeat applies once too.</summary>
    public string? Key { get; init; }

    public bool Resend { get; init; } = true;
    public TimeSpan TimeLimit { get; init; } = TimeSpan.FromSeconds(10);
}

/// <summary>Requests to the app and to storage, with safe resends. No error holds the token or a signed URL.</summary>
sealed class Http(string appUrl, string token)
{
    static readonly TimeSpan Patience = TimeSpan.FromSeconds(30), BlockTimeLimit = TimeSpan.FromMinutes(2);

    // Redirects are not followed, because only a proxy or a login page sends one.
    static readonly HttpClient Client = new(new SocketsHttpHandler { AllowAutoRedirect = false })
    {
        Timeout = Timeout.InfiniteTimeSpan,
    };

    public async Task<JsonObject> Send(Request request, CancellationToken stop = default)
    {
        // 0x1E before the JSON saves the Functions host from parsing it.
        byte[]? body = request.Body is null ? null : [0x1E, .. JsonSerializer.SerializeToUtf8Bytes(request.Body)];
        var headers = new Headers { ["Authorization"] = $"Bearer {token}" };
        if (body is not null) headers["Content-Type"] = "application/json";
        if (request.Attempt is { } attempt) headers["X-Attempt"] = $"{attempt}";
        if (request.Named || request.Key is not null) headers["Idempotency-Key"] = request.Key ?? RandomId();

        var url = $"{appUrl.TrimEnd('/')}/api/v1{request.Path}";
        var began = DateTime.UtcNow;
        var mayHaveApplied = false;
        for (var sends = 1; ; sends++)
        {
            var id = headers["X-Client-Request-Id"] = RandomId();
            // The age is by the wall clock, because a stopwatch may stand still while the machine sleeps.
            var age = sends == 1 ? 0 : Math.Max(0.001, (DateTime.UtcNow - began).TotalSeconds);
            if (request.Named) headers["X-Write-Age"] = FormattableString.Invariant($"{age:0.###}");

            using var reply = await SendOnce(request.Method, url, headers, body, request.TimeLimit, stop);
            var answer = Header(reply, "X-Client-Request-Id") == id ? await Parse(reply!) : null;
            if (answer is not null && reply!.IsSuccessStatusCode) return answer;

            var code = answer?["code"]?.ToString();
            if (code is null or "outcome_unknown") mayHaveApplied = request.Method != HttpMethod.Get;
            else if (code is not ("throttled" or "unavailable" or "request_timeout" or "cleanup_in_progress"))
                throw new Refusal(answer!);

            if (!request.Resend || DateTime.UtcNow - began > Patience)
                throw new NoAnswer($"{request.Method} {request.Path} got {code ?? "no answer from the app"}."
                    + (mayHaveApplied ? " Its outcome is unknown." : ""));
            await Pause(sends, code is null ? null : reply!.Headers.RetryAfter?.Delta, stop);
        }
    }

    /// <summary>Puts bytes at a signed URL, without the token, and gives storage's status.</summary>
    public static async Task<int> PutInStorage(string url, Headers headers, byte[] body, CancellationToken stop)
    {
        var clock = Stopwatch.StartNew();
        for (var sends = 1; ; sends++)
        {
            var id = headers["x-ms-client-request-id"] = RandomId();
            using var reply = await SendOnce(HttpMethod.Put, url, headers, body, BlockTimeLimit, stop);
            var fromStorage = Header(reply, "x-ms-client-request-id") is { } echo
                ? echo == id
                : Header(reply, "x-ms-request-id") is not null;
            if (fromStorage && (int)reply!.StatusCode is not (429 or >= 500) and var status) return status;

            // A block gets three sends at least, because one that stalls uses up all the patience.
            if (sends >= 3 && clock.Elapsed > Patience) throw new NoAnswer("Storage did not take the upload.");
            await Pause(sends, null, stop);
        }
    }

    /// <summary>The whole reply, or null if it is missing, cut or late.</summary>
    static async Task<HttpResponseMessage?> SendOnce(
        HttpMethod method, string url, Headers headers, byte[]? body, TimeSpan timeLimit, CancellationToken stop)
    {
        // The body is an array, because that gets a Content-Length where JsonContent would be chunked.
        using var message = new HttpRequestMessage(method, url);
        if (body is not null) message.Content = new ByteArrayContent(body);
        foreach (var (name, value) in headers)
        {
            // Headers skip validation, because its error would quote the token.
            if (!message.Headers.TryAddWithoutValidation(name, value))
                message.Content?.Headers.TryAddWithoutValidation(name, value);
        }
        using var limit = CancellationTokenSource.CreateLinkedTokenSource(stop);
        limit.CancelAfter(timeLimit);
        try
        {
            return await Client.SendAsync(message, HttpCompletionOption.ResponseContentRead, limit.Token);
        }
        catch (Exception error) when (error is HttpRequestException or IOException or OperationCanceledException)
        {
            stop.ThrowIfCancellationRequested();
            return null;
        }
    }

    static async Task<JsonObject?> Parse(HttpResponseMessage reply)
    {
        if ((int)reply.StatusCode == 204) return [];
        try
        {
            return JsonNode.Parse(await reply.Content.ReadAsByteArrayAsync()) as JsonObject;
        }
        catch (JsonException)
        {
            return null;
        }
    }

    static Task Pause(int sends, TimeSpan? retryAfter, CancellationToken stop)
    {
        var seconds = Random.Shared.NextDouble() * Math.Min(3, 0.05 * Math.Pow(2, sends));
        return Task.Delay(TimeSpan.FromSeconds(seconds) + (retryAfter ?? TimeSpan.Zero), stop);
    }

    static string? Header(HttpResponseMessage? reply, string name) =>
        reply is not null && reply.Headers.TryGetValues(name, out var values) ? values.First() : null;

    static string RandomId() => System.Security.Cryptography.RandomNumberGenerator.GetHexString(32, lowercase: true);
}
