"""The app under the Azure Functions host."""

from state.functions.host import Host

__all__ = ["Host"]
