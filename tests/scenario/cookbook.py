"""Octavia's cookbooks, from the source distribution of the version that runs, and their reader."""

import re
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from openstack import exceptions

from sandbox import programs
from tests.scenario.api import octavia_version

_BOOKS = "basic", "l7"
_COMMANDS = re.compile(r"\*\*CLI commands\*\*:?\s+(?:::|\.\. code-block.*)\n((?:\n|  .*\n)+)")


def recipes(cloud, book="basic"):
    """Each recipe's commands by its title. A second solution has " (alternate)" added."""
    parts, found = re.split(r"(?m)^(.+)\n-{5,}\n", _page(cloud, book)), {}
    for title, text in zip(parts[1::2], parts[2::2], strict=True):
        for suffix, block in zip(["", " (alternate)"], _COMMANDS.findall(text), strict=False):
            lines = filter(None, map(str.strip, block.splitlines()))
            plain = re.sub(r"(?<!\\)\*|\\", "", title)
            found[plain + suffix] = [line for line in lines if not line.startswith("#")]
    return found


def _page(cloud, book):
    release = ".".join(map(str, octavia_version(cloud)))
    cached = {each: programs.CACHE / f"octavia-{release}-{each}-cookbook.rst" for each in _BOOKS}
    if not cached[book].exists():
        with TemporaryDirectory() as folder:
            download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder]
            download += ["--no-deps", "--no-binary=octavia", f"octavia=={release}"]
            subprocess.run(download, check=True)
            (archive,) = Path(folder).iterdir()
            with tarfile.open(archive) as source:
                for each, path in cached.items():
                    name = f"octavia-{release}/doc/source/user/guides/{each}-cookbook.rst"
                    path.write_bytes(source.extractfile(name).read())
    return cached[book].read_text()


class Reader:
    """A project with `private-subnet`, which pastes commands into a shell."""

    def __init__(self, tenant, user, cidr="192.0.2.0/24", folder=None):
        self.tenant, self.user, self.folder = tenant, user, folder
        self.net = tenant.network(cidr, name="private-subnet")
        # The cookbook does without, because an amphora has a leg in each subnet.
        self.router = tenant.router(self.net, gateway=True)

    def machine(self, address, net=None):
        """It is named after the end of its address."""
        return self.tenant.machine(net or self.net, address.rpartition(".")[2], address)

    def lb(self):
        octavia = self.tenant.connection.load_balancer
        return octavia.find_load_balancer("lb1", ignore_missing=False)

    def paste(self, lines, user=None):
        """Returns the errors of the lines that failed."""
        errors, variables = [], self.tenant.cloud.environment(user or self.user)
        options = {"env": programs.environment(variables), "cwd": self.folder, "text": True}
        for line in lines:
            done = subprocess.run(line, shell=True, capture_output=True, **options)
            if done.returncode:
                errors.append(done.stderr)
            elif line.startswith("openstack loadbalancer") and "--wait" not in line:
                # Some recipes leave the waiting to the reader.
                self.tenant.settle(self.lb())
        return errors

    def delete_load_balancer(self):
        with suppress(exceptions.NotFoundException):
            lb = self.lb()
            self.tenant.connection.load_balancer.delete_load_balancer(lb, cascade=True)
            self.tenant.settle_deleted(lb)
