"""Workflows on the real engine: the embedded one, or the cluster that DROVEWAY_SERVER names."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import traceback
from pathlib import Path

import flows
import pytest
from droveway import BuildFailed, Client, Image, Invalid, RunFailed, WorkflowError, workflow
from flows import Cat, Colour, Dog, Sample, Span, double, same

TEXTS = ["${{ 1 + 1 }}", "a ${{ inputs }} ${{", "$${{{", "}}", " 1 ", "é😀\u2028\x85\x7f\0\ufeff\"'\\\n# x", "", "null"]
VALUES = [*TEXTS, {"${{ a }}": 1, "<<": {"b": 2}, "$path": "x", "$$path": 1}, 2**63, -1.5e-7, 2.0, True, None, [[]]]


def script(folder, text):
    (folder / "main.py").write_text("from droveway import *\n" + textwrap.dedent(text))
    return [sys.executable, folder / "main.py"]


def test_a_map_feeds_a_task():
    assert flows.doubled.run([1, 2, 3]) == 12
    assert flows.doubled.run(numbers=[], factor=5) == 0


def test_values_stay_as_they_are_as_constants_inputs_and_results():
    @workflow
    def passing(given: list) -> list:
        return [VALUES, same(VALUES), same(given), same(TEXTS)[1] == TEXTS[1], same(TEXTS[5]) == TEXTS[5]]

    assert repr(passing.run(VALUES)) == repr([VALUES, VALUES, VALUES, True, True])


def test_dataclasses_come_back_as_their_annotations_say():
    sample = Sample(Colour.BLUE, Span(1, 2.0), [Dog("a"), Cat("b")], ("x", 1), {"$path": [1]})
    assert repr(flows.described.run(sample)) == repr((sample, repr(sample), 1, Colour.BLUE))


def test_subclasses_counters_and_files_in_bare_dicts_arrive_as_they_were():
    pet, counts, [row] = flows.collecting.run(flows.Kitten("a", weeks=3))
    assert (pet, counts.most_common(1)) == (flows.Kitten("a", weeks=3), [("a", 2)])
    assert (row["file"].read_text(), row["$class"]) == ("kept", "Kitten")


def test_an_input_is_held_to_its_annotation():
    with pytest.raises(Invalid, match=r"doubled \(.*flows.py:\d+\).*numbers"):
        flows.doubled.run(["1"])


@pytest.mark.parametrize("n", [-1, 2, 6, 7])
def test_conditions_give_what_a_plain_call_gives(n):
    handle = flows.branching.submit(n)
    assert handle.result() == (flows.branching(n) if n >= 0 else [None, None, -4, -0.5, 3])
    assert (handle.get().nodes["double_2"].status == "skipped") == (n <= 5)


def test_files_and_folders_pass_between_tasks(tmp_path):
    (tmp_path / "words.txt").write_text("a b")
    (tmp_path / "extra/inner").mkdir(parents=True)
    (tmp_path / "extra/inner/note").write_text("noted")
    handle = flows.filed.submit(tmp_path / "words.txt", tmp_path / "extra")
    folder, reports, text = handle.result(to=tmp_path / "saved")
    assert folder.is_relative_to(tmp_path / "saved") and text == tmp_path / "words.txt"
    assert {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()} == {
        "deep/words-a.txt of 1": "WORDS-A",
        "deep/words-b.txt of 1": "WORDS-B",
        "extra": 'noted"""The',
    }
    assert [report.file.read_text() for report in reports] == ["WORDS-A", "WORDS-B"]


def test_settings_reach_the_node_and_secrets_are_masked():
    with pytest.raises(Invalid, match="KEY"):
        flows.retried.run()
    handle = flows.retried.options(secrets={"KEY": "open-sesame"}, labels={"a": "${{"}).submit()
    assert handle.result() == ["${{ 1 }}", "emases-nepo"]
    assert [line.text for line in handle.logs("flaky")] == ["é attempt 2 ***"]
    assert handle.get().labels == {"a": "${{"}


def test_a_bad_setting_names_its_task():
    with pytest.raises(WorkflowError, match=r"double \(.*flows.py:\d+\): .*lots"):
        workflow(lambda: double.options(memory="lots")(1)).run()


@pytest.mark.parametrize(
    ("how", "kind", "text", "line"),
    [
        ("own", flows.Refused, "7 no", "raise Refused"),
        ("key", KeyError, "'missing'", 'return {}["missing"]'),
        ("foreign", ValueError, "plistlib.InvalidFileException: Invalid file", "raise plistlib"),
    ],
)
def test_a_run_raises_the_exception_of_its_task(how, kind, text, line):
    with pytest.raises(kind) as raised:
        flows.failing.run(["fine", how])
    shown = "".join(traceback.format_exception(raised.value))
    assert str(raised.value) == text and raised.value.run.error.code == "exception"
    assert f'File "{flows.__file__}", line' in shown and line in shown and "`fail[1]`" in shown


def test_a_tolerated_failure_is_not_the_one_that_is_raised():
    @workflow
    def both() -> None:
        first = flows.fail.options(tolerate=1).map(["key"])
        flows.fail.options(after=first)("key")

    with pytest.raises(KeyError) as raised:
        both.run()
    assert "`fail_2`" in raised.value.__notes__[0]


@pytest.mark.parametrize(
    ("how", "said"),
    [("exit", "exited with code 3"), ("set", r"its result\['items'\]\[0\] is of the type set.*Convert it")],
)
def test_any_other_failure_names_the_function(how, said):
    with pytest.raises(RunFailed, match=rf"fail \(.*flows.py:\d+\): {said}"):
        flows.failing.run([how])


def test_a_task_that_cannot_be_imported_says_where_and_what_to_do(tmp_path):
    command = script(
        tmp_path, "import pytest\n@task\ndef one(): return 1\nif __name__ == '__main__': workflow(lambda: one()).run()"
    )
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert "one (main.py:3): main:one cannot be imported in its image" in done.stderr
    assert "No module named 'pytest' at main.py:2" in done.stderr and ".pip(...)" in done.stderr

    command = script(tmp_path, "@task\ndef one(): return 1\nworkflow(lambda: one()).run()")
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert 'under `if __name__ == "__main__":` at main.py:4' in done.stderr


def test_an_image_is_built_in_the_order_of_its_steps():
    image = Image("python").run("echo 1 > /order").run("echo '${{ 2 }}' >> /order")
    assert workflow(lambda: flows.read.options(image=image)("/order")).run() == "1\n${{ 2 }}\n"
    with pytest.raises(BuildFailed, match=r"(?s)read \(.*flows.py:\d+\).*code 4.*no luck.*Mend that step"):
        workflow(lambda: flows.read.options(image=image.run("echo no luck; exit 4"))("/order")).run()


def test_the_printed_workflow_runs_from_the_command_line(tmp_path):
    (tmp_path / "flows.py").write_text(Path(flows.__file__).read_text())
    (tmp_path / "w.yaml").write_text(flows.doubled.to_yaml())
    command = [Path(sys.executable).with_name("droveway"), "run", tmp_path / "w.yaml", "-i", "numbers=[4]"]
    assert json.loads(subprocess.check_output(command)) == {"result": 8}


def test_a_script_with_a_dot_in_its_name_uploads_nothing(tmp_path):
    command = script(tmp_path, "@task\ndef one(): return 1\nworkflow(lambda: one()).to_yaml()")
    done = subprocess.run([command[0], command[1].rename(tmp_path / "v1.2.py")], capture_output=True, check=False)
    assert b"v1.2.py cannot be imported. Let its only dot" in done.stderr


def test_a_virtual_environment_stays_behind(tmp_path):
    for path in ["env/pyvenv.cfg", "__pycache__/x.pyc", "data/kept"]:
        (tmp_path / path).parent.mkdir()
        (tmp_path / path).touch()
    program = """
        import os
        @task
        def names(): return sorted(os.listdir('/src'))
        if __name__ == '__main__': print(workflow(lambda: names()).run())
    """
    assert subprocess.check_output(script(tmp_path, program), text=True) == "['data', 'main.py']\n"


def test_a_handle_waits_times_out_and_cancels():
    handle = flows.napping.submit(600)
    with pytest.raises(TimeoutError):
        handle.result(timeout=0.1)
    assert next(handle.logs("nap", follow=True)).text == "asleep"
    handle.cancel()
    with pytest.raises(RunFailed, match="was cancelled"):
        handle.result()


def test_an_approval_holds_the_tasks_after_it():
    handle = flows.gated.submit(1)
    next(event for event in handle.client.events(handle.id, follow=True) if event.type.endswith("node.waiting"))
    assert handle.get().nodes["gate"].approval.payload == 2
    handle.client.approve(handle.id, "gate")
    assert handle.result() == 4


def test_ctrl_c_cancels_the_run_and_a_submitted_run_outlasts_its_program(tmp_path):
    name = f"interrupted-{os.getpid()}"
    program = f"""
        import sys, time
        @task
        def nap(seconds): time.sleep(seconds)
        napping = workflow(lambda seconds: nap(seconds), name={name!r})
        if __name__ == '__main__':
            print(napping.submit(0.5).id, flush=True) if sys.argv[1:] else napping.run(600)
    """
    command = script(tmp_path, program)
    with Client() as client, subprocess.Popen(command, start_new_session=True) as running:
        while not ((runs := client.list(name=name)) and client.get(runs[0].id).nodes["nap"].status == "running"):
            assert running.poll() is None
        os.killpg(running.pid, signal.SIGINT)
        assert running.wait() == -signal.SIGINT
        assert client.get(runs[0].id).status == "cancelled"

        id = subprocess.check_output([*command, "submit"], text=True).strip()
        look = client.wait if os.environ.get("DROVEWAY_SERVER") else client.get
        assert look(id).status == "succeeded"
