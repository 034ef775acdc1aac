from tests.api.access_rows import in_namespaces, route

ROWS = [
    in_namespaces("POST /state/{id}/value-uploads", "writer", body={}),
    in_namespaces("GET /state/{id}/uploads/{uploadId}", "writer"),
    in_namespaces("DELETE /state/{id}/uploads/{uploadId}", "writer"),
    in_namespaces("POST /state/{id}/uploads/{uploadId}/renew", "writer"),
    in_namespaces("POST /state/{id}/copy", body={"source": "a"}),
    in_namespaces("POST /state/{id}/blob/accept", "writer"),
    in_namespaces("GET /state/{id}/download", "reader"),
    route("GET /stores/{store}/references/{fullKey}/download", "this task", "reader"),
    in_namespaces("POST /state/{id}/blob/verify", "reader"),
    route("POST /stores/{store}/references/{fullKey}/blob/verify", "this task", "reader"),
]
