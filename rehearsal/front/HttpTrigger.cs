// What the host does between an HTTP request and the worker. The comments name the steps' places in the repositories
// Azure/azure-functions-host and Azure/azure-webjobs-sdk-extensions, as of October 2024.

using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Threading;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Http;
using Newtonsoft.Json;
using Newtonsoft.Json.Linq;

static class HttpTrigger
{
    static int parsedBodies;

    /// <summary>How many bodies have set off the JSON parse.</summary>
    public static int ParsedBodies => parsedBodies;

    public static async Task Invoke(Worker worker, string function, HttpContext context)
    {
        var request = context.Request;
        // A body with no Content-Length is never read, so a chunked one arrives empty.
        var hasBody = request.ContentLength > 0;
        var text = hasBody ? await ReadText(request) : "";
        var members = TopLevelMembers(text);
        var head = new
        {
            Function = function,
            Http = Describe(request),
            // ScriptInvocationContextExtensions sends the members beside the body.
            Metadata = members.ToDictionary(
                member => member.Key,
                member => member.Value is JObject tree ? tree.ToString(Formatting.None) : member.Value.ToString()),
        };
        var (answer, body) = await worker.Invoke(head, hasBody ? await ReadBytes(request) : []);
        await Respond(context.Response, answer, body);
        // The host's binding data holds the text and the members' trees until the invocation ends.
        GC.KeepAlive(text);
        GC.KeepAlive(members);
    }

    /// <summary>HttpTriggerAttributeBindingProvider reads every body as text, whatever its content type.</summary>
    static async Task<string> ReadText(HttpRequest request)
    {
        request.EnableBuffering();
        using var reader = new StreamReader(request.Body, leaveOpen: true);
        return await reader.ReadToEndAsync();
    }

    /// <summary>GrpcMessageConversionExtensions reads the body again as bytes, and copies them into its message.</summary>
    static async Task<byte[]> ReadBytes(HttpRequest request)
    {
        request.Body.Position = 0;
        using var buffer = new MemoryStream();
        await request.Body.CopyToAsync(buffer);
        return (byte[])buffer.ToArray().Clone();
    }

    /// <summary>
    /// Utility.ApplyBindingData parses any text in braces into a tree, and keeps the members that are not arrays. It
    /// ignores a text that turns out not to be JSON.
    /// </summary>
    static Dictionary<string, object> TopLevelMembers(string text)
    {
        var members = new Dictionary<string, object>(StringComparer.OrdinalIgnoreCase);
        if (text.Trim() is not ['{', .., '}'])
        {
            return members;
        }
        Interlocked.Increment(ref parsedBodies);
        try
        {
            foreach (var (name, value) in JObject.Parse(text))
            {
                if (value is JObject || value is JValue { Value: not null })
                {
                    members[name] = value is JObject ? value : (string)value!;
                }
            }
        }
        catch (JsonException)
        {
        }
        return members;
    }

    /// <summary>
    /// The request as GrpcMessageConversionExtensions describes it. Kestrel has decoded the path, and formatting it
    /// escapes it again, except for any %XX in it. The route's parameters stay decoded.
    /// </summary>
    static object Describe(HttpRequest request) => new
    {
        request.Method,
        Url = $"{request.Scheme}://{request.Host}{request.Path}{request.QueryString}",
        Headers = request.Headers.ToDictionary(one => one.Key.ToLowerInvariant(), one => one.Value.ToString()),
        Query = request.Query.Where(one => one.Value != "").ToDictionary(one => one.Key, one => one.Value.ToString()),
        Params = request.RouteValues.Where(one => one.Value != null).ToDictionary(),
    };

    /// <summary>RawScriptResult passes on the worker's headers, so Kestrel's rules for them apply.</summary>
    static async Task Respond(HttpResponse response, Answer answer, byte[] body)
    {
        foreach (var (name, value) in answer.Headers!)
        {
            response.Headers.Append(name, value);
        }
        response.StatusCode = answer.Status;
        if (body.Length > 0)
        {
            await response.Body.WriteAsync(body);
        }
    }
}
