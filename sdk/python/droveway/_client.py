import contextlib
import functools
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from . import _calls
from ._bridge import Bridge, ClientOptions, line_of, read_answer
from ._calls import AnyWorkflow, Call, RunOptions
from ._errors import DrovewayError

P = ParamSpec("P")
T = TypeVar("T")


def _send(connection: socket.socket, value: Any) -> bool:
    """False if the bridge has answered already."""
    try:
        connection.sendall(line_of(value))
    except ConnectionError:
        return False
    return True


def _answers(connection: socket.socket, call: Call[Any]) -> Iterator[tuple[bool, Any]]:
    with connection.makefile("rb") as lines:
        while True:
            try:
                line = lines.readline()
            except ConnectionError:
                line = b""
            try:
                answer = read_answer(line)
            except DrovewayError as error:
                raise call.explained(error) from None
            yield answer


def _single(make: Callable[P, Call[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._perform(make(*args, **kwargs))

    return functools.update_wrapper(method, make)


def _stream(make: Callable[P, Call[T]]) -> Callable[Concatenate["Client", P], Iterator[T]]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        call = make(*args, **kwargs)
        with self._open(call) as connection:
            for is_last, value in _answers(connection, call):
                if is_last:
                    return
                yield call.read(value)

    return functools.update_wrapper(method, make)


class Client:
    """Talks to a cluster, or with no server set runs the embedded engine. Threads can share one.

    `server` is one address or several of one cluster, and "" means the embedded engine. What is not given comes from
    the variables of the command line, such as DROVEWAY_SERVER and DROVEWAY_TOKEN.
    """

    def __init__(self, server: str | Sequence[str] | None = None, **options: Unpack[ClientOptions]) -> None:
        self._bridge = Bridge(server, options)
        self._bridge.close_with(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_error: object) -> None:
        self._bridge.close(settles=kind is None)

    def close(self) -> None:
        """With the embedded engine, it first waits for the runs that wait for no approval."""
        self._bridge.close(settles=True)

    def _open(self, call: Call[Any]) -> socket.socket:
        connection = self._bridge.connect()
        connection.settimeout(call.timeout if call.timeout is None else max(call.timeout, 0.001))
        _send(connection, {call.name: call.arguments})
        return connection

    def _perform(self, call: Call[T]) -> T:
        with self._open(call) as connection:
            return call.read(next(_answers(connection, call))[1])

    def run(
        self, workflow: AnyWorkflow, inputs: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]
    ) -> dict[str, Any]:
        """Runs a workflow to its end, and returns its outputs as JSON has them, or raises RunFailed."""
        return _calls.outputs_of(self.wait(self.submit(workflow, inputs, **options)))

    def submit_batch(
        self, workflow: AnyWorkflow, rows: Iterable[Mapping[str, Any]], **options: Unpack[RunOptions]
    ) -> str:
        """Starts a run for each row, reading only as fast as they are stored, and returns the batch's id."""
        call = _calls.submit_batch(workflow, options)
        with self._open(call) as connection:

            def finish() -> str:
                _send(connection, None)
                return call.read(next(_answers(connection, call))[1])

            try:
                for position, inputs in enumerate(rows):
                    if not _send(connection, _calls.row_of(position, inputs)):
                        break
            except Exception as error:
                with contextlib.suppress(DrovewayError):
                    _calls.note_rows_before(error, finish())
                raise
            return finish()

    submit = _single(_calls.submit)
    register = _single(_calls.register)
    get = _single(_calls.get)
    wait = _single(_calls.wait)
    list = _single(_calls.list_runs)
    cancel = _single(_calls.cancel)
    resume = _single(_calls.resume)
    delete = _single(_calls.delete)
    approve = _single(_calls.approve)
    reject = _single(_calls.reject)
    events = _stream(_calls.events)
    logs = _stream(_calls.logs)
    artifacts = _single(_calls.artifacts)
    get_batch = _single(_calls.get_batch)
    wait_batch = _single(_calls.wait_batch)
    export_batch = _stream(_calls.export_batch)
    cancel_batch = _single(_calls.cancel_batch)
    resume_batch = _single(_calls.resume_batch)
