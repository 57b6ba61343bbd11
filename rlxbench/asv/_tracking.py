"""What `rlxbench track` asks of the plugin, beyond what asv has options for."""

import json
import os
from dataclasses import asdict, dataclass
from typing import Self

_VARIABLE = "_RLXBENCH_TRACKING"


@dataclass(frozen=True)
class Tracking:
    anchor: str | None  # the rig's last commit, which is measured again where the environment has changed
    is_anchor_asked_for: bool  # and so has its missing cells measured too
    retries_failures: bool  # that were the commit's, and not the rig's
    deadline: float | None  # after which no commit is begun, on the wall clock

    @property
    def variables(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def given(cls) -> Self | None:
        return cls(**json.loads(os.environ[_VARIABLE])) if _VARIABLE in os.environ else None
