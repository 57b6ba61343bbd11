"""Timing the items of a call that yields them, or that hands them to a streamer."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import pairwise
from statistics import median
from typing import Any

STREAMER = "streamer"
"""The parameter of `timed_call` that is given an `ItemClock`."""
_KEPT_CALLS = 1001  # That is ample for a median, and bounds the memory.


class ItemClock:
    """Notes when each item of a call is ready, in the thread that makes the call.

    It is also a streamer for the `generate` of transformers, and a callback for code that takes a plain function.
    """

    def __init__(self, wait: Callable[[Any], None]) -> None:
        """`wait` returns when the device has computed an item."""
        self._wait = wait
        self._began_at = 0.0
        self._ready_at: list[float] = []
        self._items: list[Any] = []
        self._are_items_the_output = True  # until a call returns something else
        self._has_had_prompt = False
        self._calls: deque[tuple[float, list[float]]] = deque(maxlen=_KEPT_CALLS)

    def __call__(self, *item: Any, **details: Any) -> None:
        self._wait(item)
        if self._are_items_the_output:
            self._items += item
        self._ready_at.append(time.perf_counter())
        if len(self._ready_at) == 1:
            self._calls.append((self._began_at, self._ready_at))

    def put(self, tokens: Any) -> None:
        """Take what `generate` hands over. It begins with the prompt, which is no item."""
        if self._has_had_prompt:
            self(tokens)
        self._has_had_prompt = True

    def end(self) -> None:
        """Do nothing. `generate` calls this last."""

    def begin_call(self) -> None:
        self._ready_at = []
        self._has_had_prompt = False
        self._began_at = time.perf_counter()

    def exhausted(self, result: Any) -> Any:
        """Return all the items of an iterator, or of a call that returns nothing, and any other result as it is."""
        if isinstance(result, Iterator):
            self._items = []
            for item in result:
                self(item)
        elif result is not None:
            self._are_items_the_output = False
        items, self._items = self._items, []
        return items if items and self._are_items_the_output else result

    @property
    def has_items(self) -> bool:
        return bool(self._calls)

    def seconds(self) -> tuple[list[float], list[float]]:
        """Return each recent call's time to its first item, and each one's median time between the others."""
        first = [ready_at[0] - began_at for began_at, ready_at in self._calls]
        between = [median(b - a for a, b in pairwise(ready_at)) for _, ready_at in self._calls if len(ready_at) > 1]
        return first, between
