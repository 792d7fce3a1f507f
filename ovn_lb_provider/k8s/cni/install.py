"""`ovn-lb-cni install`, which the DaemonSet runs to install the plugin on a node.

A node need not have Python. It gets a shell script that runs the plugin in this process's mount
namespace, with this pod's files and service account. That works while this process runs.
"""

import argparse
import json
import os
import shlex
import signal
import sys
from pathlib import Path

from ovn_lb_provider.k8s.cni import NAME
from ovn_lb_provider.k8s.cni.protocol import BASE_VERSION, DEFAULTS, VERSIONS, CniError, Code

BIN_DIR, CONF_DIR = Path("/opt/cni/bin"), Path("/etc/cni/net.d")

_STOP = {signal.SIGINT, signal.SIGTERM}
_PASSED_ON = ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT")
# A process id can be used again, by anybody's container. So the namespace is opened first, and
# entered only if the process then turns out to be the one that started at that time of that boot.
_SCRIPT = """\
#!/bin/sh
# Written by `{name} install`, process {pid}, in whose container the plugin runs.
if {{ command exec 3</proc/{pid}/ns/mnt; }} 2>/dev/null &&
    [ "$(cat /proc/sys/kernel/random/boot_id)" = {boot} ] &&
    [ "$(sed 's/.*) //' /proc/{pid}/stat | cut -d ' ' -f 20)" = {started} ]; then
    exec env {variables} nsenter --mount=/proc/self/fd/3 {plugin}
fi
if [ "$CNI_COMMAND" = STATUS ]; then echo {unavailable}; else echo {absent}; fi
exit 1
"""


def main() -> int:
    arguments = _parser().parse_args()
    plugin = {
        "type": NAME,
        "kubeconfig": arguments.kubeconfig or "",
        "ovsdbSocket": arguments.ovsdb_socket,
        "integrationBridge": arguments.integration_bridge,
    }
    config = {
        "cniVersion": BASE_VERSION,
        "cniVersions": VERSIONS,
        "name": "ovn-lb",
        "plugins": [plugin],
    }
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP)
    try:
        # In this order: a runtime takes the node to be ready once it finds a configuration.
        _write(arguments.bin_dir / NAME, _script(), 0o755)
        _write(
            arguments.conf_dir / "10-ovn-lb.conflist", json.dumps(config, indent=2) + "\n", 0o644
        )
    except OSError as error:
        sys.exit(f"{NAME}: cannot install: {error}")
    print(f"Installed in {arguments.bin_dir} and {arguments.conf_dir}", flush=True)
    # The files stay, or during an upgrade the runtime would turn to another plugin's.
    signal.sigwait(_STOP)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=NAME, description="A CNI plugin. A container runtime runs it with CNI_COMMAND set."
    )
    install = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "install",
        help="install the plugin on this node, and stay running",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = install.add_argument
    add("--bin-dir", type=Path, default=BIN_DIR, help="the runtime's plugins")
    add("--conf-dir", type=Path, default=CONF_DIR, help="the runtime's network configurations")
    add("--kubeconfig", type=os.path.abspath, help="instead of the pod's service account")
    add("--ovsdb-socket", default=DEFAULTS["ovsdbSocket"], help="of the node's Open vSwitch")
    add("--integration-bridge", default=DEFAULTS["integrationBridge"], help="OVN's bridge")
    return parser


def _script() -> str:
    def absent(code: Code) -> str:
        error = CniError(code, f"this node's {NAME} pod is not running")
        return shlex.quote(json.dumps(error.as_json(BASE_VERSION)))

    return _SCRIPT.format(
        name=NAME,
        pid=os.getpid(),
        boot=Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        started=Path("/proc/self/stat").read_text().rpartition(") ")[2].split()[19],
        variables=shlex.join(f"{v}={os.environ[v]}" for v in _PASSED_ON if v in os.environ),
        plugin=shlex.join([sys.executable, "-I", "-m", "ovn_lb_provider.k8s.cni"]),
        absent=absent(Code.TRY_AGAIN_LATER),
        unavailable=absent(Code.NOT_AVAILABLE),
    )


def _write(path: Path, text: str, mode: int) -> None:
    """Write a file atomically, because the runtime may read it at any moment."""
    draft = path.with_name(f".{path.name}.new")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.write_text(text)
    draft.chmod(mode)
    draft.replace(path)
