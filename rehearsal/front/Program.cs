// A stand-in for the Functions host's web server, and for the platform in front of it. It listens on loopback, and takes
// its options as one JSON argument.

using System;
using System.Collections.Generic;
using System.IO;
using System.Net;
using System.Text.Json;
using System.Threading;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.Hosting;
using Microsoft.AspNetCore.Http;
using Microsoft.AspNetCore.Http.Features;
using Microsoft.Extensions.DependencyInjection;
using Microsoft.Extensions.Hosting;

/// <param name="Routes">The route of each HTTP function, by the function's name.</param>
/// <param name="Slots">Flex Consumption's perInstanceConcurrency.</param>
/// <param name="BodyLimit">FUNCTIONS_REQUEST_BODY_SIZE_LIMIT.</param>
/// <param name="RawPath">Whether to send the path as it arrived, as App Service's front end does.</param>
record Options(int Port, int WorkerPort, Dictionary<string, string> Routes, int Slots, long BodyLimit, bool RawPath);

class Program(Options options)
{
    readonly SemaphoreSlim slots = new(options.Slots);
    readonly Worker worker = new(options.WorkerPort);

    static async Task Main(string[] arguments)
    {
        new Thread(EndWithInput) { IsBackground = true }.Start();
        await new Program(JsonSerializer.Deserialize<Options>(arguments[0], Worker.Json)!).Serve();
    }

    static void EndWithInput()
    {
        Console.In.ReadToEnd();
        Environment.Exit(0);
    }

    async Task Serve()
    {
        // The empty builder logs nothing, so no URL reaches a log.
        var builder = WebApplication.CreateEmptyBuilder(new());
        builder.WebHost.UseKestrelCore().ConfigureKestrel(kestrel =>
        {
            kestrel.Listen(IPAddress.Loopback, options.Port);
            kestrel.Limits.MaxRequestBodySize = options.BodyLimit;
        });
        builder.Services.AddRouting();
        var app = builder.Build();
        foreach (var (function, route) in options.Routes)
        {
            app.Map($"api/{route}", InSlot(context => InvokeHttp(function, context)));
        }
        app.MapPost("runtime/webhooks/eventgrid", InSlot(InvokeEventGrid));
        app.MapGet("rehearsal/counts", context => context.Response.WriteAsJsonAsync(
            new { BusySlots = options.Slots - slots.CurrentCount, HttpTrigger.ParsedBodies }));
        try
        {
            await app.StartAsync();
        }
        catch (IOException error)
        {
            Console.Error.WriteLine($"Port {options.Port} cannot be used: {error.InnerException?.Message}");
            Environment.Exit(1);
        }
        Console.WriteLine($"listening on {string.Join(" ", app.Urls)}");
        await app.WaitForShutdownAsync();
    }

    /// <summary>
    /// Runs a handler once a slot is free. The slot is held until the handler ends, even if the caller has left. Any
    /// exception becomes an empty 500, as in the host's ExceptionMiddleware, and that includes a body past the limit.
    /// </summary>
    RequestDelegate InSlot(RequestDelegate handler) => async context =>
    {
        await slots.WaitAsync(context.RequestAborted);
        try
        {
            await handler(context);
        }
        catch (Exception error) when (!context.Response.HasStarted)
        {
            Console.Error.WriteLine($"{error.GetType().Name}: {error.Message}");
            context.Response.StatusCode = StatusCodes.Status500InternalServerError;
        }
        finally
        {
            slots.Release();
        }
    };

    Task InvokeHttp(string function, HttpContext context)
    {
        if (options.RawPath)
        {
            context.Request.Headers["X-WAWS-Unencoded-URL"] = context.Features.Get<IHttpRequestFeature>()!.RawTarget;
        }
        return HttpTrigger.Invoke(worker, function, context);
    }

    /// <summary>Event Grid posts to a webhook on the HTTP instances, so an event takes a slot too.</summary>
    async Task InvokeEventGrid(HttpContext context)
    {
        using var events = await JsonDocument.ParseAsync(context.Request.Body);
        foreach (var one in events.RootElement.EnumerateArray())
        {
            var head = new { Function = context.Request.Query["functionName"].ToString() };
            await worker.Invoke(head, JsonSerializer.SerializeToUtf8Bytes(one));
        }
        context.Response.StatusCode = StatusCodes.Status202Accepted;
    }
}
