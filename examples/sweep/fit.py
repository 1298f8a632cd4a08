"""Fits a polynomial to sin(3x) by gradient descent, and prints the settings with their mean squared error."""

import json
import math
import os
import sys
from pathlib import Path

settings = json.loads(Path(os.environ["DROVEWAY_INPUT"]).read_text())
points = [(x / 10, math.sin(3 * x / 10)) for x in range(-10, 11)]
weights = [0.0] * (settings["degree"] + 1)


def misses() -> list[tuple[float, float]]:
    return [(x, sum(weight * x**power for power, weight in enumerate(weights)) - y) for x, y in points]


for _ in range(settings["steps"]):
    found = misses()
    for power in range(len(weights)):
        weights[power] -= settings["rate"] * 2 * sum(miss * x**power for x, miss in found) / len(points)
    if max(map(abs, weights)) > 100:
        sys.exit(f"diverged at rate {settings['rate']}")
print(json.dumps({**settings, "error": sum(miss**2 for _, miss in misses()) / len(points)}))
