import json
import subprocess
import sys
from dataclasses import replace
from ipaddress import ip_network
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ovn_lb_provider.errors import CorruptRecord, NewerRecord
from ovn_lb_provider.model.lifecycle import State
from ovn_lb_provider.model.objects import Listener
from ovn_lb_provider.model.policy import Flavor
from ovn_lb_provider.model.rebuild import rebuild_from_octavia
from ovn_lb_provider.model.record import Origin, Record, Request, Status
from ovn_lb_provider.ovsdb import records
from tests.unit.builders import lb, member, monitor, served

A, B = member("10.0.0.10"), member("fd00::a", declared_subnet_id="front6", weight=3, enabled=False)
LOST = member("192.0.2.1", backup=True)
SECOND = Listener("second", "TCP", 81, "p", allowed_cidrs=frozenset([ip_network("10.0.0.0/8")]))
MODEL = lb(
    *served(persistent=True, persistence_timeout=30),
    SECOND,
    monitor(),
    A,
    B,
    LOST,
    *served("q", 82),
    vips=["10.0.0.200", "fd00::c8"],
    flavor=Flavor(fast_refusal=False),
)
FULL = Record(
    MODEL,
    State.DELETE_ACCEPTED,
    Request(frozenset([MODEL.ref, A.ref]), frozenset([member("10.0.0.9").ref]), needs_resync=True),
    reported={"lb": "ONLINE"},
)
STAMPED = FULL.with_origin(Origin("delete load balancer lb", 1700000000.25, "req-1"))
FORMAT_1 = json.loads((Path(__file__).parent / "record-format-1.json").read_text())


def ids(refs):
    return {ref.id for ref in refs}


def test_format_1_opens_whole():
    assert records.decode("lb", FORMAT_1) == FULL
    assert str(records.row_uuid("lb")) == "cedbb656-c036-5fa5-bd13-9f5cc1ee4204"


@pytest.mark.parametrize("record", [FULL, STAMPED, Record(lb()), Record.reservation("lb")])
def test_a_record_comes_back_as_it_was_stored(record):
    assert records.decode("lb", records.encode(record)) == record


def test_an_origin_adds_only_fields_to_the_request():
    plain, stamped = records.encode(FULL), records.encode(STAMPED)
    assert {key for key, _ in plain.items() ^ stamped.items()} == {"request", "checksum"}
    assert json.loads(plain["request"]).items() < json.loads(stamped["request"]).items()


@pytest.mark.skipif(sys.version_info < (3, 11), reason="the first release needs Python 3.11")
def test_the_first_release_reads_a_record_with_an_origin(tmp_path):
    archive = tmp_path / "release.zip"
    export = ["git", "archive", f"--output={archive}", "847ae03", "ovn_lb_provider"]
    if subprocess.run(export, cwd=Path(__file__).parents[2]).returncode:
        pytest.skip("this copy has no history")
    script = f"""
import json, sys
sys.path.insert(0, {str(archive)!r})
from ovn_lb_provider.ovsdb import records
assert "release.zip" in records.__file__
print(json.dumps(records.encode(records.decode("lb", {records.encode(STAMPED)!r}))))
"""
    rewritten = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert records.decode("lb", rewritten) == FULL


def test_no_key_is_one_that_neutron_reads():
    assert not [key for key in records.encode(FULL) if key.startswith(("pool_", "neutron:"))]


def test_a_later_format_is_not_mistaken_for_damage():
    with pytest.raises(NewerRecord):
        records.decode("lb", {"format": "5"})


def test_only_a_record_with_https_is_closed_to_the_first_release():
    https = Record(lb(*served(protocol="HTTPS")))
    assert [records.encode(each)["format"] for each in (FULL, https)] == ["1", "2"]
    assert records.decode("lb", records.encode(https)) == https


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.sampled_from(sorted(FORMAT_1.keys() - {"format"})),
    st.sampled_from([None, "", "null", "1", "[]", "[1,2,3]", "{}", '{"port":"80"}', '{"vips":1}']),
)
def test_damage_is_harmless_or_a_clear_error(key, value):
    damaged = {k: v for k, v in (FORMAT_1 | {key: value}).items() if v is not None}
    try:
        record = records.decode("lb", damaged)
    except CorruptRecord:
        return
    assert replace(record, reported={}) == replace(FULL, reported={})


def test_one_changed_member_is_one_changed_key():
    _, stored = records.write("lb", None, Record(MODEL))
    _, new = records.write("lb", stored, Record(MODEL.with_children([replace(A, weight=2)])))
    assert {key for key in new if new[key] != stored[key]} == {
        f"member:{A.id}",
        "revision",
        "checksum",
    }


def test_reported_statuses_leave_the_revision_alone():
    _, stored = records.write("lb", None, Record(MODEL))
    _, new = records.write("lb", stored, Record(MODEL, reported={"lb": "ERROR"}))
    assert records.revision(new) == records.revision(stored)


@pytest.mark.parametrize(
    ("subject", "gone", "locked", "deleted"),
    [
        ("second", False, {"lb", "second"}, set()),
        (A.id, False, {"lb", "p", "p/80", "second", A.id}, set()),
        ("p/monitor", True, {"lb", "p", "p/80", "second"}, {"p/monitor"}),
        ("p", True, {"lb", "p/80", "second"}, {"p", "p/monitor", A.id, B.id, LOST.id}),
    ],
)
def test_a_request_holds_all_that_octavia_locked(subject, gone, locked, deleted):
    after = MODEL.without([subject] if gone else [])
    request = Record(MODEL).accept(after, [MODEL.children[subject].ref]).request
    assert (ids(request.locked), ids(request.deleted), request.needs_resync) == (
        locked,
        deleted,
        False,
    )


def test_a_request_on_top_of_an_unfinished_one_keeps_it_and_needs_a_resync():
    first = Record(MODEL).accept(MODEL.without([A.id]), [A.ref])
    request = first.accept(first.lb, []).request
    assert request == replace(first.request, needs_resync=True)


@pytest.mark.parametrize(
    ("statuses", "was_deleting", "locked", "deleted", "deleting"),
    [
        ({"lb": "ACTIVE"}, False, None, None, False),
        ({"lb": "ACTIVE"}, True, None, None, False),
        ({"lb": "ERROR"}, True, None, None, True),
        ({"lb": "PENDING_DELETE"}, False, {"lb"}, set(), True),
        ({"lb": "ACTIVE", "p": "PENDING_UPDATE", A.id: "ERROR"}, False, {"p"}, set(), False),
        ({"lb": "PENDING_UPDATE", A.id: "ERROR"}, False, {"lb", A.id}, set(), False),
        ({"lb": "PENDING_UPDATE", "q": "PENDING_DELETE"}, False, {"lb"}, {"q"}, False),
    ],
)
def test_rebuilding_from_octavia(statuses, was_deleting, locked, deleted, deleting):
    known = {ref: Status(statuses[ref.id], "ONLINE") for ref in MODEL.refs if ref.id in statuses}
    record = rebuild_from_octavia(
        Record(lb(), State.CLEANING_UP if was_deleting else State.REPORTED), MODEL, known
    )
    request = record.request
    assert (request and ids(request.locked), request and ids(request.deleted)) == (locked, deleted)
    assert record.lb == MODEL.without(deleted or [])
    assert record.deleting is deleting
    assert record.reported == dict.fromkeys(statuses, "ONLINE")
