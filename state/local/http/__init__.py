"""HTTP/1.1 for `taskstate serve`: llhttp parses, and these modules hand each request to the ASGI app.

Two general servers were measured beside it. uvicorn 0.58 answers 400 to a PUT that offers HTTP/2, as Java's client
does, and has no limit on a slow or huge request head. Granian 3.0 never cuts a stalled reader.
"""
