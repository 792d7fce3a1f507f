"""A view is a snapshot, and keeps nobody waiting."""

from concurrent.futures import ThreadPoolExecutor

from ovn_lb_provider.helper.topology import Lookup
from ovn_lb_provider.ovsdb.index import Index

AGE = Lookup[int]("name")


def test_an_open_view_misses_an_update_and_its_reader_is_woken_for_it():
    woken = []
    index = Index(lambda changes: woken.extend(r for readers in changes.values() for r in readers))
    index.update({1: {(AGE, "changed"): 1}, 2: {(AGE, "gone"): 2}})
    update = {1: {(AGE, "changed"): 5}, 2: {}, 3: {(AGE, "new"): 3}}
    with index.view("concerned") as first, index.view("other") as second:
        with ThreadPoolExecutor(1) as elsewhere:
            elsewhere.submit(index.update, update).result(30)
        assert [first.first(AGE, each) for each in ("changed", "gone", "new")] == [1, 2, None]
        assert second.first(AGE, "unrelated") is None
    assert set(woken) == {"concerned"}
    with index.view() as later:
        assert [later.first(AGE, each) for each in ("changed", "gone", "new")] == [5, None, 3]
