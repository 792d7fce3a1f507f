"""What a guest boots from: Debian's QEMU and kernel, and an initramfs. Built once, under .cache.

python -m sandbox.guest_image    builds it ahead of time
"""

import hashlib
import lzma
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sandbox import debian
from sandbox.errors import SandboxError
from sandbox.programs import CACHE, Argument, cache_lock

SUPPORTED = platform.machine() == "x86_64"
UNSUPPORTED = "the QEMU guest runs the host's programs on an x86-64 kernel, and so needs x86-64"
MOUNT = "/busybox mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000"
"""The guest's command that mounts a shared folder. A tag and a mount point follow."""

_SUITE = "trixie"
_MODULES = (
    *("virtio_pci", "virtio_net", "9pnet_virtio", "9p", "crc32c_generic", "veth", "8021q"),
    *("sctp", "openvswitch", "vport_geneve", "nf_conntrack_netlink"),
)
_INIT = f"""\
#!/busybox sh
set -e
/busybox mkdir -p /proc /sys /dev /run /tmp /usr /var /setup
for each in bin sbin lib lib64; do /busybox ln -s usr/$each /$each; done
/busybox ln -s /run /var/run
/busybox mount -t proc proc /proc
/busybox mount -t sysfs sysfs /sys
/busybox mount -t devtmpfs devtmpfs /dev
for each in /modules/*; do /busybox insmod $each; done
{MOUNT} setup /setup
. /setup/start
"""


@dataclass(frozen=True)
class GuestImage:
    """Its init loads the modules, and then runs `start` from the shared folder tagged `setup`."""

    folder: Path

    @property
    def command(self) -> list[Argument]:
        """QEMU, through the loader of its own C library, with the kernel and the initramfs."""
        usr = self.folder / "qemu/usr"
        libraries = usr / "lib/x86_64-linux-gnu"
        return [
            *(libraries / "ld-linux-x86-64.so.2", "--library-path", libraries),
            *(usr / "bin/qemu-system-x86_64", "-no-user-config"),
            *("-L", usr / "share/qemu", "-L", usr / "share/seabios"),
            *("-kernel", self.folder / "vmlinuz", "-initrd", self.folder / "initramfs"),
        ]

    @property
    def environment(self) -> dict[str, str]:
        return {"QEMU_MODULE_DIR": str(self.folder / "qemu/usr/lib/x86_64-linux-gnu/qemu")}


def built() -> GuestImage:
    """Downloads and builds it the first time, and again when the recipe changes."""
    if not SUPPORTED:
        raise SandboxError(UNSUPPORTED)
    recipe = hashlib.sha256(repr((_SUITE, _MODULES, _INIT)).encode()).hexdigest()[:16]
    folder = CACHE / f"guest-{recipe}"
    with cache_lock("guest"):
        if not folder.exists():
            partial = CACHE / "guest-partial"
            shutil.rmtree(partial, ignore_errors=True)
            _build(partial)
            partial.rename(folder)
    return GuestImage(folder)


def _build(folder: Path) -> None:
    unpacked, tree = folder / "unpacked", folder / "tree"
    (tree / "modules").mkdir(parents=True)
    with debian.suite(_SUITE) as suite:
        kernel = suite.field("linux-image-amd64", "Depends").partition(" ")[0]
        if not kernel:
            raise SandboxError(f"Debian {_SUITE} offers no kernel for the guest")
        suite.unpack(folder / "qemu", "qemu-system-x86")
        suite.unpack_alone(unpacked, kernel, "busybox-static")
    shutil.copy(next(unpacked.glob("boot/vmlinuz-*")), folder / "vmlinuz")
    shutil.copy(unpacked / "usr/bin/busybox", tree)
    (tree / "init").write_text(_INIT)
    (tree / "init").chmod(0o755)
    modules = _in_load_order(next(unpacked.glob("usr/lib/modules/*")), _MODULES)
    for position, (name, code) in enumerate(modules.items()):
        (tree / f"modules/{position:02}-{name}.ko").write_bytes(code)
    _archive(tree, folder / "initramfs")
    shutil.rmtree(unpacked)
    shutil.rmtree(tree)


def _in_load_order(modules: Path, wanted: Iterable[str]) -> dict[str, bytes]:
    """Each module that is not built in, uncompressed, after those that it depends on."""
    files = {_module_name(path.name): path for path in modules.rglob("*.ko.xz")}
    built_in = set(map(_module_name, (modules / "modules.builtin").read_text().split()))
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name in ordered or name in built_in:
            return
        if name not in files:
            raise SandboxError(f"Debian's kernel {modules.name} has no module {name}")
        code = lzma.decompress(files[name].read_bytes())
        for listed in re.findall(rb"\0depends=([-\w,]+)\0", code):
            for dependency in listed.decode().split(","):
                add(_module_name(dependency))
        ordered[name] = code

    for name in wanted:
        add(name)
    return ordered


def _module_name(file: str) -> str:
    return Path(file).name.partition(".")[0].replace("-", "_")


def _archive(tree: Path, target: Path) -> None:
    names = "".join(f"{path.relative_to(tree)}\n" for path in sorted(tree.rglob("*")))
    command: list[Argument] = [tree / "busybox", "cpio", "-o", "-H", "newc"]
    done = subprocess.run(command, input=names.encode(), cwd=tree, capture_output=True, check=True)
    target.write_bytes(done.stdout)


if __name__ == "__main__":
    try:
        built()
    except SandboxError as error:
        sys.exit(str(error))
