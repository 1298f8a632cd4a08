"""A workflow in the ordinary format, and the way back from its lines and nodes to the Python that made them."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._errors import DrovewayError, Invalid, WorkflowError

# JSON may hold these as they are, and YAML may not.
UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
PLAIN_KEY = re.compile(r"(?!(null|true|false)$)[a-z_][a-z0-9_]*", re.IGNORECASE)
PROBLEM = re.compile(r"<workflow>:\d+:\d+: (.*)")


def _flow(value: Any) -> str:
    return UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))


def _entry(depth: int, key: str, value: str = "") -> str:
    return f"{'  ' * depth}{key if PLAIN_KEY.fullmatch(key) else _flow(key)}: {value}".rstrip(" ")


@dataclass(frozen=True)
class Compiled:
    text: str
    folder: Path | None
    """What tasks see as /src."""
    place: str
    """The workflow's function and its line."""
    places: dict[str, str]
    """The same for each node."""
    nodes_by_line: dict[int, str]
    result_hint: Any = object

    @classmethod
    def of(cls, document: dict[str, Any], folder: Path | None, place: str, places: dict[str, str]) -> "Compiled":
        lines = []
        nodes_by_line = {}
        for key, value in document.items():
            if key == "nodes":
                lines.append("nodes:")
                for name, node in value.items():
                    for line in [_entry(1, name), *(_entry(2, own, _flow(setting)) for own, setting in node.items())]:
                        lines.append(line)
                        nodes_by_line[len(lines)] = name
            elif key in ("inputs", "outputs") and value:
                lines += [_entry(0, key), *(_entry(1, name, _flow(item)) for name, item in value.items())]
            else:
                lines.append(_entry(0, key, _flow(value)))
        return cls("\n".join(lines) + "\n", folder, place, places, nodes_by_line)

    def explained(self, error: DrovewayError) -> DrovewayError:
        if error.line and (problem := PROBLEM.match(str(error))):
            place = self.places.get(self.nodes_by_line.get(error.line, ""), self.place)
            setting = self.text.split("\n")[error.line - 1].strip()
            return WorkflowError(f"{place}: {problem[1]}, in `{setting[:200]}`")
        if error.node in self.places:
            error.args = (f"{self.places[error.node]}: {error}",)
        elif type(error) is Invalid:
            error.args = (f"{self.place}: {error}",)
        return error
