"""What needs no engine: plain calls, and the compiling of workflows."""

import datetime
import re
from pathlib import Path

import droveway
import flows
import pytest
from droveway import Image, Invalid, WorkflowError, _stand_in, task, when, workflow
from flows import double, same


def test_tasks_and_workflows_are_plain_functions():
    assert (double(2), double.map([1, 2], 3), double.when(False)(1), double.options(retry=2)(1)) == (4, [3, 6], None, 2)
    assert flows.branching(6) == ["${{ 12", None, 13, 3.0, -11]
    assert double.__name__ == "double"


def test_a_container_has_every_name():
    assert _stand_in.__all__ == droveway.__all__


def test_the_workflow_is_printed_in_the_ordinary_format():
    assert flows.doubled.to_yaml().splitlines() == [
        'name: "doubled"',
        'description: "Doubles and adds."',
        "inputs:",
        '  numbers: {"type": "array", "items": {"type": "integer"}}',
        '  factor: {"type": "integer", "default": 2}',
        "nodes:",
        "  double:",
        '    python: "flows:double"',
        '    with: {"n": "${{ item }}", "factor": "${{ inputs.factor }}"}',
        '    map: "${{ inputs.numbers }}"',
        "  total:",
        '    needs: ["double"]',
        '    python: "flows:total"',
        '    with: {"numbers": "${{ nodes.double.output }}"}',
        "outputs:",
        '  result: "${{ nodes.total.output }}"',
    ]


def test_the_steps_of_an_image_keep_their_order():
    first = Image("python").apt("a").pip("b")
    assert first.pip("c").run("d").apt("e").recipe == {
        "from": {"from": "python", "apt": ["a"], "pip": ["b", "c"], "run": ["d"]},
        "apt": ["e"],
    }
    assert first.recipe["pip"] == ["b"]


CIRCLE = []
CIRCLE.append(CIRCLE)
MISTAKES = [
    (lambda n: 1 if double(n) else 2, "the result of double is known only when the workflow runs.*`when\\("),
    (lambda n: 1 if n > 1 else 2, "the input `n` is known only.*`if`"),
    (lambda n: [double(item) for item in same(n)], "cannot be looped over.*map"),
    (lambda n: same(f"{double(n)}.csv"), "cannot be put into a text. Pass it to a task"),
    (lambda n: same(n).upper(), "cannot be used like this"),
    (lambda n: double(n).real, "no `real`"),
    (lambda n: when(double(n), lambda: 1), "must be a bool.*Compare it"),
    (lambda n: when(n, double(1)), "Write `lambda: `"),
    (lambda n: same({"a": [1, {2}]}), r"in the call of same, `value`\['a'\]\[1\] is of the type set.*Convert it"),
    (lambda n: same(float("nan")), "is nan.*Use None"),
    (lambda n: same({1: 2}), "key of the type int.*Use str keys"),
    (lambda n: same(CIRCLE), "holds itself"),
    (lambda n: same(Path(__file__)), "is a Path. Make it an input"),
    (lambda n: double(n, 1, 2), "the call of double is wrong"),
    (lambda n: flows.unannotated(flows.shout(n)), "would get plain JSON in place of a Report. Annotate it"),
    (lambda n: same({"a": [flows.Colour.RED]}), "in place of a Colour"),
    (lambda n: double(n) | 8, "must be a bool"),
    (lambda n: ~(n > 1), "Write `== False`"),
    (lambda n: double.options(memroy="1GiB"), "Did you mean `memory`"),
    (lambda n: flows.doubled.run([1]), "cannot start a run"),
]


@pytest.mark.parametrize(("body", "said"), MISTAKES)
def test_a_mistake_names_its_line_and_the_way_out(body, said):
    with pytest.raises(WorkflowError, match=said) as raised:
        workflow(body).to_yaml()
    assert f"test_plain.py:{body.__code__.co_firstlineno})" in str(raised.value)


@task
def twin() -> int:
    return 1


FIRST_TWIN = twin
twin = double


def test_a_task_that_no_container_could_import_is_refused():
    @task
    def inner() -> None: ...

    with pytest.raises(WorkflowError, match=r"inner \(.*test_plain.py:\d+\).*at the top level"):
        workflow(lambda: inner()).to_yaml()
    with pytest.raises(WorkflowError, match="its name stands for something else"):
        workflow(lambda: FIRST_TWIN()).to_yaml()


def test_an_input_that_json_cannot_hold_is_refused():
    def dated(day: datetime.date) -> None: ...

    with pytest.raises(WorkflowError, match=r"dated \(.*\): `day` is of the type date.*Use None"):
        workflow(dated).to_yaml()
    line = flows.doubled.function.__code__.co_firstlineno
    with pytest.raises(Invalid, match=re.escape(f"flows.py:{line}): the input numbers[0] is of the type bytes")):
        flows.doubled.run([b"1"])
