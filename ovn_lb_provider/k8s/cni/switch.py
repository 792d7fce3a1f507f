"""The node's Open vSwitch, through its database. A short process has no use for a replica."""

import errno
import os
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from ovs import jsonrpc, poller, stream

from ovn_lb_provider.k8s.cni.protocol import CniError, Code, Json

_TIMEOUT = 10


class Bridge(NamedTuple):
    name: str
    userspace: bool


class Interface(NamedTuple):
    ids: Mapping[str, str]
    forwarding: bool
    error: str


class Switch:
    def __init__(self, socket_path: str) -> None:
        self._path = socket_path

    @property
    def installed(self) -> bool:
        return os.access(self._path, os.F_OK)

    def bridge(self, name: str) -> Bridge:
        for row in self._select("Bridge", "name", "==", name):
            return _bridge(row)
        raise CniError(Code.TRY_AGAIN_LATER, f"Open vSwitch has no bridge {name}")

    def bridge_of(self, interface: str) -> Bridge | None:
        for row in self._select("Interface", "name", "==", interface):
            for port in self._select("Port", "interfaces", "includes", row["_uuid"]):
                for bridge in self._select("Bridge", "ports", "includes", port["_uuid"]):
                    return _bridge(bridge)
        return None

    def interface(self, name: str) -> Interface | None:
        for row in self._select("Interface", "name", "==", name):
            # An optional value that is absent comes as an empty set.
            ofport, error = (
                None if isinstance(row[c], list) else row[c] for c in ("ofport", "error")
            )
            return Interface(dict(row["external_ids"][1]), (ofport or 0) > 0, error or "")
        return None

    def names_with(self, key: str, value: str) -> list[str]:
        """The interfaces that have this external id."""
        rows = self._select("Interface", "external_ids", "includes", _map({key: value}))
        return [row["name"] for row in rows]

    def add(self, bridge: Bridge, name: str, ids: Mapping[str, str], vlan: int | None) -> None:
        interface = {"name": name, "external_ids": _map(ids)}
        port = {
            "name": name,
            "interfaces": ["named-uuid", "interface"],
            "tag": vlan or ["set", []],
            # No veth outlives a reboot, and ovs-ctl removes such ports when it starts.
            "other_config": _map({"transient": "true"}),
        }
        self._transact(
            {"op": "insert", "table": "Interface", "uuid-name": "interface", "row": interface},
            {"op": "insert", "table": "Port", "uuid-name": "port", "row": port},
            _mutate_ports(["name", "==", bridge.name], "insert", ["named-uuid", "port"]),
        )

    def remove(self, name: str) -> None:
        for port in self._select("Port", "name", "==", name):
            uuid = port["_uuid"]
            self._transact(_mutate_ports(["ports", "includes", uuid], "delete", uuid))

    def _select(self, table: str, *condition: object) -> list[Json]:
        (result,) = self._transact({"op": "select", "table": table, "where": [condition]})
        return list(result["rows"])

    def _transact(self, *operations: Json) -> list[Json]:
        reply = self._call(
            jsonrpc.Message.create_request("transact", ["Open_vSwitch", *operations])
        )
        failures = [reply.error] if reply.error else [r for r in reply.result if r and "error" in r]
        if failures:
            raise CniError(Code.CANNOT_WIRE, f"Open vSwitch refused: {failures[0]}")
        return list(reply.result)

    def _call(self, request: Any) -> Any:
        error, opened = stream.Stream.open_block(
            stream.Stream.open(f"unix:{self._path}"), _TIMEOUT * 1000
        )
        if not error:
            connection, deadline = jsonrpc.Connection(opened), time.monotonic() + _TIMEOUT
            try:
                error = connection.send(request)
                while error in (0, errno.EAGAIN):
                    error, message = connection.recv()
                    if message and message.id == request.id:
                        return message
                    if (left := deadline - time.monotonic()) <= 0:
                        error = errno.ETIMEDOUT
                    elif error == errno.EAGAIN:
                        _wait_for(connection, left)
            finally:
                connection.close()
        cause = os.strerror(error) if error > 0 else "it closed the connection"
        raise CniError(Code.TRY_AGAIN_LATER, f"cannot reach Open vSwitch at {self._path}: {cause}")


def _wait_for(connection: Any, seconds: float) -> None:
    connection.run()
    waiting = poller.Poller()
    connection.wait(waiting)
    connection.recv_wait(waiting)
    waiting.timer_wait(int(seconds * 1000) + 1)
    waiting.block()


def _bridge(row: Json) -> Bridge:
    return Bridge(row["name"], row["datapath_type"] == "netdev")


def _map(values: Mapping[str, str]) -> list[object]:
    return ["map", [list(pair) for pair in values.items()]]


def _mutate_ports(condition: list[object], how: str, uuid: object) -> Json:
    mutation = ["ports", how, ["set", [uuid]]]
    return {"op": "mutate", "table": "Bridge", "where": [condition], "mutations": [mutation]}
