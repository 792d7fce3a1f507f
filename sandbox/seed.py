"""Migrated databases and Keystone's keys, made on the first run and kept in .cache."""

import hashlib
import shutil
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from sandbox import apis, identity, programs
from sandbox.processes import Process, Workspace
from sandbox.programs import CACHE, Argument, cache_lock
from sandbox.settings import PASSWORD, REGION, VENV, Settings

_PROJECTS = ("barbican", "keystone", "neutron", "octavia")
# A change to any of these may change what the seed holds.
_SOURCES = ("identity.py", "mariadb.py", "seed.py", "settings.py")


def plant(workspace: Workspace, settings: Settings, progress: Callable[[str], object]) -> None:
    """Put MariaDB's data and Keystone's keys in place. MariaDB is left stopped."""
    folders = settings.mariadb.data, settings.keys
    seed = CACHE / f"seed-{_fingerprint()}"
    with cache_lock("seed"):
        if seed.exists():
            for folder in folders:
                shutil.copytree(seed / folder.name, folder)
            return

        progress("Creating the databases (first run only)")
        _build(workspace, settings)
        for outdated in CACHE.glob("seed-*"):
            shutil.rmtree(outdated)
        partial = CACHE / "seed-partial"
        for folder in folders:
            shutil.copytree(folder, partial / folder.name)
        partial.rename(seed)


def replace_database(workspace: Workspace, settings: Settings, project: str, venv: Path) -> None:
    """Give Octavia or Neutron an empty database, as the release in `venv` makes it."""
    settings.mariadb.sql(f"DROP DATABASE {project}; CREATE DATABASE {project};")
    _migrate(workspace, settings, project, venv).finish()


def _migrate(workspace: Workspace, settings: Settings, project: str, venv: Path) -> Process:
    program, target = f"{project}-db-manage", "heads" if project == "neutron" else "head"
    command: list[Argument] = [venv / "bin" / program, "--config-file", settings.conf(project)]
    return workspace.spawn(program, [*command, "upgrade", target])


def _fingerprint() -> str:
    parts = [
        programs.run("mariadbd", "--no-defaults", "--version"),
        *(metadata.version(project) for project in _PROJECTS),
        *(Path(__file__).with_name(source).read_text() for source in _SOURCES),
    ]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


def _build(workspace: Workspace, settings: Settings) -> None:
    def keystone_manage(*arguments: str) -> None:
        program, conf = VENV / "bin/keystone-manage", settings.conf("keystone")
        workspace.spawn(program.name, [program, "--config-file", conf, *arguments]).finish()

    settings.keys.mkdir()
    settings.mariadb.data.mkdir()
    settings.mariadb.start()
    settings.mariadb.sql("".join(f"CREATE DATABASE {project};" for project in _PROJECTS))
    migrations = [_migrate(workspace, settings, each, VENV) for each in ("neutron", "octavia")]

    keystone_manage("db_sync")
    for keys in "fernet_setup", "credential_setup":
        keystone_manage(keys, "--keystone-user=root", "--keystone-group=root")
    keystone_manage(
        "bootstrap",
        f"--bootstrap-password={PASSWORD}",
        f"--bootstrap-region-id={REGION}",
        f"--bootstrap-public-url={settings.url('keystone')}",
        f"--bootstrap-internal-url={settings.url('keystone')}",
    )
    keystone = apis.keystone(workspace, settings)
    keystone.start()
    with identity.connect(settings, "admin") as admin:
        identity.populate(admin)
    keystone.kill()

    for migration in migrations:
        migration.finish()
    # With the log flushed, the copy is whole even if the shutdown is cut short.
    settings.mariadb.sql("FLUSH ENGINE LOGS;")
    settings.mariadb.stop()
