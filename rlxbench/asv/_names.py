"""The names under which asv stores a cell's series."""

from rlxbench._cell import AXES, Cell
from rlxbench._series import Series
from rlxbench.asv._grid import params_of
from rlxbench.history._lines import Line
from rlxbench.patterns._registry import SUITES


def line_of(cell: Cell, series: Series) -> Line:
    suite = SUITES.get(cell.pattern, cell.pattern)
    return Line(f"{suite}.{series.prefix}_{cell.pattern}", params_of(cell), AXES, series.unit)
