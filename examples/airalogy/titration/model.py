from airalogy.types import FileIdCSV, FileIdSVG
from pydantic import BaseModel


class VarModel(BaseModel):
    """A record is valid without these."""

    molarity: float | None = None
    readings: FileIdCSV | None = None
    curve: FileIdSVG | None = None
    end_point_ml: float | None = None
