"""What is missing from a history: series that vanished, rigs that went quiet, and runs that a version hides."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rlxbench.history._lines import Line
from rlxbench.history._survey import Survey
from rlxbench.history._track import State

_PASSED_OVER = 3  # runs in a row. Fewer may be someone's run of a few cells.
_QUIET_SECONDS = 7 * 86400


@dataclass(frozen=True)
class Vanished:
    line: Line
    rig: str
    commit: str  # the last with a figure
    reason: str


@dataclass(frozen=True)
class Quiet:
    rig: str
    commit: str  # the last that it measured
    behind: int  # commits


@dataclass(frozen=True)
class Hidden:
    line: Line
    rig: str
    commit: str  # the last of another version
    runs: int


def vanished(survey: Survey) -> Iterator[Vanished]:
    for trace in survey.traces:
        track, states = trace.track, trace.track.states[trace.row]
        last, tried = (int(np.flatnonzero(own)[-1]) for own in (states == State.MEASURED, states != State.UNTRIED))
        note = track.note(trace.row, tried)
        if tried > last:
            reason = (note and note.reason) or ("it failed" if states[tried] == State.FAILED else "it was skipped")
            yield Vanished(trace.line, track.rig, track.runs[last].commit, reason)
        elif len(states) - 1 - last >= _PASSED_OVER:
            yield Vanished(trace.line, track.rig, track.runs[last].commit, "it is no longer run")


def quiet(survey: Survey, now: float) -> Iterator[Quiet]:
    """Rigs that have left a commit unmeasured for a week."""
    timeline, places = survey.timeline, defaultdict(list)
    for track in survey.tracks:
        places[track.rig].append(timeline.places[track.runs[-1].commit])
    for rig, own in places.items():
        if (waiting := timeline.commits[max(own) + 1 :]) and timeline.dates[waiting[0]] < now - _QUIET_SECONDS:
            yield Quiet(rig, timeline.commits[max(own)], len(waiting))


def hidden(survey: Survey) -> Iterator[Hidden]:
    for trace in survey.traces:
        track = trace.track
        (runs,) = np.nonzero(
            (track.states[trace.row] == State.MEASURED) & ~track.like_version(trace.row, trace.version)
        )
        if len(runs):
            yield Hidden(trace.line, track.rig, track.runs[runs[-1]].commit, len(runs))
