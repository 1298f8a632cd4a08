import asyncio
import contextlib
import functools
import sys
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from . import _calls
from ._bridge import Bridge, ClientOptions, line_of, read_answer
from ._calls import AnyWorkflow, Call, RunOptions
from ._errors import DrovewayError

P = ParamSpec("P")
T = TypeVar("T")


class _Exchange:
    """The connection of one call. It uses the bare socket, where an answer can still be read after a failed write."""

    def __init__(self, bridge: Bridge, call: Call[Any]) -> None:
        self._bridge = bridge
        self._call = call
        self._reader: asyncio.StreamReader | None = None
        self._writer: asyncio.StreamWriter | None = None

    async def __aenter__(self) -> Self:
        self._socket = await asyncio.to_thread(self._bridge.connect)
        self._socket.setblocking(False)
        await self.send({self._call.name: self._call.arguments})
        return self

    async def __aexit__(self, *_error: object) -> None:
        (self._writer or self._socket).close()

    async def send(self, value: Any) -> bool:
        """False if the bridge has answered already."""
        try:
            await asyncio.get_running_loop().sock_sendall(self._socket, line_of(value))
        except ConnectionError:
            return False
        return True

    async def answer(self) -> tuple[bool, Any]:
        if self._reader is None:
            self._reader, self._writer = await asyncio.open_unix_connection(sock=self._socket, limit=sys.maxsize // 4)
        try:
            line = await self._reader.readline()
        except ConnectionError:
            line = b""
        try:
            return read_answer(line)
        except DrovewayError as error:
            raise self._call.explained(error) from None


def _single(make: Callable[P, Call[T]]) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        call = make(*args, **kwargs)
        async with asyncio.timeout(call.timeout), _Exchange(self._bridge, call) as exchange:
            return call.read((await exchange.answer())[1])

    return functools.update_wrapper(method, make)


def _stream(make: Callable[P, Call[T]]) -> Callable[Concatenate["AsyncClient", P], AsyncIterator[T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        call = make(*args, **kwargs)
        async with _Exchange(self._bridge, call) as exchange:
            while not (answer := await exchange.answer())[0]:
                yield call.read(answer[1])

    return functools.update_wrapper(method, make)


async def _each(rows: Iterable[T] | AsyncIterable[T]) -> AsyncIterator[T]:
    if isinstance(rows, AsyncIterable):
        async for row in rows:
            yield row
    else:
        for row in rows:
            yield row


class AsyncClient:
    """`Client` for asyncio."""

    def __init__(self, server: str | Sequence[str] | None = None, **options: Unpack[ClientOptions]) -> None:
        self._bridge = Bridge(server, options)
        self._bridge.close_with(self)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_error: object) -> None:
        await asyncio.to_thread(self._bridge.close, kind is None)

    async def close(self) -> None:
        await asyncio.to_thread(self._bridge.close, True)

    async def run(
        self, workflow: AnyWorkflow, inputs: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]
    ) -> dict[str, Any]:
        return _calls.outputs_of(await self.wait(await self.submit(workflow, inputs, **options)))

    async def submit_batch(
        self,
        workflow: AnyWorkflow,
        rows: Iterable[Mapping[str, Any]] | AsyncIterable[Mapping[str, Any]],
        **options: Unpack[RunOptions],
    ) -> str:
        call = _calls.submit_batch(workflow, options)
        async with _Exchange(self._bridge, call) as exchange:

            async def finish() -> str:
                await exchange.send(None)
                return call.read((await exchange.answer())[1])

            try:
                position = 0
                async for inputs in _each(rows):
                    if not await exchange.send(_calls.row_of(position, inputs)):
                        break
                    position += 1
            except Exception as error:
                with contextlib.suppress(DrovewayError):
                    _calls.note_rows_before(error, await finish())
                raise
            return await finish()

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
