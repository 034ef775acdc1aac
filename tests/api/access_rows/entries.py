from tests.api.access_rows import in_namespaces, route

REFERENCE = "/stores/{store}/references/{fullKey}"

ROWS = [
    in_namespaces("GET /state/{id}", "reader"),
    in_namespaces("PUT /state/{id}", "writer", body={"value": 1}),
    in_namespaces("PATCH /state/{id}", "writer", body={"ttl": 60}),
    in_namespaces("DELETE /state/{id}", "deleter"),
    in_namespaces("GET /state", "reader"),
    in_namespaces("GET /children", "reader"),
    in_namespaces("PUT /state/{id}/blob", "writer", body="bytes"),
    in_namespaces("GET /state/{id}/blob", "reader"),
    in_namespaces("GET /state/{id}/blob-url", "reader"),
    in_namespaces("POST /state/{id}/uploads", "writer", body={}),
    in_namespaces("POST /state/{id}/uploads/{uploadId}/complete", "writer", body={}),
    in_namespaces("POST /transaction", "reader", body={"operations": [{"op": "check", "id": "a"}]}),
    in_namespaces("POST /bulk/get", "reader", body={"ids": ["a"]}),
    in_namespaces(
        "POST /bulk/save", "writer", body={"items": [{"id": "a", "value": 1}, {"id": "b", "file": {"base64": "aGk="}}]}
    ),
    in_namespaces("POST /bulk/delete", "deleter", body={"ids": ["a"]}),
    in_namespaces("POST /bulk/delete-prefix", "deleter", body={"prefix": "a"}),
    route(f"GET {REFERENCE}", "this task", "reader"),
    route(f"GET {REFERENCE}/blob", "this task", "reader"),
    route(f"GET {REFERENCE}/blob-url", "this task", "reader"),
]
