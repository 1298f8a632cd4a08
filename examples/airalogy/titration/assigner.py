import csv
from itertools import pairwise
from typing import Any

from airalogy import Airalogy
from airalogy.assigner import AssignerResult, assigner

SAMPLE_ML = 25


@assigner(assigned_fields=["molarity"], dependent_fields=["volume_ml", "titrant_molarity"])
def compute_molarity(given: dict[str, Any]) -> AssignerResult:
    moles_a_litre = given["volume_ml"] * given["titrant_molarity"] / SAMPLE_ML
    return AssignerResult(assigned_fields={"molarity": round(moles_a_litre, 5)})


@assigner(assigned_fields=["curve", "end_point_ml"], dependent_fields=["readings"])
def draw_curve(given: dict[str, Any]) -> AssignerResult:
    files = Airalogy()
    rows = csv.DictReader(files.download_file_bytes(given["readings"]).decode("utf-8-sig").splitlines())
    points = [(float(row["ml"]), float(row["ph"])) for row in rows]
    low, high = max(pairwise(points), key=lambda pair: (pair[1][1] - pair[0][1]) / (pair[1][0] - pair[0][0]))
    end_point = (low[0] + high[0]) / 2

    def x(ml: float) -> float:
        return 40 + 440 * ml / points[-1][0]

    line = " ".join(f"{x(ml):.0f},{290 - 20 * ph:.0f}" for ml, ph in points)
    ticks = "".join(f'<text x="10" y="{294 - 20 * ph}">{ph}</text>' for ph in range(0, 15, 2))
    chart = f"""<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 500 320" font-family="sans-serif" font-size="12">
<rect width="500" height="320" fill="white"/><path d="M40 10V290H490" fill="none" stroke="black"/>{ticks}
<polyline points="{line}" fill="none" stroke="steelblue" stroke-width="2"/>
<path d="M{x(end_point):.0f} 10V290" stroke="firebrick" stroke-dasharray="4"/>
<text x="{x(end_point):.0f}" y="308" text-anchor="middle">end point: {end_point:g} ml</text></svg>
"""
    saved = files.upload_file_bytes("curve.svg", chart.encode())
    return AssignerResult(assigned_fields={"curve": saved["id"], "end_point_ml": end_point})
