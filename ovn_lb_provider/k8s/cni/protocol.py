"""Parses a container runtime's CNI request, and builds the answer. No I/O."""

import enum
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from typing_extensions import Self

from ovn_lb_provider import strict_json
from ovn_lb_provider.k8s.ports.model import PodId
from ovn_lb_provider.k8s.ports.podport import Wiring
from ovn_lb_provider.openstack import Json as Json

VERSIONS = ("0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0")
BASE_VERSION = "1.0.0"
"""For a runtime that does not read `cniVersions`."""
DEFAULTS: Json = {
    "kubeconfig": "",
    "ovsdbSocket": "/run/openvswitch/db.sock",
    "integrationBridge": "br-int",
    "timeout": 60,
}

_NEEDED = {
    "ADD": ("CNI_CONTAINERID", "CNI_IFNAME", "CNI_NETNS"),
    "CHECK": ("CNI_CONTAINERID", "CNI_IFNAME", "CNI_NETNS"),
    "DEL": ("CNI_CONTAINERID", "CNI_IFNAME"),
    "GC": (),
    "STATUS": (),
}
_SINCE = {"CHECK": "0.4.0", "GC": "1.1.0", "STATUS": "1.1.0"}
_VALID = "cni.dev/valid-attachments"
_FORMS = {
    "CNI_CONTAINERID": re.compile(r"[A-Za-z0-9][-\w.]*", re.ASCII),
    "CNI_IFNAME": re.compile(r"(?!\.\.?$)(?!.*[/:%])[!-~]{1,15}"),
    "CNI_NETNS": re.compile(r"/.*"),
}
_POD_ARGUMENTS = ("K8S_POD_NAMESPACE", "K8S_POD_NAME", "K8S_POD_UID")


class Code(enum.IntEnum):
    """CNI error codes. Those below 100 are the specification's."""

    INCOMPATIBLE_VERSION = 1
    UNKNOWN_CONTAINER = 3
    INVALID_ENVIRONMENT = 4
    IO_FAILURE = 5
    UNDECODABLE = 6
    INVALID_CONFIGURATION = 7
    TRY_AGAIN_LATER = 11
    NOT_AVAILABLE = 50
    CANNOT_WIRE = 100
    NOT_AS_WIRED = 101


class CniError(Exception):
    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code

    def as_json(self, version: str) -> Json:
        return {"cniVersion": version, "code": self.code.value, "msg": str(self)}


@dataclass(frozen=True)
class Request:
    command: str
    version: str
    container_id: str
    ifname: str
    netns: str
    arguments: Mapping[str, str]
    previous: Json | None
    kubeconfig: str
    ovsdb_socket: str
    bridge: str
    timeout: float
    network: str = ""
    valid_labels: frozenset[str] = frozenset()
    """For GC: those of the attachments that are still in use."""

    @classmethod
    def parse(cls, environ: Mapping[str, str], config: Json) -> Self:
        command, version = environ["CNI_COMMAND"], config.get("cniVersion")
        if command not in _NEEDED:
            message = f"CNI_COMMAND is {command!r}, and not ADD, CHECK, DEL, GC, STATUS or VERSION"
            raise CniError(Code.INVALID_ENVIRONMENT, message)
        for name in _NEEDED[command]:
            if not _FORMS[name].fullmatch(value := environ.get(name, "")):
                problem = f"cannot be {value!r}" if value else "is missing"
                raise CniError(Code.INVALID_ENVIRONMENT, f"{name} {problem}")
        supported = VERSIONS[VERSIONS.index(_SINCE.get(command, VERSIONS[0])) :]
        if version not in supported:
            message = (
                f"cniVersion is {version!r}, and {command} needs one of {', '.join(supported)}"
            )
            raise CniError(Code.INCOMPATIBLE_VERSION, message)
        previous = config.get("prevResult")
        if command != "DEL" and (previous is not None or command == "CHECK"):
            _check_result(previous)
        pairs = (each.partition("=") for each in environ.get("CNI_ARGS", "").split(";"))
        return cls(
            command,
            str(version),
            environ.get("CNI_CONTAINERID", ""),
            environ.get("CNI_IFNAME", ""),
            environ.get("CNI_NETNS", ""),
            {name: value for name, _, value in pairs},
            previous,
            kubeconfig=_setting(config, "kubeconfig"),
            ovsdb_socket=_setting(config, "ovsdbSocket"),
            bridge=_setting(config, "integrationBridge"),
            timeout=_setting(config, "timeout"),
            network=_text("name", config.get("name", "")),
            valid_labels=_valid_labels(config) if command == "GC" else frozenset(),
        )

    @property
    def pod(self) -> PodId:
        if missing := [name for name in _POD_ARGUMENTS if not self.arguments.get(name)]:
            raise CniError(Code.INVALID_ENVIRONMENT, f"CNI_ARGS lacks {', '.join(missing)}")
        namespace, name, uid = (self.arguments[each] for each in _POD_ARGUMENTS)
        return PodId(f"{namespace}/{name}", uid)

    @property
    def label(self) -> str:
        """The name for this attachment's links and OVS port. DEL derives it, with no state."""
        return _label(self.container_id, self.ifname)

    def result(self, wiring: Wiring, host_mac: str | None) -> Json:
        """Add this interface to the previous plugin's result. `host_mac` is the veth peer's."""
        result = self.previous or {}
        interfaces = [*(result.get("interfaces") or ())]
        if host_mac:
            interfaces.append({"name": self.label, "mac": host_mac})
        interfaces.append({"name": self.ifname, "mac": wiring.mac, "sandbox": self.netns})
        gateways = {to.version: str(via) for to, via in wiring.routes if not to.prefixlen}
        ips = [
            {"address": str(address), "interface": len(interfaces) - 1}
            | ({"gateway": gateways[address.version]} if address.version in gateways else {})
            | ({} if self.version.startswith("1.") else {"version": str(address.version)})
            for address in wiring.addresses
        ]
        routes = [{"dst": str(to), "gw": str(via)} for to, via in wiring.routes]
        return result | {
            "cniVersion": self.version,
            "interfaces": interfaces,
            "ips": [*(result.get("ips") or ()), *ips],
            "routes": [*(result.get("routes") or ()), *routes],
        }


def decode(data: bytes) -> Json:
    try:
        config = strict_json.decode(data, object)
    except ValueError as error:
        raise CniError(Code.UNDECODABLE, f"the configuration is not JSON: {error}") from None
    if not isinstance(config, dict):
        raise CniError(Code.UNDECODABLE, "the configuration is not a JSON object")
    return config


def _label(container_id: str, ifname: str) -> str:
    return f"olb{hashlib.sha256(f'{container_id}/{ifname}'.encode()).hexdigest()[:12]}"


def _valid_labels(config: Json) -> frozenset[str]:
    """A runtime writes an empty list as null. With no list at all, nothing can be judged."""
    try:
        return frozenset(_label(e["containerID"], e["ifname"]) for e in config[_VALID] or ())
    except (KeyError, TypeError):
        message = f"{_VALID} is missing, or is not a list of attachments"
        raise CniError(Code.INVALID_CONFIGURATION, message) from None


def _setting(config: Json, name: str) -> Any:
    value: Any = config.get(name, DEFAULTS[name])
    if isinstance(DEFAULTS[name], str):
        return _text(name, value)
    if not (type(value) in (int, float) and 0 < value <= 3600):
        message = f"{name} is {value!r}, and not a number above 0, up to 3600"
        raise CniError(Code.INVALID_CONFIGURATION, message)
    return value


def _text(name: str, value: object) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise CniError(Code.INVALID_CONFIGURATION, f"{name} is {value!r}, and not a plain string")
    return value


def _check_result(result: object) -> None:
    if isinstance(result, dict):
        lists = [result.get(name) or [] for name in ("interfaces", "ips", "routes")]
        if all(isinstance(x, list) and all(isinstance(y, dict) for y in x) for x in lists):
            return
    raise CniError(Code.INVALID_CONFIGURATION, "prevResult is missing, or is not a result")
