"""Recognizes the checkouts and source distributions that a recipe builds. Every command's start-up calls this."""

from pathlib import Path
from typing import NamedTuple


class Checkout(NamedTuple):
    """A source tree of the project of the recipe `recipe`."""

    recipe: str
    # The directory with the project's build file, relative to the root.
    source_directory: str


_LIGHTGBM_MARKERS = ("include/LightGBM/c_api.h", "CMakeLists.txt")
# An installation prefix also has the header.
_XGBOOST_MARKERS = ("include/xgboost/c_api.h", "CMakeLists.txt")
# The files, relative to the source directory, that identify each layout.
_MARKERS = {
    Checkout("lightgbm", "."): _LIGHTGBM_MARKERS,
    # The source distribution before version 4.
    Checkout("lightgbm", "compile"): (*_LIGHTGBM_MARKERS, "../lightgbm/basic.py"),
    Checkout("xgboost", "."): _XGBOOST_MARKERS,
    # The source distribution from version 2.
    Checkout("xgboost", "cpp_src"): (*_XGBOOST_MARKERS, "../xgboost/core.py"),
    Checkout("mlnet", "."): ("src/Microsoft.ML.Core/Microsoft.ML.Core.csproj", "src/Native/Native.proj"),
}


def detect_checkout(root: Path) -> Checkout | None:
    """Return the checkout whose root is `root`, or None."""
    return next(
        (
            checkout
            for checkout, markers in _MARKERS.items()
            if all(root.joinpath(checkout.source_directory, marker).exists() for marker in markers)
        ),
        None,
    )
