"""An Open vSwitch with no OVN, such as a virtual machine may run."""

from contextlib import ExitStack

from typing_extensions import Self

from sandbox.namespaces import Namespace
from sandbox.ovsdb import OvsdbServer
from sandbox.processes import Workspace
from sandbox.services import NamespacedService, accepts


class Switch:
    """Use as a context manager. One learning bridge in `namespace`, on the userspace datapath."""

    def __init__(self, namespace: Namespace, bridge: str) -> None:
        self._namespace, self._bridge = namespace, bridge

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            workspace = cleanup.enter_context(Workspace())
            self.db = OvsdbServer(workspace, "db", "vswitch")
            self.db.start()
            self.db.ctl(
                *("--no-wait", "--", "init", "--", "add-br", self._bridge),
                *("--", "set", "Bridge", self._bridge, "datapath_type=netdev"),
            )
            self.daemon = NamespacedService(
                workspace,
                "vswitchd",
                [workspace.ovn.bin / "ovs-vswitchd", self.db.unix, "--disable-system"],
                self._namespace,
                lambda: accepts(workspace.path / f"{self._bridge}.mgmt"),
            )
            self.daemon.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()
