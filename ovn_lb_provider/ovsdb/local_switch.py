"""A host's own Open vSwitch, for the CNI plugin and for `ovn-lb-node`."""

import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ovsdbapp import exceptions
from ovsdbapp.backend.ovs_idl import connection, idlutils, transaction
from ovsdbapp.schema.open_vswitch import impl_idl

from ovn_lb_provider.errors import Rejected, Unavailable
from ovn_lb_provider.ovsdb import rpc
from ovn_lb_provider.ovsdb.endpoint import Endpoint

_DATABASE = "Open_vSwitch"
_TIMEOUT = 10
_OPENFLOW_HELLO = bytes.fromhex("06 00 0008 00000000")
_COLUMNS = {
    "Bridge": ["name", "datapath_type", "ports"],
    "Port": ["name", "interfaces", "tag", "other_config"],
    "Interface": ["name", "external_ids", "ofport", "error"],
}


class Bridge(NamedTuple):
    name: str
    userspace: bool


class Interface(NamedTuple):
    ids: Mapping[str, str]
    forwarding: bool
    error: str


class LocalSwitch:
    """Connects on first use. ovsdbapp allows a process only one."""

    def __init__(self, socket_path: str) -> None:
        self._path = socket_path

    @property
    def installed(self) -> bool:
        return os.access(self._path, os.F_OK)

    def bridge(self, name: str) -> Bridge:
        for row in self._find("Bridge", "name", "=", name):
            return Bridge(name, row["datapath_type"] == "netdev")
        raise Unavailable(f"Open vSwitch has no bridge {name}")

    def silence(self, bridge: str) -> str:
        """Say why, if ovs-vswitchd does not answer. The database shows nothing of its death."""
        path = Path(self._path).with_name(f"{bridge}.mgmt")
        try:
            with socket.socket(socket.AF_UNIX) as switch:
                switch.settimeout(_TIMEOUT)
                switch.connect(str(path))
                switch.sendall(_OPENFLOW_HELLO)
                switch.recv(1024)
        except OSError as error:
            return f"ovs-vswitchd does not answer at {path}: {error}"
        return ""

    def bridge_of(self, interface: str) -> Bridge | None:
        if not self.interface(interface):
            return None
        return self.bridge(self._api.iface_to_br(interface).execute(check_error=True))

    def interface(self, name: str) -> Interface | None:
        return self._interfaces("name", "=", name).get(name)

    def interfaces_with(self, key: str, value: str) -> dict[str, Interface]:
        """Return, by name, the interfaces that have this external id."""
        return self._interfaces("external_ids", "=", {key: value})

    def add(self, bridge: Bridge, name: str, ids: Mapping[str, str], vlan: int | None) -> None:
        api = self._api
        # No veth outlives a reboot, and ovs-ctl removes such ports when it starts.
        columns: dict[str, object] = {"tag": vlan or [], "other_config": {"transient": "true"}}
        with self._transaction() as txn:
            interface = txn.add(api.db_create("Interface", name=name, external_ids=dict(ids)))
            port = txn.add(api.db_create("Port", name=name, interfaces=[interface], **columns))
            txn.add(api.db_add("Bridge", bridge.name, "ports", port))

    def remove(self, name: str) -> None:
        with self._transaction() as txn:
            txn.add(self._api.del_port(name, if_exists=True))

    def _interfaces(self, *condition: object) -> dict[str, Interface]:
        return {
            row["name"]: Interface(
                row["external_ids"], (row["ofport"] or 0) > 0, row["error"] or ""
            )
            for row in self._find("Interface", *condition)
        }

    def _find(self, table: str, *condition: object) -> list[dict[str, Any]]:
        with self._transaction() as txn:
            found = txn.add(self._api.db_find(table, condition, columns=_COLUMNS[table]))
        return list(found.result)

    @contextmanager
    def _transaction(self) -> Iterator[Any]:
        """Run commands without waiting for ovs-vswitchd, which the API's own transactions do."""
        api = self._api
        try:
            with transaction.Transaction(api, api.connection, None, True, log_errors=False) as txn:
                yield txn
        except exceptions.TimeoutException:
            raise Unavailable(f"Open vSwitch at {self._path} did not answer in time") from None
        except (RuntimeError, exceptions.OvsdbAppException) as error:
            raise Rejected(f"Open vSwitch refused: {error}") from None

    @cached_property
    def _api(self) -> Any:
        remote = f"unix:{self._path}"
        try:
            with rpc.connect(Endpoint(_DATABASE, (remote,)), _TIMEOUT) as server:
                helper = idlutils.create_schema_helper(server.call("get_schema", _DATABASE))
            for table, columns in _COLUMNS.items():
                helper.register_columns(table, columns)
            idl = connection.OvsdbIdl(remote, helper)
            return impl_idl.OvsdbIdl(connection.Connection(idl, _TIMEOUT))
        except (Unavailable, exceptions.OvsdbAppException) as error:
            raise Unavailable(f"cannot reach Open vSwitch at {self._path}. {error}") from None
