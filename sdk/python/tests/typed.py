"""For mypy alone. Under `strict` an ignore that is not needed is an error, so each one shows a refusal."""

from typing import assert_type

from droveway import AsyncClient, Client, Handle, Run, task, when, workflow


@task(retry=3)
def score(path: str, weight: float = 1) -> float:
    return len(path) * weight


@task
def best(scores: list[float]) -> float:
    return max(scores)


@workflow
def rank(paths: list[str]) -> float:
    assert_type(score.map(paths, weight=2), list[float])
    assert_type(score.when(True)("a"), float | None)
    assert_type(when(score("a") > 1, lambda: score("b"), lambda: score("c")), float)
    best(paths)  # type: ignore[arg-type]
    score(best([1.0]))  # type: ignore[arg-type]
    score.map([1, 2])  # type: ignore[list-item]
    score.map(paths, weight="heavy")  # type: ignore[arg-type]
    best([score.when(False)("a")])  # type: ignore[list-item]
    score.options(memroy="1GiB")  # type: ignore[call-arg]
    return best(score.map(paths))


async def use(client: Client, other: AsyncClient) -> None:
    assert_type(rank.run(paths=["a"]), float)
    assert_type(rank.submit(["a"]), Handle[float])
    assert_type(client.wait(client.submit(rank, {"paths": []}, key="k")), Run)
    assert_type(await other.wait("id", timeout=1), Run)
    rank.run(paths=[1])  # type: ignore[list-item]
    client.list(status="done")  # type: ignore[arg-type]
