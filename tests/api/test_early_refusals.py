"""What `serve` refuses before the app sees it still echoes the request's id."""

import pytest

from tests.cli.test_http import answers, request

NAMED = "X-Client-Request-Id: id-1"


@pytest.mark.parametrize(
    "bad",
    [
        request("PUT /b", NAMED, "Content-Length: 1", "Content-Length: 2"),
        request("CONNECT x:1", NAMED),
        request("GET /" + "a" * 70_000, NAMED),
        request("GET /b", NAMED, "Long: " + "a" * 300_000),
        request("PUT /unread", NAMED, "Transfer-Encoding: chunked") + b"not a chunk\r\n",
    ],
    ids=["two lengths", "method", "long URL", "long head", "body"],
)
async def test_a_refusal_echoes_the_id_if_that_could_be_parsed(bad):
    _, _, refusal = (await answers(bad)).partition(b"HTTP/1.1 400 ")
    assert b"\r\nx-client-request-id: id-1\r\n" in refusal
