"""The project's `benchmarks` package, and the names that asv gives to what is in it."""

import importlib
import pkgutil
import sys
import traceback
from pathlib import Path

from rlxbench._cell import AXES, Cell
from rlxbench._errors import UsageError
from rlxbench._series import Series
from rlxbench.asv._grid import params_of
from rlxbench.history._lines import Line

SUITES: dict[str, str] = {}
"""By pattern, such as "models.Matmul". A class enters itself as it is defined."""


def load_suites(folder: Path) -> None:
    """Import every module in the folder, as asv's discovery does."""
    if not (folder / "__init__.py").is_file():
        return
    sys.path.insert(0, str(folder.parent))
    try:
        package = importlib.import_module(folder.name)
        for module in pkgutil.walk_packages(package.__path__, f"{folder.name}."):
            importlib.import_module(module.name)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise UsageError(f"Cannot load {folder}: {error} ({place.filename}, line {place.lineno})") from error
    finally:
        sys.path.remove(str(folder.parent))


def line_of(cell: Cell, series: Series) -> Line:
    suite = SUITES.get(cell.pattern, cell.pattern)
    return Line(f"{suite}.{series.prefix}_{cell.pattern}", params_of(cell), AXES, series.unit)
