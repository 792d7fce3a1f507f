"""The configuration files of Keystone, Neutron, Octavia and Barbican."""

import base64
import configparser
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sandbox.chassis import PHYSICAL_NETWORK
from sandbox.mariadb import MariaDb
from sandbox.ovsdb import Database, OvsdbServer
from sandbox.series import OLDEST, Series

# The cloud is on loopback and holds nothing of value, so every account has this password.
PASSWORD = "sandbox"
REGION = "RegionOne"
VENV = Path(sys.prefix)

Options = Mapping[str, object]

_NEUTRON_QUOTAS = (
    "floatingip network port rbac_policy router router_route security_group security_group_rule "
    "subnet"
)
_OCTAVIA_QUOTAS = "health_monitor l7policy l7rule listener load_balancer member pool"


@dataclass(frozen=True)
class Settings:
    """Where everything is. `ports` has the loopback port of each API, by its project."""

    folder: Path
    ports: Mapping[str, int]
    mariadb: MariaDb
    nb: Database
    sb: OvsdbServer
    host: str = ""
    """Sets the names of a further Octavia host's files and services apart."""

    @property
    def keys(self) -> Path:
        return self.folder / "keys"

    @property
    def agent_sockets(self) -> dict[str, Path]:
        return {
            kind: self.folder / f"{kind}{self.host}.sock" for kind in ("status", "stats", "get")
        }

    def url(self, project: str) -> str:
        path = "/v3" if project == "keystone" else ""
        return f"http://127.0.0.1:{self.ports[project]}{path}"

    def conf(self, project: str) -> Path:
        return self.folder / f"{project}{self.host}.conf"

    def write_keystone(self) -> None:
        self._write(
            "keystone",
            identity={"password_hash_rounds": 4},
            token={"expiration": 86400},
            cache={"enabled": True, "backend": "oslo_cache.dict"},
            fernet_tokens={"key_repository": self.keys / "fernet"},
            fernet_receipts={"key_repository": self.keys / "fernet"},
            credential={"key_repository": self.keys / "credential"},
        )

    def write_neutron(self, venv: Path) -> None:
        extensions = "port_security,qos" + ",tag_ports_during_bulk_creation" * (venv == VENV)
        self._write(
            "neutron",
            DEFAULT={
                "core_plugin": "ml2",
                "service_plugins": "ovn-router,port_forwarding,qos,trunk",
                "api_paste_config": venv / "etc/neutron/api-paste.ini",
                "state_path": self.folder,
                "rpc_workers": 0,
                # For the neutron-server of an older release.
                "bind_host": "127.0.0.1",
                "bind_port": self.ports["neutron"],
                "api_workers": 1,
                "dhcp_agent_notification": False,
                "notify_nova_on_port_data_changes": False,
                "notify_nova_on_port_status_changes": False,
            },
            keystone_authtoken=self._token_validation("neutron"),
            quotas={f"quota_{name}": -1 for name in _NEUTRON_QUOTAS.split()},
            ml2={
                "mechanism_drivers": "ovn",
                "type_drivers": "geneve,flat,vlan",
                "project_network_types" if venv == VENV else "tenant_network_types": "geneve",
                "extension_drivers": extensions,
            },
            ml2_type_geneve={"vni_ranges": "1:2000", "max_header_size": 38},
            ml2_type_flat={"flat_networks": "*"},
            ml2_type_vlan={"network_vlan_ranges": PHYSICAL_NETWORK},
            ovn={
                **self._ovn_connections(),
                "enable_distributed_floating_ip": True,
                # Without a value, Neutron hands out the host's resolvers.
                "dns_servers": "127.0.0.1",
            },
        )

    def write_octavia(self, provider: str, ovn_options: Options, series: Series | None) -> None:
        # Octavia 12 has no credentials in [neutron].
        neutron = {"region_name": REGION} if series is OLDEST else self._credentials("octavia")
        self._write(
            "octavia",
            oslo_messaging={"topic": "octavia_prov"},
            api_settings={
                "enabled_provider_drivers": f"{provider}:The sandbox's provider",
                "default_provider_driver": provider,
            },
            driver_agent={
                "enabled_provider_agents": provider,
                **{f"{kind}_socket_path": path for kind, path in self.agent_sockets.items()},
            },
            certificates={"cert_manager": "barbican_cert_manager"},
            controller_worker={
                "network_driver": "allowed_address_pairs_driver",
                "compute_driver": "compute_noop_driver",
                "image_driver": "image_noop_driver",
            },
            quotas={f"default_{name}_quota": -1 for name in _OCTAVIA_QUOTAS.split()},
            keystone_authtoken=self._token_validation("octavia"),
            service_auth=self._credentials("octavia"),
            neutron=neutron,
            ovn={**self._ovn_connections(), **ovn_options},
        )

    def write_barbican(self) -> None:
        self._write(
            "barbican",
            DEFAULT={"host_href": self.url("barbican"), "db_auto_create": True},
            keystone_authtoken=self._token_validation("barbican"),
            simple_crypto_plugin={"kek": base64.b64encode(PASSWORD.zfill(32).encode()).decode()},
        )

    def _ovn_connections(self) -> Options:
        return {"ovn_nb_connection": self.nb.tcp, "ovn_sb_connection": self.sb.tcp}

    def _credentials(self, user: str) -> Options:
        return {
            "auth_type": "password",
            "auth_url": self.url("keystone"),
            "username": user,
            "password": PASSWORD,
            "project_name": "service",
            "user_domain_id": "default",
            "project_domain_id": "default",
            "region_name": REGION,
        }

    def _token_validation(self, user: str) -> Options:
        return {"www_authenticate_uri": self.url("keystone"), **self._credentials(user)}

    def _write(self, project: str, **sections: Options) -> None:
        common: dict[str, Options] = {
            "DEFAULT": {"transport_url": "fake:/"},
            "database": {"connection": self.mariadb.url(project)},
            "oslo_concurrency": {"lock_path": self.folder},
            "oslo_messaging_notifications": {"driver": "noop"},
        }
        write_ini(self.conf(project), common, sections)


def write_ini(path: Path, *layers: Mapping[str, Options]) -> None:
    """Write a configuration file. Each layer has options by section, and a later one wins."""
    parser = configparser.ConfigParser(interpolation=None, default_section="")
    for layer in layers:
        for name, options in layer.items():
            parser.read_dict({name: {key: str(value) for key, value in options.items()}})
    with path.open("w") as file:
        parser.write(file)
