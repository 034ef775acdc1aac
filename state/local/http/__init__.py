"""HTTP/1.1 for `taskstate serve`: llhttp parses, and these modules hand each request to the ASGI app."""
