import copy
from typing import Any, Self

ORDER = ["apt", "pip", "run"]


class Image:
    """An image as code: `Image("python").apt("git").pip("pandas")`. Its steps run in the order of the calls."""

    def __init__(self, base: str = "python") -> None:
        self.recipe: str | dict[str, Any] = base

    def apt(self, *packages: str) -> Self:
        return self._adding("apt", packages)

    def pip(self, *requirements: str) -> Self:
        return self._adding("pip", requirements)

    def run(self, *commands: str) -> Self:
        """Each is a command line for the image's shell, and runs as root."""
        return self._adding("run", commands)

    def _adding(self, kind: str, items: tuple[str, ...]) -> Self:
        if not all(isinstance(item, str) for item in items):
            raise TypeError(f"Image.{kind} takes each item as a str of its own; put a * before a list")
        # Within one layer the kinds have a fixed order, so a step that is out of it begins the next layer.
        later = ORDER[ORDER.index(kind) + 1 :]
        recipe = self.recipe
        if isinstance(recipe, str) or any(key in recipe for key in later):
            recipe = {"from": recipe}
        image = copy.copy(self)
        image.recipe = {**recipe, kind: [*recipe.get(kind, []), *items]}
        return image

    def __repr__(self) -> str:
        return f"Image({self.recipe!r})"
