"""Scores each table in a container of its own, and finds the best score."""

from droveway import Image, task, workflow


@task(image=Image("python").pip("pandas"), retry=3, memory="1GiB")
def score(path: str) -> float:
    import pandas

    return float(pandas.read_csv(path)["value"].mean())


@task
def best(scores: list[float]) -> float:
    return max(scores)


@workflow
def rank(paths: list[str]) -> float:
    return best(score.map(paths))


if __name__ == "__main__":
    print(rank.run(paths=["a.csv", "b.csv"]))
