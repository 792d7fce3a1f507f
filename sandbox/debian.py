"""Packages of any Debian suite, fetched with a private apt and unpacked. Nothing is installed."""

import os
import platform
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sandbox import programs
from sandbox.errors import SandboxError

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


class Suite:
    """Make one with `suite()`."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self._archives = folder / "cache/archives"
        for each in "lists/partial", "cache/archives/partial", "empty":
            (folder / each).mkdir(parents=True)
        # With an empty status, apt takes nothing for installed, and fetches every dependency.
        (folder / "status").touch()
        (folder / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {mirror()} {name} main")
        settings = {
            "Dir::Etc::sourcelist": folder / "sources.list",
            "Dir::Etc::sourceparts": folder / "empty",
            "Dir::Etc::preferencesparts": folder / "empty",
            "Dir::State::lists": folder / "lists",
            "Dir::State::status": folder / "status",
            "Dir::Cache": folder / "cache",
            "APT::Sandbox::User": "root",
            "Acquire::Retries": 3,
        }
        self._options = [f"-o{key}={value}" for key, value in settings.items()]

    def update(self) -> None:
        """A suite that has left the mirror offers nothing."""
        try:
            self._apt("apt-get", "update", "--error-on=any")
        except SandboxError as error:
            if "does not have a Release file" not in str(error):
                raise

    def field(self, package: str, name: str) -> str:
        """Of the newest version. Empty if the suite has no such package."""
        # Unlike a name, a pattern that matches nothing is no error.
        if not self._apt("apt-cache", "search", "--names-only", f"^{re.escape(package)}$"):
            return ""
        shown = self._apt("apt-cache", "show", "--no-all-versions", package)
        return next(iter(re.findall(rf"^{name}: (.*)", shown, re.MULTILINE)), "")

    def unpack(self, root: Path, *packages: str) -> None:
        """Unpack the packages, and all that they depend on, under `root`."""
        options = "--yes", "--download-only", "--no-install-recommends"
        self._apt("apt-get", "install", *options, *packages)
        _extract(self._archives, root)

    def unpack_alone(self, root: Path, *packages: str) -> None:
        """Unpack the packages under `root`, without what they depend on."""
        with tempfile.TemporaryDirectory(dir=self._archives) as folder:
            self._apt("apt-get", "download", *packages, cwd=folder)
            _extract(Path(folder), root)

    def _apt(self, program: str, *arguments: str, cwd: str | None = None) -> str:
        # Unlike the sandbox's servers, apt needs the caller's proxy settings.
        command, env = [program, "-q", *self._options, *arguments], os.environ | {"LC_ALL": "C"}
        result = subprocess.run(command, capture_output=True, text=True, env=env, cwd=cwd)
        if result.returncode:
            raise SandboxError(f"{program} failed on Debian {self.name}: {result.stderr.strip()}")
        return result.stdout


@contextmanager
def suite(name: str) -> Iterator[Suite]:
    with tempfile.TemporaryDirectory(prefix="ovn-lb-apt-") as folder:
        made = Suite(name, Path(folder))
        made.update()
        yield made


def _extract(archives: Path, root: Path) -> None:
    for archive in sorted(archives.glob("*.deb")):
        programs.run("dpkg-deb", "--extract", archive, root)


def mirror() -> str:
    """The one that the host gets its own packages from."""
    ours = platform.freedesktop_os_release().get("VERSION_CODENAME"), "stable", "oldstable"
    listed = programs.run(
        *("apt-get", "indextargets", "--no-release-info"),
        *("--format", "$(RELEASE) $(REPO_URI)", "Component: main"),
    )
    for release, uri in map(str.split, listed.splitlines()):
        if release in ours:
            return uri
    raise SandboxError("apt's sources name no Debian mirror")
