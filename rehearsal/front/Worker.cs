// The channel to the Python worker, in place of gRPC. in_worker.py describes its messages.

using System;
using System.Buffers.Binary;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.Net;
using System.Net.Sockets;
using System.Text.Encodings.Web;
using System.Text.Json;
using System.Threading.Tasks;

/// <param name="Failed">The message of the exception that the function raised, if it did.</param>
record Answer(int Status, Dictionary<string, string>? Headers, string? Failed);

class Worker(int port)
{
    public static readonly JsonSerializerOptions Json = new(JsonSerializerDefaults.Web)
    {
        // The default encoder would write each quote of a body's members as six bytes.
        Encoder = JavaScriptEncoder.UnsafeRelaxedJsonEscaping,
    };

    readonly ConcurrentBag<NetworkStream> idle = [];

    /// <summary>Runs an invocation to its end. As under the host, nothing tells the worker that a caller has left.</summary>
    public async Task<(Answer, byte[])> Invoke(object head, byte[] body)
    {
        var connection = idle.TryTake(out var taken) ? taken : await Connect();
        await Send(connection, JsonSerializer.SerializeToUtf8Bytes(head, Json), body);
        var lengths = await Read(connection, 8);
        var answerHead = await Read(connection, BinaryPrimitives.ReadInt32BigEndian(lengths));
        var answerBody = await Read(connection, BinaryPrimitives.ReadInt32BigEndian(lengths.AsSpan(4)));
        idle.Add(connection);
        var answer = JsonSerializer.Deserialize<Answer>(answerHead, Json)!;
        return answer.Failed is null ? (answer, answerBody) : throw new InvalidOperationException(answer.Failed);
    }

    async Task<NetworkStream> Connect()
    {
        var socket = new Socket(AddressFamily.InterNetwork, SocketType.Stream, ProtocolType.Tcp) { NoDelay = true };
        await socket.ConnectAsync(IPAddress.Loopback, port);
        return new NetworkStream(socket, ownsSocket: true);
    }

    static Task Send(NetworkStream connection, byte[] head, byte[] body)
    {
        var lengths = new byte[8];
        BinaryPrimitives.WriteInt32BigEndian(lengths, head.Length);
        BinaryPrimitives.WriteInt32BigEndian(lengths.AsSpan(4), body.Length);
        return connection.Socket.SendAsync([lengths, head, body]);
    }

    static async Task<byte[]> Read(NetworkStream connection, int length)
    {
        var bytes = new byte[length];
        await connection.ReadExactlyAsync(bytes);
        return bytes;
    }
}
