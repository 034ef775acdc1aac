"""The commands that need only a URL and a token. Each module registers its commands on its own `app`."""
