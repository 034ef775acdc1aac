"""What the command line has to know about how an app is set up."""

CONSOLE_PATH = "/api/console/"
"""The console is under /api, because the Functions host routes nothing else to the app."""

SIGNING_KEYS = "TASKSTATE_SIGNING_KEYS"
"""The variable with the keys that sign tokens. `taskstate run` hides it from its program."""
