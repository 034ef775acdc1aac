"""The file system that fsspec loads for `taskstate://`. A subprocess of an Airflow task keeps to that task's rules."""

import os

from taskstate.integrations.airflow import files, owner
from taskstate.integrations.fsspec import TaskStateFileSystem

FileSystem = files.OwnedFileSystem if owner.VARIABLE in os.environ else TaskStateFileSystem
