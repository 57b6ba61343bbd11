"""The terms of `rlxbench.time` and `rlxbench.versus`, under which a call lasts until its work is done."""

import inspect
from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any

from rlxbench.backends.arrays.base import ARRAYS, Arrays
from rlxbench.backends.scripts.terms import Timed


class Awaited(Timed):
    """A call lasts until its lazy arrays are computed, and a generator's until its end."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.call: Callable[..., Any] = self._call_to_its_end
        self.lazy: list[Arrays] | None = (
            None  # the frameworks to wait for. None until the first call, which may import one.
        )
        self.writes_to_arguments = False
        self._yields = False

    def once(self) -> Any:
        return self.call(*self.args)

    def repeat(self, count: int) -> None:
        call, args = self.call, self.args
        for _ in repeat(None, count):
            call(*args)

    def wait_only_for(self, frameworks: Iterable[Arrays]) -> None:
        """Search results only for the lazy arrays of these frameworks from now on, since searching takes time."""
        self.lazy = list({each.name: each for each in frameworks if each.is_lazy}.values())
        self.call = self._call_to_its_end if self.lazy or self._yields else self.function

    def _call_to_its_end(self, *arguments: Any) -> Any:
        result = self.function(*arguments)
        if inspect.isgenerator(result) or type(result) in (map, filter, zip):
            self._yields = True
            result = list(result)
        if self.lazy is None:
            self.wait_only_for(ARRAYS.frameworks)
        for framework in self.lazy or ():
            framework.evaluate((result, arguments) if self.writes_to_arguments else result)
        return result
