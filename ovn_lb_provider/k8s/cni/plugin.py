"""Runs the CNI commands ADD, CHECK, DEL, GC, STATUS and VERSION."""

import errno
import json
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import tenacity

from ovn_lb_provider.errors import BadConfiguration, ProviderError, Rejected, Unavailable
from ovn_lb_provider.k8s.cni.protocol import (
    BASE_VERSION,
    VERSIONS,
    CniError,
    Code,
    Json,
    Request,
    decode,
)
from ovn_lb_provider.k8s.ports.podport import POD_PORT, Wiring
from ovn_lb_provider.k8s.runtime.errors import KubeError
from ovn_lb_provider.k8s.runtime.kube import Kube
from ovn_lb_provider.links import (
    GuestLinks,
    HostLinks,
    Link,
    guest_links,
    host_links,
    own_namespace,
)
from ovn_lb_provider.ovsdb.local_switch import Bridge, LocalSwitch

T = TypeVar("T")

_NO_NAMESPACE = errno.ENOENT, errno.ESRCH, errno.EISDIR, errno.ENOTDIR, errno.EINVAL
_CLAIM = "ovn-lb-claim"
"""The external id that names an interface's Neutron port or VLAN. No two may share a value."""
_NETWORK = "ovn-lb-network"
"""The external id with the name of the CNI network, whose GC leaves others' interfaces alone."""


def main() -> int:
    version = BASE_VERSION
    try:
        data, command = sys.stdin.buffer.read(), os.environ["CNI_COMMAND"]
        config = decode(data) if data or command != "VERSION" else {}
        if isinstance(config.get("cniVersion"), str):
            version = config["cniVersion"]
        if command == "VERSION":
            print(json.dumps({"cniVersion": version, "supportedVersions": VERSIONS}))
        else:
            request = Request.parse(os.environ, config)
            with host_links() as node:
                attachment = _Attachment(request, node)
                if command == "ADD":
                    print(json.dumps(attachment.add()))
                elif command == "CHECK":
                    attachment.check()
                elif command == "GC":
                    attachment.delete_others()
                elif command == "STATUS":
                    attachment.require_available()
                else:
                    attachment.delete()
        return 0
    except CniError as error:
        failure = error
    except Unavailable as error:
        failure = CniError(Code.TRY_AGAIN_LATER, str(error))
    except Rejected as error:
        failure = CniError(Code.CANNOT_WIRE, str(error))
    except OSError as error:
        failure = CniError(Code.IO_FAILURE, str(error))
    except Exception as error:  # noqa: BLE001 (a runtime reads nothing but an error object)
        traceback.print_exc()
        failure = CniError(Code.CANNOT_WIRE, repr(error))
    print(json.dumps(failure.as_json(version)))
    return 1


class _Attachment:
    """One interface of one pod."""

    def __init__(self, request: Request, node: HostLinks) -> None:
        self._request, self._node = request, node
        self._switch = LocalSwitch(request.ovsdb_socket)
        self._deadline = time.monotonic() + request.timeout

    def add(self) -> Json:
        request = self._request
        with _pod_links(request.netns) as pod, closing(self._connect()) as kube:
            if pod.get(request.ifname):
                raise CniError(Code.CANNOT_WIRE, f"the pod already has {request.ifname}")
            wiring = self._retry(lambda: self._wiring(kube))
            way = self._way(wiring)
            with ExitStack() as unless_done:
                unless_done.callback(self._undo)
                host_mac = None
                if isinstance(way, Bridge):
                    self._evict(_claim(wiring))
                    veth = self._node.add_veth(request.label, pod, request.ifname, wiring.mtu)
                    host_mac = veth.mac
                    if way.userspace:
                        pod.compute_checksums(request.ifname)
                    self._switch.add(way, request.label, self._ids(wiring), wiring.vlan)
                else:
                    self._node.add_vlan(way, pod, request.ifname, wiring.vlan or 0)
                pod.label(request.ifname, request.label)
                pod.configure(
                    request.ifname, wiring.mac, wiring.mtu, wiring.addresses, wiring.routes
                )
                if host_mac:
                    self._retry(lambda: self._require_forwarding(wiring))
                unless_done.pop_all()
        return request.result(wiring, host_mac)

    def delete(self) -> None:
        request = self._request
        self._node.delete(request.label)
        try:
            # A VLAN link has no end on the node. It also goes with its namespace.
            with _pod_links(request.netns) as pod:
                if (link := pod.get(request.ifname)) and link.alias == request.label:
                    pod.delete(link.name)
        except CniError as error:
            if error.code is not Code.UNKNOWN_CONTAINER:
                raise
        if self._switch.installed:
            self._switch.remove(request.label)

    def delete_others(self) -> None:
        """Remove this network's interfaces that the runtime has forgotten."""
        request, switch = self._request, self._switch
        found = switch.interfaces_with(_NETWORK, request.network) if switch.installed else {}
        # The stack goes on after a failure, as the specification asks, and raises it in the end.
        with ExitStack() as removals:
            for name in found.keys() - request.valid_labels:
                removals.callback(switch.remove, name)
                removals.callback(self._node.delete, name)

    def require_available(self) -> None:
        """Raise if every ADD would fail for what this node lacks."""
        try:
            self._connect().close()
            if self._switch.installed:
                self._switch.interfaces_with(_NETWORK, self._request.network)
        except (CniError, ProviderError) as error:
            raise CniError(Code.NOT_AVAILABLE, str(error)) from None

    def check(self) -> None:
        request, previous = self._request, self._request.previous or {}
        with closing(self._connect()) as kube:
            wiring = self._wiring(kube)
        with _pod_links(request.netns) as pod:
            link = pod.get(request.ifname)
            if not (link and link.up and link.alias == request.label):
                raise CniError(Code.NOT_AS_WIRED, f"{request.ifname} is missing or down")
            if link.mac != wiring.mac:
                message = f"{link.name} is not on the pod's port, which is {wiring.port_id}"
                raise CniError(Code.NOT_AS_WIRED, message)
            # A later plugin may have changed addresses and routes, and then says so in the result.
            listed = {each.get("address") for each in previous.get("ips") or ()}
            routed = {each.get("dst") for each in previous.get("routes") or ()}
            lost = sorted({str(each) for each in wiring.addresses} & listed - pod.addresses(link))
            routes = {str(to) for to, _ in wiring.routes} & routed
            lost += [f"the route to {to}" for to in sorted(routes) if not pod.has_route(to)]
            if lost:
                raise CniError(Code.NOT_AS_WIRED, f"{link.name} has lost {', '.join(lost)}")
        if link.kind == "veth":
            if not ((end := self._node.get(request.label)) and end.up):
                raise CniError(Code.NOT_AS_WIRED, f"{request.label} is down")
            self._require_forwarding(wiring, Code.NOT_AS_WIRED)

    def _connect(self) -> Kube:
        try:
            return Kube.connect(self._request.kubeconfig, "kubeconfig")
        except BadConfiguration as error:
            raise CniError(Code.INVALID_CONFIGURATION, str(error)) from None

    def _wiring(self, kube: Kube) -> Wiring:
        """Read the pod's PodPort. Only the controller writes it, so a pod cannot pick its port."""
        pod = self._request.pod
        try:
            obj = kube.get(POD_PORT, pod.key)
        except KubeError as error:
            code = Code.INVALID_CONFIGURATION if error.code in (401, 403) else Code.TRY_AGAIN_LATER
            raise CniError(code, f"cannot read the pod's podports object: {error}") from None
        if not obj or obj["spec"]["podUID"] != pod.uid:
            message = (
                f"the pod {pod.key} has no port yet; its Events or the controller's log say why"
            )
            raise CniError(Code.TRY_AGAIN_LATER, message)
        return Wiring.of(obj["status"])

    def _way(self, wiring: Wiring) -> Bridge | Link:
        """Return the bridge to add a veth to, or the parent interface for a VLAN link."""
        if not wiring.parent_mac:
            return self._switch.bridge(self._request.bridge)
        if not (parents := self._node.with_mac(wiring.parent_mac)):
            message = f"no interface of the node has the trunk's address, {wiring.parent_mac}"
            raise CniError(Code.CANNOT_WIRE, message)
        # A VLAN link would get nothing from an interface that Open vSwitch has taken over.
        return (self._switch.installed and self._switch.bridge_of(parents[0].name)) or parents[0]

    def _evict(self, claim: str) -> None:
        """Remove any older interface on this port or VLAN, which now belongs to this pod."""
        for name in {self._request.label, *self._switch.interfaces_with(_CLAIM, claim)}:
            self._node.delete(name)
            self._switch.remove(name)

    def _ids(self, wiring: Wiring) -> dict[str, str]:
        ids = {_CLAIM: _claim(wiring), "ovn-lb-pod": self._request.pod.key}
        ids[_NETWORK] = self._request.network
        bound = {"iface-id": wiring.port_id, "attached-mac": wiring.mac, "iface-status": "active"}
        return ids if wiring.vlan else ids | bound

    def _require_forwarding(self, wiring: Wiring, code: Code = Code.TRY_AGAIN_LATER) -> None:
        name = self._request.label
        if not (interface := self._switch.interface(name)):
            raise CniError(code, f"{name} is on no bridge")
        if not interface.forwarding:
            raise CniError(
                code, f"ovs-vswitchd does not forward on {name}. {interface.error}".strip()
            )
        if not wiring.vlan and interface.ids.get("ovn-installed") != "true":
            raise CniError(code, f"ovn-controller has not claimed the port {wiring.port_id}")

    def _retry(self, attempt: Callable[[], T]) -> T:
        """Repeat `attempt` while it fails with TRY_AGAIN_LATER, until the request's deadline."""
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(
                lambda error: isinstance(error, CniError) and error.code is Code.TRY_AGAIN_LATER
            ),
            stop=tenacity.stop_after_delay(self._deadline - time.monotonic()),
            wait=tenacity.wait_exponential(0.01, max=0.5, exp_base=1.5),
            reraise=True,
        )(attempt)

    def _undo(self) -> None:
        # The first error is the one to report, and the runtime follows it with a DEL.
        with suppress(CniError, ProviderError):
            self.delete()


@contextmanager
def _pod_links(path: str) -> Iterator[GuestLinks]:
    with ExitStack() as stack:
        try:
            namespace = stack.enter_context(Path(path).open("rb"))
            links = stack.enter_context(guest_links(namespace))
        except OSError as error:
            if error.errno not in _NO_NAMESPACE:
                raise
            raise CniError(Code.UNKNOWN_CONTAINER, f"{path} is no network namespace") from None
        if os.path.sameopenfile(stack.enter_context(own_namespace()).fileno(), namespace.fileno()):
            raise CniError(Code.INVALID_ENVIRONMENT, "CNI_NETNS is the node's own namespace")
        yield links


def _claim(wiring: Wiring) -> str:
    return f"{wiring.parent_mac}/{wiring.vlan}" if wiring.vlan else wiring.port_id
