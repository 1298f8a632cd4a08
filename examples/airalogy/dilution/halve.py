def halve(volume_ml: float) -> dict[str, float]:
    return {"volume_ml": volume_ml / 2}
