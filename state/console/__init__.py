"""The web console: plain files in static/, and the routes that serve them."""
