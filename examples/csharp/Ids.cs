using System.Security.Cryptography;
using System.Text;
using System.Text.RegularExpressions;

/// <summary>Ids and hashes, which every language must spell alike.</summary>
static class Ids
{
    /// <summary>One segment that stands for this very text, with its case.</summary>
    public static string Exact(string text) => text.Replace("~", "~7E").Replace(":", "~3A") + "~exact~";

    public static string InPath(string id) =>
        "::b64:" + Convert.ToBase64String(Encoding.UTF8.GetBytes(id)).Replace('+', '-').Replace('/', '_').TrimEnd('=');

    /// <summary>Only plain names are taken, because a step's key needs its id as the app spells it.</summary>
    public static string OfStep(string name) =>
        Regex.IsMatch(name, @"\A[a-z0-9_.-]{1,128}\z")
            ? $"step::{name}"
            : throw new ArgumentException("A step's name is 1 to 128 of a-z, 0-9, '_', '.' and '-'.");

    public static string HashOfArguments(object[] arguments) => Sha256($"[{Json(arguments)},{{}}]");

    public static string StepKey(string taskId, long incarnation, string stateId) =>
        Sha256(Json(new object[] { taskId, incarnation, stateId }))[..32];

    public static string Hex(byte[] bytes) => Convert.ToHexString(bytes).ToLowerInvariant();

    static string Sha256(string text) => Hex(SHA256.HashData(Encoding.UTF8.GetBytes(text)));

    // JSON for a hash is written here, because System.Text.Json escapes more than the protocol does, with any encoder.
    static string Json(object? value) => value switch
    {
        null => "null",
        bool flag => flag ? "true" : "false",
        int or long => FormattableString.Invariant($"{value}"),
        string text => $"\"{string.Concat(text.Select(Escape))}\"",
        object[] items => $"[{string.Join(',', items.Select(Json))}]",
        _ => throw new ArgumentException($"A step's argument cannot be a {value.GetType().Name}."),
    };

    static string Escape(char character) => character switch
    {
        '"' or '\\' => $"\\{character}",
        '\b' => "\\b",
        '\f' => "\\f",
        '\n' => "\\n",
        '\r' => "\\r",
        '\t' => "\\t",
        < ' ' => $"\\u{(int)character:x4}",
        _ => character.ToString(),
    };
}
