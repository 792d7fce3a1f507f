"""The one container image of the sandbox: BusyBox, in the layout of `docker save`."""

import hashlib
import io
import json
import platform
import tarfile
from collections.abc import Mapping

from sandbox import programs

IMAGE = "localhost/busybox:sandbox"

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
# The last two let a container run the machine's programs, if it mounts /usr.
_LINKS = {"bin/sh": "busybox", "var/run": "../run", "lib": "usr/lib", "lib64": "usr/lib64"}


def image_archive() -> bytes:
    busybox = programs.find_packaged("usr/bin/busybox", "bin/busybox")
    layer = _archive({"bin/busybox": busybox.read_bytes()}, _LINKS)
    config = {
        "architecture": _ARCHITECTURES.get(platform.machine(), platform.machine()),
        "os": "linux",
        "config": {"Cmd": ["/bin/busybox", "sleep", "1000000"], "Env": ["PATH=/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    documents = {"config.json": config, "manifest.json": manifest}
    return _archive(
        {"layer.tar": layer} | {n: json.dumps(d).encode() for n, d in documents.items()}
    )


def _archive(files: Mapping[str, bytes], links: Mapping[str, str] = {}) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            archive.addfile(entry, io.BytesIO(data))
        for name, target in links.items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return buffer.getvalue()
