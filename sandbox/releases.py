"""The versions of OVN that the sandbox runs, each with the Open vSwitch that Debian pairs it with.

Each is unpacked under .cache with its own C library, and runs through that library's loader. So
any of them runs on any Debian host.

    python -m sandbox.releases [VERSION]    fetch one; exits with 3 if Debian no longer offers it
"""

import os
import shutil
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from sandbox import debian, programs
from sandbox.errors import NotOffered, SandboxError
from sandbox.programs import CACHE, Argument, cache_lock

VARIABLE = "SANDBOX_OVN"
DEFAULT = "25.03"
"""The Open vSwitch that comes with 23.03 crashes under heavy traffic."""
SUITES = {"23.03": ("bookworm",), "25.03": ("trixie",), "26.03": ("forky", "sid")}

_PACKAGES = "ovn-central", "ovn-host", "ovn-common", "openvswitch-switch"
_PROGRAM_FOLDERS = "usr/bin", "usr/sbin", "usr/lib/openvswitch-switch"


@dataclass(frozen=True)
class Release:
    version: str

    @property
    def folder(self) -> Path:
        return CACHE / f"ovn-{self.version}"

    @property
    def bin(self) -> Path:
        """A folder for PATH."""
        return self.folder / "bin"

    @property
    def search_path(self) -> str:
        return f"{self.bin}{os.pathsep}{programs.search_path()}"

    def schema(self, name: str) -> Path:
        """`name` is "ovn-nb", "ovn-sb" or "vswitch"."""
        package = "openvswitch" if name == "vswitch" else "ovn"
        return self.folder / f"root/usr/share/{package}/{name}.ovsschema"

    def run(self, program: str, *arguments: Argument) -> str:
        return programs.run(self.bin / program, *arguments)


def chosen(version: str | None = None) -> str:
    """The argument, or else the variable, or else the default."""
    version = version or os.environ.get(VARIABLE) or DEFAULT
    if version not in SUITES:
        raise SandboxError(f"the sandbox has no OVN {version!r}: choose {', '.join(SUITES)}")
    return version


@cache
def fetched(version: str) -> Release:
    """Downloads it the first time. Raises NotOffered."""
    release = Release(version)
    if not release.folder.exists():
        with cache_lock("ovn"):
            if not release.folder.exists():
                _fetch(release)
    return release


def _fetch(release: Release) -> None:
    partial, offers = CACHE / "ovn-partial", []
    for name in SUITES[release.version]:
        with debian.suite(name) as suite:
            offered = suite.field("ovn-host", "Version")
            if offered.startswith(f"{release.version}."):
                shutil.rmtree(partial, ignore_errors=True)
                (partial / "bin").mkdir(parents=True)
                suite.unpack(partial / "root", *_PACKAGES)
                _wrap_programs(partial)
                partial.rename(release.folder)
                return
            offers.append(f"{name} has {offered or 'none'}")
    raise NotOffered(
        f"Debian no longer offers OVN {release.version} ({', '.join(offers)}). "
        f"Choose another with {VARIABLE}."
    )


def _wrap_programs(folder: Path) -> None:
    root = folder / "root"
    loader = next(path for path in root.glob("**/lib/*-linux-*/ld-linux*") if not path.is_symlink())
    triplet = loader.parent.name
    for path in (each for name in _PROGRAM_FOLDERS for each in (root / name).glob("ov[ns]*")):
        if path.is_file() and path.read_bytes().startswith(b"\x7fELF"):
            wrapper = folder / "bin" / path.name
            wrapper.write_text(
                '#!/bin/sh\nroot="${0%/*}/../root"\n'
                f'exec "$root/{loader.relative_to(root)}" --library-path '
                f'"$root/usr/lib/{triplet}:$root/lib/{triplet}" '
                f'"$root/{path.relative_to(root)}" "$@"\n'
            )
            wrapper.chmod(0o755)


if __name__ == "__main__":
    try:
        fetched(chosen(*sys.argv[1:2]))
    except SandboxError as error:
        print(error, file=sys.stderr)
        sys.exit(3 if isinstance(error, NotOffered) else 1)
