"""The states of a load balancer's record, and the events that move it between them.

Octavia locks the load balancer, calls the driver, and only then commits. That commit can fail
unannounced. So an API worker only *accepts* a call. The agent *confirms* it with Octavia, *applies*
it to OVN, and *reports* the result, which unlocks the load balancer:

    RESERVED ─▶ ACCEPTED ─▶ CONFIRMED ─▶ APPLIED ─▶ REPORTED        a create or a change
                                └──────▶ FAILED ───────┘

    DELETE_ACCEPTED ─▶ DELETE_CONFIRMED ─▶ DELETED ─▶ GONE          a deletion
                              └─▶ DELETE_FAILED ─▶ CLEANING_UP ─▶ DELETED

A state that takes no DELETE exists only in the agent's memory. After a crash the record is back in
the stored state before it, and the steps are safe to repeat.

A call that Octavia has rolled back takes no transition: `rebuild` makes a new record from Octavia's
state.
"""

from collections.abc import Mapping
from enum import Enum, auto


class State(Enum):
    RESERVED = auto()
    """The VIP ports are being made. The record has no model yet."""
    ACCEPTED = auto()
    """The record holds a change that Octavia may still roll back."""
    CONFIRMED = auto()
    """Octavia has committed the change."""
    APPLIED = auto()
    """OVN's rows agree with the model. Octavia has yet to take the statuses."""
    FAILED = auto()
    """The change could not be applied in time. Octavia has yet to take the ERROR."""
    REPORTED = auto()
    """Octavia has every status, and nothing is pending."""
    DELETE_ACCEPTED = auto()
    DELETE_CONFIRMED = auto()
    DELETE_FAILED = auto()
    CLEANING_UP = auto()
    """What is left is being removed, and no request waits for that."""
    DELETED = auto()
    """Only the record is left. Octavia has yet to take the DELETED."""
    GONE = auto()


class Event(Enum):
    CHANGE = auto()
    """An API call creates the load balancer, or changes anything in it."""
    DELETE = auto()
    """An API call deletes the load balancer."""
    CONFIRM = auto()
    APPLY = auto()
    FAIL = auto()
    REPORT = auto()
    ABANDON = auto()
    """Octavia does not have the load balancer."""


_API_CALLS = {Event.CHANGE: State.ACCEPTED, Event.DELETE: State.DELETE_ACCEPTED}
_ABANDON = {Event.ABANDON: State.CLEANING_UP}

TRANSITIONS: Mapping[State, Mapping[Event, State]] = {
    State.RESERVED: _API_CALLS | _ABANDON,
    State.ACCEPTED: _API_CALLS | _ABANDON | {Event.CONFIRM: State.CONFIRMED},
    State.CONFIRMED: {Event.APPLY: State.APPLIED, Event.FAIL: State.FAILED},
    State.APPLIED: {Event.REPORT: State.REPORTED},
    State.FAILED: {Event.REPORT: State.REPORTED},
    # With no request, APPLY follows a change of health or of the network.
    State.REPORTED: _API_CALLS | {Event.APPLY: State.APPLIED},
    State.DELETE_ACCEPTED: _API_CALLS | _ABANDON | {Event.CONFIRM: State.DELETE_CONFIRMED},
    # A second DELETE keeps it confirmed, so that rolling that one back cannot undo the first.
    State.DELETE_CONFIRMED: _ABANDON
    | {
        Event.CHANGE: State.ACCEPTED,
        Event.DELETE: State.DELETE_CONFIRMED,
        Event.CONFIRM: State.DELETE_CONFIRMED,
        Event.APPLY: State.DELETED,
        Event.FAIL: State.DELETE_FAILED,
    },
    State.DELETE_FAILED: {Event.REPORT: State.CLEANING_UP},
    State.CLEANING_UP: _ABANDON
    | {Event.DELETE: State.DELETE_CONFIRMED, Event.APPLY: State.DELETED},
    State.DELETED: {Event.REPORT: State.GONE},
    State.GONE: {},
}

DELETE_IS_COMMITTED = frozenset(
    [State.DELETE_CONFIRMED, State.DELETE_FAILED, State.CLEANING_UP, State.DELETED, State.GONE]
)
