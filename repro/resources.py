"""The locations of the matrices, image recipes and worker code that are distributed with repro."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parent
# A wheel has the data inside the package; a checkout has it in the repository root.
_DATA_DIRECTORY = (
    _PACKAGE_DIRECTORY / "data" if (_PACKAGE_DIRECTORY / "data").is_dir() else _PACKAGE_DIRECTORY.parent
)

MATRICES_DIRECTORY = _DATA_DIRECTORY / "matrix"
RECIPES_DIRECTORY = _DATA_DIRECTORY / "containers"
WORKER_DIRECTORY = _PACKAGE_DIRECTORY / "worker"


def list_recipe_names() -> tuple[str, ...]:
    """Return the names of the built-in recipes, sorted."""
    return tuple(sorted(path.parent.name for path in RECIPES_DIRECTORY.glob("*/recipe.toml")))
