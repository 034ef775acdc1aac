"""Temporal: an external-storage driver, and the reaper that deletes what it stored."""

from taskstate.integrations.temporal.driver import TaskStateDriver
from taskstate.integrations.temporal.reaper import ArchivalEnabled, Reaper

__all__ = ["ArchivalEnabled", "Reaper", "TaskStateDriver"]
