"""A host on which the DevStack plugin runs, under devstack_shim.sh."""

import configparser
import os
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
SHIM = Path(__file__).with_name("devstack_shim.sh")
STACK = [
    f"stack {phase}" for phase in ("pre-install", "install", "post-config", "extra", "test-config")
]


class Host:
    """Has a "system" Python, and DevStack's virtualenv, which sees the system's packages."""

    def __init__(self, folder, octavia_conf=None):
        self.folder = folder
        self.octavia_conf = octavia_conf or folder / "octavia.conf"
        self.tempest_conf = folder / "tempest.conf"
        self.ca = folder / "data/CA/int-ca"
        self.system, self.venv = folder / "system", folder / "data/venv"
        for each in self.system, self.venv:
            venv.create(each, symlinks=True)
        (_site(self.venv) / "system.pth").write_text(str(_site(self.system)))
        (folder / "ovn-lb-provider").symlink_to(REPOSITORY)
        sample = (REPOSITORY / "devstack/local.conf.sample").read_text()
        self.localrc = sample.partition("[[local|localrc]]")[2]

    def run(self, *phases, extra=""):
        """Run phases on the sample local.conf, with `extra` as its last lines."""
        localrc = self.folder / "localrc"
        localrc.write_text(f"{self.localrc}\n{extra}\n")
        env = {
            "PATH": f"{self.system / 'bin'}:{os.defpath}",
            "DEST": self.folder,
            "DATA_DIR": self.folder / "data",
            "OCTAVIA_CONF": self.octavia_conf,
            "TEMPEST_CONFIG": self.tempest_conf,
            "SHIM_PYTHON": sys.executable,
        }
        done = subprocess.run([SHIM, localrc, *phases], env=env, capture_output=True, text=True)
        if done.returncode:
            raise Died(done.stderr)

    def install_incumbent(self, prefix):
        source = self.folder / "incumbent"
        source.mkdir(exist_ok=True)
        (source / "setup.cfg").write_text("name = ovn-octavia-provider\n")
        place = f"GLOBAL_VENV={prefix == self.venv} DEVSTACK_VENV={self.venv}"
        self.run(extra=f"{place} setup_develop {source}")

    def packages(self):
        sites = [str(_site(each)) for each in (self.system, self.venv)]
        return [each.name for each in metadata.distributions(path=sites)]


class Died(Exception):
    pass


def read(path):
    parser = configparser.RawConfigParser(default_section="")
    parser.read(path)
    return parser


def _site(prefix):
    return next(prefix.glob("lib/*/site-packages"))
