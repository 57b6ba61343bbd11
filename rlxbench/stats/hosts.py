"""Taking the difference between a pool's hosts out of a series, so that it hides no change in the code."""

import numpy as np

_LEAST_CROSSINGS = 3  # Chosen by hand. The median of this many is not moved by a commit that came with one of them.


def without_host_offsets(costs: np.ndarray, hosts: np.ndarray) -> np.ndarray:
    """Return the costs as the host with the most runs would have measured them. `hosts` names that of each run.

    A host's offset is its median difference from neighbouring runs on hosts whose offsets are known.
    A host with too few such neighbours is left as it is.
    """
    names, counts = np.unique(hosts, return_counts=True)
    first, *others = names[np.argsort(-counts, kind="stable")].tolist()
    costs = costs.copy()
    is_known = hosts == first
    for host in others:
        is_own = hosts == host
        steps = np.diff(costs)
        crossings = np.append(steps[is_known[:-1] & is_own[1:]], -steps[is_own[:-1] & is_known[1:]])
        if len(crossings) >= _LEAST_CROSSINGS:
            costs[is_own] -= np.median(crossings)
            is_known |= is_own
    return costs
