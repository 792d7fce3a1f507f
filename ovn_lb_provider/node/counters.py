"""Turns the counters of HAProxy's workers, which start at zero in each, into increases. Pure."""

from collections.abc import Mapping
from dataclasses import astuple

from ovn_lb_provider.model.proxy import Statistics

Counters = dict[int, dict[str, Statistics]]
"""By a worker's process id, and then by listener id."""


def increases(before: Counters, now: Counters) -> Mapping[str, Statistics]:
    """Return what is new for each listener that has changed, with all its open connections."""
    found = {}
    for listener_id in {key for each in (*before.values(), *now.values()) for key in each}:
        old, new = (
            {pid: astuple(each[listener_id]) for pid, each in seen.items() if listener_id in each}
            for seen in (before, now)
        )
        if old != new:
            more = (
                sum(max(0, values[n] - old.get(pid, [0] * 5)[n]) for pid, values in new.items())
                for n in range(1, 5)
            )
            found[listener_id] = Statistics(sum(each[0] for each in new.values()), *more)
    return found
