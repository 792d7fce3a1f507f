"""Turns the rows that have changed into facts. `facts` says what each row yields."""

from collections.abc import Hashable, Iterable, Mapping, Set
from uuid import UUID

from oslo_log import log

from ovn_lb_provider.ovsdb.facts import ROUTER_PORT, Row, Table, router_port_name
from ovn_lb_provider.ovsdb.index import Facts

LOG = log.getLogger(__name__)


class Translator:
    """A router port's facts also depend on its peer on the switch, so those two are joined."""

    def __init__(self, tables: Mapping[str, Table]) -> None:
        self.uuids: set[UUID] = set()
        """Of the rows that the index has heard of."""
        self._tables = tables
        self._names: dict[UUID, str] = {}
        self._ends: dict[str, dict[UUID, tuple[str, Row]]] = {}
        """By a router port's name: that port and its peer, each with its table."""

    def translate(
        self, changed: Set[UUID], rows: Iterable[tuple[str, UUID, Row]]
    ) -> dict[Hashable, Facts]:
        """Return the facts by row. A row that is in `changed` and not in `rows` has gone."""
        facts: dict[Hashable, Facts] = {uuid.int: {} for uuid in changed}
        self.uuids -= changed
        touched = {self._remove_end(uuid) for uuid in self._names.keys() & changed}
        for table, uuid, row in rows:
            self.uuids.add(uuid)
            if table != ROUTER_PORT:
                facts[uuid.int] = self._facts(table, uuid, row)
            if name := router_port_name(table, row):
                self._names[uuid] = name
                self._ends.setdefault(name, {})[uuid] = table, row
                touched.add(name)
        for ends in filter(None, map(self._ends.get, touched)):
            peer = next((row for table, row in ends.values() if table != ROUTER_PORT), None)
            for uuid, (table, row) in ends.items():
                if table == ROUTER_PORT:
                    facts[uuid.int] = self._facts(table, uuid, {**row, "peer": peer})
        return facts

    def _facts(self, table: str, uuid: UUID, row: Row) -> Facts:
        try:
            return dict(self._tables[table].facts(uuid, row))
        except Exception:
            LOG.exception("The row %s of %s cannot be understood, and is ignored", uuid, table)
            return {}

    def _remove_end(self, uuid: UUID) -> str:
        ends = self._ends[name := self._names.pop(uuid)]
        del ends[uuid]
        if not ends:
            del self._ends[name]
        return name
