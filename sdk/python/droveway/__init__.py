"""Python functions as the steps of durable workflows, and a client for Droveway."""

import pkgutil

from ._async_client import AsyncClient
from ._client import Client
from ._errors import (
    BuildFailed,
    Denied,
    DrovewayError,
    Invalid,
    NotFound,
    OverQuota,
    RunFailed,
    Unavailable,
    WorkflowError,
)
from ._flow import approval, when
from ._handle import Handle
from ._image import Image
from ._records import Batch, BatchRow, Event, Failure, LogLine, Node, Run, RunSummary
from ._task import Task, task
from ._workflow import Workflow, workflow

# Stubs that are generated from the .proto files are the package `droveway.v1`, wherever they lie.
__path__ = pkgutil.extend_path(__path__, __name__)

__all__ = [
    "AsyncClient",
    "Batch",
    "BatchRow",
    "BuildFailed",
    "Client",
    "Denied",
    "DrovewayError",
    "Event",
    "Failure",
    "Handle",
    "Image",
    "Invalid",
    "LogLine",
    "Node",
    "NotFound",
    "OverQuota",
    "Run",
    "RunFailed",
    "RunSummary",
    "Task",
    "Unavailable",
    "Workflow",
    "WorkflowError",
    "approval",
    "task",
    "when",
    "workflow",
]
