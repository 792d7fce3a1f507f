"""Builds the Containerfile with buildah, on a stand-in for its base image. It needs no registry."""

import json
import platform
import ssl
from pathlib import Path

from sandbox import debian, programs

_REPOSITORY = Path(__file__).resolve().parent.parent
_BASE = "docker.io/library/python:3.13-slim"


def build(name: str, folder: Path) -> Path:
    """Return the image's archive. Its base is the host's Debian, with that one's Python."""
    tools, root, archive = folder / "tools", folder / "root", folder / "image.tar"
    codename = platform.freedesktop_os_release()["VERSION_CODENAME"]
    with debian.suite(codename) as suite:
        suite.unpack_alone(tools, "debootstrap", "netavark")
    # In a mount namespace of their own, so that nothing stays mounted if they fail.
    apart = "unshare", "--mount", "--propagation=private", "env"
    programs.run(
        *(*apart, f"DEBOOTSTRAP_DIR={tools}/usr/share/debootstrap"),
        *(f"PATH={programs.search_path()}", tools / "usr/sbin/debootstrap"),
        *("--variant=minbase", "--include=python3-venv,python3-dev,python-is-python3"),
        *(codename, root, debian.mirror()),
    )
    policy = folder / "policy.json"
    policy.write_text(json.dumps({"default": [{"type": "insecureAcceptAnything"}]}))
    # It insists on finding its helper for networks, though a chroot uses the host's.
    program, settings = programs.find("buildah"), folder / "containers.conf"
    settings.write_text(f'[engine]\nhelper_binaries_dir = ["{tools}/usr/lib/podman"]\n')
    storage = "--storage-driver=vfs", f"--root={folder}/storage", f"--runroot={folder}/run"

    def buildah(command: str, *arguments: programs.Argument) -> str:
        trusted = [f"--signature-policy={policy}"] * (command != "add")
        return programs.run(
            *apart, f"CONTAINERS_CONF={settings}", program, *storage, command, *trusted, *arguments
        )

    buildah("add", container := buildah("from", "scratch"), root, "/")
    buildah("commit", container, _BASE)
    # pip trusts what the host does, as it has to behind a mirror.
    authorities = Path(ssl.get_default_verify_paths().cafile).resolve()
    (folder / "pip.conf").write_text("[global]\ncert = /etc/host-ca.crt\n")
    mounts = f"-v={authorities}:/etc/host-ca.crt:ro", f"-v={folder}/pip.conf:/etc/pip.conf:ro"
    # By default it asks for higher limits than a container may have.
    limits = "--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"
    buildah(
        "build", "--isolation=chroot", "--pull-never", *mounts, *limits, f"-t={name}", _REPOSITORY
    )
    buildah("push", name, f"docker-archive:{archive}:{name}")
    return archive
