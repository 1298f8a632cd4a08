from __future__ import annotations

from typing import Any

from ._records import Run


class DrovewayError(Exception):
    """The base of every error of this package."""

    line: int | None = None
    """That of the first problem in a workflow's text."""
    node: str | None = None
    """The node whose image was not built."""
    batch: str | None = None
    """The batch that holds the rows before the error."""


class Invalid(DrovewayError):
    """A workflow, an input or a request was refused."""


class WorkflowError(Invalid):
    """The Python code of a workflow or task cannot become a graph."""


class BuildFailed(Invalid):
    """An image as code could not be built."""


class NotFound(DrovewayError):
    """There is no such run, node, batch or stored workflow."""


class Denied(DrovewayError):
    """The token is missing, wrong, or lacks the role."""


class OverQuota(DrovewayError):
    """The call would pass a quota of its namespace."""


class Unavailable(DrovewayError):
    """No coordinator answers, or this host cannot serve."""


class RunFailed(DrovewayError):
    """A run has failed or was cancelled."""

    def __init__(self, message: str, run: Run) -> None:
        Exception.__init__(self, message)
        self.run = run

    def __reduce__(self) -> tuple[Any, ...]:
        return RunFailed, (str(self), self.run)


KINDS: dict[str, type[DrovewayError]] = {
    "invalid": Invalid,
    "build": BuildFailed,
    "not_found": NotFound,
    "denied": Denied,
    "over_quota": OverQuota,
}


def error_of(fault: dict[str, Any]) -> DrovewayError:
    error = KINDS.get(fault["kind"], Unavailable)(fault["message"])
    error.line, error.node, error.batch = fault["line"], fault["node"], fault["batch"]
    return error
