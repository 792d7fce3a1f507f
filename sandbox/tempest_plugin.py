"""A tempest plugin that has the sandbox's machines stand in for Nova's servers.

It runs in tempest's own virtualenv, and changes no test. `tempest_servers.py` is its other end.
"""

import os
import tempfile
from typing import Any
from xmlrpc.client import ServerProxy

from cryptography.hazmat.primitives import serialization
from oslo_config import cfg
from tempest.lib import exceptions
from tempest.test_discover.plugins import TempestPlugin

_PEM = serialization.Encoding.PEM


class Plugin(TempestPlugin):  # type: ignore[misc]
    def register_opts(self, conf: cfg.ConfigOpts) -> None:
        """Octavia's tests read this option, and leave it to Barbican's plugin to register."""
        conf.register_opt(cfg.BoolOpt("barbican", default=False), "service_available")

    def get_opt_lists(self) -> list[object]:
        return []

    def load_tests(self) -> tuple[str, str]:
        """It has none, but every worker calls this before it runs any."""
        from octavia_tempest_plugin.common.constants import SUPPORTED_LB_ALGORITHMS
        from octavia_tempest_plugin.tests.test_base import LoadBalancerBaseTestWithCompute as Base
        from tempest.clients import Manager

        for name, method in vars(_WithMachines).items():
            if isinstance(method, classmethod):
                setattr(Base, name, method)
        Manager.keypairs_client = property(lambda self: _NoKeypairs(), lambda self, client: None)
        # Where a test names no algorithm, it takes SOURCE_IP_PORT for a provider of our name.
        if os.environ.get("SANDBOX_SERVERS"):
            del SUPPORTED_LB_ALGORITHMS["ovn"]
        empty = tempfile.mkdtemp()
        return empty, empty


class _NoKeypairs:
    def create_keypair(self, name: str) -> object:
        return {"keypair": {"name": name, "private_key": ""}}

    def delete_keypair(self, name: str) -> None:
        raise exceptions.NotFound

    show_keypair = delete_keypair


class _WithMachines:
    """What the tests' base class would do through Nova and ssh."""

    @classmethod
    def _create_webserver(cls: Any, name: str, network: dict[str, Any]) -> dict[str, object]:
        address, fixed = _sandbox().boot(name, network["id"], cls.lb_member_sec_group["id"])
        cls.addClassResourceCleanup(_sandbox().halt, address)
        return {"server": {"id": address}, "public_ipv4_address": address, **fixed}

    @classmethod
    def _enable_ipv6_nic_webserver(cls, *arguments: object) -> None:
        """A machine has all of its addresses from the start."""

    @classmethod
    def _install_start_webserver(
        cls: Any, address: str, ssh_key: str, number: int, revoke_cert: bool = False
    ) -> None:
        from octavia_tempest_plugin.common import cert_utils

        authority = cls.member_ca_cert, cls.member_ca_key
        certificate, key = cert_utils.generate_server_cert_and_key(*authority, address)
        if revoke_cert:
            cls.member_crl = cert_utils.generate_certificate_revocation_list(
                *authority, certificate
            )
        plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        files = {
            "cert": certificate.public_bytes(_PEM).decode(),
            "key": key.private_bytes(_PEM, *plain).decode(),
            "client_ca": cls.member_client_ca_cert.public_bytes(_PEM).decode(),
        }
        _sandbox().serve(address, number, files)


def _sandbox() -> Any:
    return ServerProxy(os.environ["SANDBOX_SERVERS"], allow_none=True)
