"""The lifecycle's table, and what each state looks like when it is stored."""

from itertools import product

import pytest

from ovn_lb_provider.model.lifecycle import TRANSITIONS, Event, State
from ovn_lb_provider.model.record import Record, Request
from ovn_lb_provider.ovsdb import records
from tests.unit.builders import lb, served

TABLE = """
.                CHANGE   DELETE           CONFIRM          APPLY   FAIL          REPORT      ABANDON
RESERVED         ACCEPTED DELETE_ACCEPTED  -                -       -             -           CLEANING_UP
ACCEPTED         ACCEPTED DELETE_ACCEPTED  CONFIRMED        -       -             -           CLEANING_UP
CONFIRMED        -        -                -                APPLIED FAILED        -           -
APPLIED          -        -                -                -       -             REPORTED    -
FAILED           -        -                -                -       -             REPORTED    -
REPORTED         ACCEPTED DELETE_ACCEPTED  -                APPLIED -             -           -
DELETE_ACCEPTED  ACCEPTED DELETE_ACCEPTED  DELETE_CONFIRMED -       -             -           CLEANING_UP
DELETE_CONFIRMED ACCEPTED DELETE_CONFIRMED DELETE_CONFIRMED DELETED DELETE_FAILED -           CLEANING_UP
DELETE_FAILED    -        -                -                -       -             CLEANING_UP -
CLEANING_UP      -        DELETE_CONFIRMED -                DELETED -             -           CLEANING_UP
DELETED          -        -                -                -       -             GONE        -
GONE             -        -                -                -       -             -           -
"""  # noqa: E501
(_, *EVENTS), *ROWS = (line.split() for line in TABLE.strip().splitlines())
EXPECTED = {(row[0], event): to for row in ROWS for event, to in zip(EVENTS, row[1:], strict=True)}
MODEL = lb(*served())


@pytest.mark.parametrize(("state", "event"), list(product(State, Event)))
def test_each_event_in_each_state(state, event):
    record, expected = Record(MODEL, state, Request()), EXPECTED[state.name, event.name]
    if expected == "-":
        with pytest.raises(KeyError):
            record.after(event)
    else:
        assert record.after(event).state is State[expected]


def reachable(state, events):
    found, new = set(), {state}
    while new:
        found |= new
        new = {to for each in new for e, to in TRANSITIONS[each].items() if e in events} - found
    return found


@pytest.mark.parametrize("state", State)
def test_the_agent_alone_can_bring_every_state_to_rest(state):
    agents = set(Event) - {Event.CHANGE, Event.DELETE}
    assert reachable(state, agents) & {State.REPORTED, State.GONE}


def test_no_step_of_the_agent_undoes_a_deletion():
    for state in reachable(State.DELETE_CONFIRMED, set(Event) - {Event.CHANGE}):
        assert Record(MODEL, state).deleting


@pytest.mark.parametrize(
    ("events", "keys", "after_a_crash"),
    [
        ("", {"request"}, State.RESERVED),
        ("ABANDON", {"deleting"}, State.CLEANING_UP),
        ("CHANGE", {"request"}, State.ACCEPTED),
        ("CHANGE CONFIRM", {"request"}, State.ACCEPTED),
        ("CHANGE CONFIRM APPLY", {"request"}, State.ACCEPTED),
        ("CHANGE CONFIRM FAIL", {"request"}, State.ACCEPTED),
        ("CHANGE CONFIRM APPLY REPORT", set(), State.REPORTED),
        ("CHANGE DELETE", {"request", "deleting"}, State.DELETE_ACCEPTED),
        ("CHANGE DELETE CONFIRM", {"request", "deleting"}, State.DELETE_CONFIRMED),
        ("CHANGE DELETE CONFIRM APPLY", {"request", "deleting"}, State.DELETE_CONFIRMED),
        ("CHANGE DELETE CONFIRM FAIL REPORT", {"deleting"}, State.CLEANING_UP),
    ],
)
def test_what_is_stored(events, keys, after_a_crash):
    record = Record.reservation("lb")
    for event in events.split():
        record = record.accept(MODEL, []) if event == "CHANGE" else record.after(Event[event])
    stored = records.encode(record)
    assert stored.keys() & {"request", "deleting"} == keys
    assert records.decode("lb", stored).state is after_a_crash
    assert Event.DELETE in TRANSITIONS[after_a_crash]
