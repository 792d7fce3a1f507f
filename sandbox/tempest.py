"""Runs octavia-tempest-plugin's API tests on the sandbox, and sums up why some were skipped."""

import argparse
import configparser
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

from ovn_lb_provider.model.policy import FLAVOR_KEYS
from sandbox import peers, programs
from sandbox.cloud import Cloud
from sandbox.errors import SandboxError
from sandbox.settings import PASSWORD, REGION

_API_TESTS = r"^octavia_tempest_plugin\.tests\.api\.v2\."
_SKIPPED = re.compile(r"\.\.\. SKIPPED: (.*)")
_POLL_SECONDS = 0.4
"""Polling this fast exposes a provider that reports ACTIVE too early."""


def _configuration(cloud: Cloud, folder: Path, ipv6: bool) -> Path:
    waits = ("build", "check", "lb_build")
    of_proxies = ("l7_protocol", "pool_algorithms", "session_persistence", "terminated_tls")
    parser = configparser.ConfigParser(interpolation=None)
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    parser.read_dict(
        {
            "DEFAULT": {"log_file": str(cloud.workspace.log("tempest"))},
            "oslo_concurrency": {"lock_path": str(folder)},
            "auth": {
                "admin_username": "admin",
                "admin_password": PASSWORD,
                "admin_project_name": "admin",
                "admin_domain_name": "Default",
            },
            "identity": {"uri_v3": cloud.environment()["OS_AUTH_URL"], "region": REGION},
            "network": {"public_network_id": cloud.public.id},
            # The API tests call neither Nova nor Glance, but all skip unless both are declared.
            "service_available": {"nova": True, "glance": True, "neutron": True},
            "load_balancer": {
                "provider": "ovn",
                "enabled_provider_drivers": "ovn:The sandbox's provider",
                "enable_security_groups": True,
                "test_with_ipv6": ipv6,
                "octavia_svc_username": "octavia",
                "log_user_roles": False,
                "expected_flavor_capability": f"cut_connections:{FLAVOR_KEYS['cut_connections']}",
                **{f"{each}_interval": _POLL_SECONDS for each in waits},
                **{f"{each}_timeout": 60 for each in waits},
            },
            "loadbalancer-feature-enabled": {
                "l4_protocol": "TCP",
                "not_implemented_is_error": False,
                **{f"{each}_enabled": bool(cloud.nodes) for each in of_proxies},
            },
        }
    )
    path = folder / "tempest.conf"
    with path.open("w") as file:
        parser.write(file)
    return path


def _run(venv: Path, cloud: Cloud, pattern: str, ipv6: bool) -> int:
    folder = cloud.workspace.path / "tempest"
    folder.mkdir()
    command: list[str | Path] = [venv / "bin/tempest", "run", "--concurrency=3"]
    command += ["--config-file", _configuration(cloud, folder, ipv6)]
    command += ["--regex", f"{_API_TESTS}.*(?:{pattern})"]
    environment = programs.environment({"HOME": str(folder), "PYTHON": str(venv / "bin/python")})
    skipped: Counter[str] = Counter()
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    ) as tempest:
        for line in tempest.stdout or []:
            print(line, end="", flush=True)
            skipped.update(_SKIPPED.findall(line))
    print("\nSkipped, by reason:")
    for reason, count in skipped.most_common():
        print(f"{count:5}  {reason}")
    return tempest.returncode


def main() -> int:
    parser = argparse.ArgumentParser("tools/tempest", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the tests that match")
    parser.add_argument("--no-ipv6", action="store_true", help="give the tests IPv4 subnets only")
    parser.add_argument("--nodes", action="store_true", help="run them on a cloud with two nodes")
    arguments = parser.parse_args()
    try:
        venv = peers.tempest()
        with Cloud(progress=print, chassis=1 + arguments.nodes, nodes=arguments.nodes) as cloud:
            return _run(venv, cloud, arguments.pattern, not arguments.no_ipv6)
    except SandboxError as error:
        print(f"tools/tempest: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
