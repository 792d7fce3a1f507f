"""Runs octavia-tempest-plugin's tests on the sandbox, and sums up the results."""

import argparse
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from ovn_lb_provider.model.policy import FLAVOR_KEYS, ZONE_KEY, ZONE_KEYS
from sandbox import peers, programs
from sandbox.cloud import Cloud
from sandbox.errors import SandboxError
from sandbox.settings import PASSWORD, REGION, write_ini
from sandbox.tempest_servers import Servers

_API_TESTS = r"^octavia_tempest_plugin\.tests\.api\.v2\."
_SCENARIO_TESTS = r"^octavia_tempest_plugin\.tests\.(?:barbican_)?scenario\.v2\."
_RESULT = re.compile(r"^\{\d+\} .* \.\.\. (ok|FAILED|SKIPPED)(?:: (.*))?$")
_POLL_SECONDS = 0.4
"""Polling this fast exposes a provider that reports ACTIVE too early."""


def _configuration(cloud: Cloud, folder: Path, ipv6: bool) -> Path:
    waits = ("build", "check", "lb_build")
    of_proxies = ("l7_protocol", "pool_algorithms", "session_persistence", "terminated_tls")
    path = folder / "tempest.conf"
    write_ini(
        path,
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
            "network-feature-enabled": {"port_security": True},
            "validation": {"run_validation": True, "connect_method": "floating"},
            "service_available": {
                # No test calls Nova or Glance, but all skip unless both are declared.
                **dict.fromkeys(["nova", "glance", "neutron"], True),
                "barbican": bool(cloud.nodes),
            },
            "load_balancer": {
                "provider": "ovn",
                "enabled_provider_drivers": "ovn:The sandbox's provider",
                "enable_security_groups": True,
                "test_with_ipv6": ipv6,
                "octavia_svc_username": "octavia",
                "log_user_roles": False,
                "expected_flavor_capability": f"cut_connections:{FLAVOR_KEYS['cut_connections']}",
                "expected_availability_zone_capability": f"{ZONE_KEY}:{ZONE_KEYS[ZONE_KEY]}",
                **{f"{each}_interval": _POLL_SECONDS for each in waits},
                **{f"{each}_timeout": 60 for each in waits},
            },
            "loadbalancer-feature-enabled": {
                "l4_protocol": "TCP",
                "not_implemented_is_error": False,
                **{f"{each}_enabled": bool(cloud.nodes) for each in of_proxies},
            },
        },
    )
    return path


def _run(venv: Path, cloud: Cloud, arguments: argparse.Namespace) -> int:
    folder = cloud.workspace.path / "tempest"
    folder.mkdir()
    _install_plugin(folder)
    # The tests' IPv6 subnets have no router, so no packet of theirs could reach a VIP there.
    ipv6 = not (arguments.no_ipv6 or arguments.scenarios)
    tests = _SCENARIO_TESTS if arguments.scenarios else _API_TESTS
    command: list[str | Path] = [venv / "bin/tempest", "run", "--concurrency=4"]
    command += ["--config-file", _configuration(cloud, folder, ipv6)]
    command += ["--regex", f"{tests}.*(?:{arguments.pattern})"]
    variables = dict.fromkeys(["HOME", "PYTHONPATH", "TMPDIR"], str(folder))
    variables["PYTHON"] = str(venv / "bin/python")
    with ExitStack() as stack:
        if arguments.scenarios:
            servers = stack.enter_context(Servers(cloud, venv))
            variables["SANDBOX_SERVERS"] = servers.url
            stack.enter_context(servers.client.namespace.entered())
        environment = programs.environment(variables)
        with subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
        ) as tempest:
            _sum_up(tempest.stdout or [])
    return tempest.returncode


def _install_plugin(folder: Path) -> None:
    shutil.copy(Path(__file__).with_name("tempest_plugin.py"), folder)
    (metadata := folder / "sandbox-0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: sandbox\nVersion: 0\n")
    entry = "[tempest.test_plugins]\nsandbox = tempest_plugin:Plugin\n"
    (metadata / "entry_points.txt").write_text(entry)


def _sum_up(lines: Iterable[str]) -> None:
    results: Counter[str] = Counter()
    skipped: Counter[str] = Counter()
    for line in lines:
        print(line, end="", flush=True)
        if found := _RESULT.search(line):
            results[found[1]] += 1
            skipped.update(filter(None, [found[2]]))
    print("\nSkipped, by reason:")
    for reason, count in skipped.most_common():
        print(f"{count:5}  {reason}")
    print(f"\n{results['ok']} passed, {results['FAILED']} failed, {results['SKIPPED']} skipped")


def main() -> int:
    parser = argparse.ArgumentParser("tools/tempest", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the tests that match")
    parser.add_argument("--no-ipv6", action="store_true", help="give the tests IPv4 subnets only")
    parser.add_argument("--nodes", action="store_true", help="run them on a cloud with two nodes")
    parser.add_argument(
        "--scenarios",
        action="store_true",
        help="run the scenario, traffic and TLS tests in place of the API tests",
    )
    parser.add_argument("--chassis", type=int, metavar="N", help="so many chassis, and nodes")
    arguments = parser.parse_args()
    try:
        venv = peers.tempest()
        chassis = arguments.chassis or 1 + arguments.nodes
        # The traffic tests count on members taking turns.
        options = {"round_robin_by_hash": not (arguments.scenarios and arguments.nodes)}
        with Cloud(
            print, ovn_options=options, chassis=chassis, nodes=arguments.nodes, api_workers=2
        ) as cloud:
            return _run(venv, cloud, arguments)
    except SandboxError as error:
        print(f"tools/tempest: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
