"""HTTP: routes, tokens, and errors as problem documents. One ASGI app serves both Azure Functions and `serve`."""
