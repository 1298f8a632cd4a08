"""The tasks of the tests. Containers import this, so it must not import pytest."""

from __future__ import annotations

import asyncio
import enum
import os
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from droveway import Client, Image, RunFailed, approval, task, when, workflow

if TYPE_CHECKING:
    from decimal import Decimal

UNUSED = (Client(), RunFailed, Image("python").pip("never-built").run("false"))


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Span(NamedTuple):
    low: int
    high: float


@dataclass
class Cat:
    name: str
    kind: Literal["cat"] = "cat"


@dataclass
class Dog:
    name: str
    kind: Literal["dog"] = "dog"


@dataclass(frozen=True)
class Sample:
    colour: Colour
    span: Span
    pets: list[Cat | Dog]
    pair: tuple[str, int] | None = None
    notes: dict[str, Any] = field(default_factory=dict)


@dataclass
class Report:
    title: str
    file: Path


@dataclass
class Kitten(Cat):
    weeks: int = 1


@task
def collected(pet: Cat) -> tuple[Cat, Counter[str], list[dict]]:
    Path("note").write_text(when(True, lambda: "kept"))
    return pet, Counter("aab"), [{"file": Path("note"), "$class": type(pet).__name__}]


@workflow
def collecting(pet: Cat):
    return collected(pet)


class Refused(LookupError):
    def __init__(self, code: int, reason: str):
        super().__init__(f"{code} {reason}")


@task
def same(value: Any, unknown: Decimal | None = None) -> Any:
    return value


@task
def double(n: int, factor: int = 2) -> int:
    return n * factor


@task
async def total(numbers: list[int]) -> int:
    await asyncio.sleep(0)
    return sum(numbers) + sum(double.map([]))


@task
def describe(sample: Sample) -> tuple[Sample, str]:
    return sample, repr(sample)


@task
def unannotated(value):
    return value


@task(retry={"attempts": 2, "backoff": "1ms"}, memory="128MiB", timeout=60, env={"WORD": "${{ 1 }}"}, secrets=["KEY"])
def flaky() -> list[str]:
    print("é attempt", os.environ["DROVEWAY_ATTEMPT"], os.environ["KEY"])
    if os.environ["DROVEWAY_ATTEMPT"] == "1":
        raise OSError("not yet")
    return [os.environ["WORD"], os.environ["KEY"][::-1]]


@task
def fail(how: str) -> Any:
    if how == "own":
        raise Refused(7, "no")
    if how == "key":
        return {}["missing"]
    if how == "foreign":
        import plistlib

        raise plistlib.InvalidFileException
    if how == "exit":
        sys.exit(3)
    return {"items": [{1, 2}]} if how == "set" else how


@task
def read(name: str) -> str:
    return Path(name).read_text()


@task
def nap(seconds: float) -> None:
    print("asleep")
    time.sleep(seconds)


@task
def split(text: Path) -> list[Path]:
    parts = [Path(f"{text.stem}-{word}.txt") for word in text.read_text().split()]
    for part in parts:
        part.write_text(part.stem)
    return parts


@task
def shout(part: Path) -> Report:
    Path("loud.txt").write_text(part.read_text().upper())
    return Report(part.name, Path("loud.txt"))


@task
def wrap(report: Report) -> Report:
    return Report(f"{report.title} of {len(list(Path('/in').rglob('loud.txt')))}", report.file)


@task
def gather(reports: list[Report], extra: Path) -> Path:
    folder = Path("all")
    (folder / "deep").mkdir(parents=True)
    for report in reports:
        (folder / "deep" / report.title).write_text(report.file.read_text())
    (folder / extra.name).write_text((extra / "inner/note").read_text() + Path("flows.py").read_text()[:6])
    return folder


@workflow
def doubled(numbers: list[int], factor: int = 2) -> int:
    """Doubles and adds."""
    return total(double.map(numbers, factor=factor))


@workflow
def described(sample: Sample) -> tuple[Sample, str, int, Colour]:
    result = describe(sample)
    return result[0], result[1], sample.span.low, sample.colour


@workflow
def branching(n: int) -> list[Any]:
    twice = double(n)
    size = when(twice > 10, lambda: when(double(twice) == 24, lambda: "${{ 12", lambda: {"is": same("large")}))
    small = double.when(((n < 3) | (n == 100)) & (n != -1))(n, 10)
    return [size, same(small), when(n >= 0, lambda: twice + 1, lambda: doubled([n, n])), n / 2, 1 - n * 2]


@workflow
def failing(hows: list[str]) -> list[Any]:
    return fail.map(hows)


@workflow
def retried() -> list[str]:
    return flaky()


@workflow
def napping(seconds: float) -> None:
    nap(seconds)


@workflow
def filed(text: Path, extra: Path) -> tuple[Path, list[Report], Path]:
    reports = wrap.map(shout.map(split(text)))
    return gather(reports, extra), reports, text


@workflow
def gated(n: int) -> int:
    return double(approval(double(n), name="gate"))
