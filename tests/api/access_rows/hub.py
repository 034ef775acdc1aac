from tests.api.access_rows import PUBLIC, TOKENS, route

ROWS = [
    route("GET /stores/{storeName}/usage", "reader"),
    route("GET /stores", *TOKENS),
    route("POST /tokens", "this task", "other task", "unlisted", "minter", body={}),
    route("GET /tokens/self", *TOKENS),
    route("POST /tokens/revoke", "unlisted", body={"id": "0" * 24}),
    route("GET /version", *TOKENS),
    route("GET /health", PUBLIC, *TOKENS),
    route("GET /openapi.json", PUBLIC, *TOKENS),
]
