"""How the processes of Keystone, Neutron, Octavia and Barbican are run."""

from pathlib import Path

from sandbox.pages import answers_http
from sandbox.processes import Process, Workspace
from sandbox.programs import Argument
from sandbox.services import Service
from sandbox.settings import VENV, Settings

OCTAVIA_TABLES = "load_balancer", "listener", "pool", "member", "health_monitor"
"""Those whose rows have a provisioning status under this provider."""

_UWSGI_OPTIONS = (
    *("--master", "--processes=1", "--lazy-apps", "--enable-threads", "--need-app"),
    *("--die-on-term", "--worker-reload-mercy=2", "--buffer-size=65535"),
    # uWSGI closes every connection; unless told so, clients try to use it again.
    "--add-header=Connection: close",
    "--log-format=REQ %(method) %(uri) %(status) %(msecs)ms %(uagent)",
)

# Runs a command with a /run of its own, in which `octavia` leads to the folder given first.
_WITH_PRIVATE_RUN = (
    *("unshare", "--mount", "--propagation=private", "sh", "-c"),
    'mount -n -t tmpfs tmpfs /run && ln -s "$0" /run/octavia && exec "$@"',
)


def keystone(workspace: Workspace, settings: Settings) -> Service:
    return Service(
        workspace,
        "keystone",
        _uwsgi(settings, "keystone", VENV, threads=1),
        lambda: answers_http(settings.ports["keystone"]),
        env={"OS_KEYSTONE_CONFIG_DIR": str(settings.folder)},
    )


def neutron(workspace: Workspace, settings: Settings, venv: Path) -> Service:
    command = _uwsgi(settings, "neutron", venv, threads=4)
    if not _has_wsgi_module("neutron", venv):
        command = [venv / "bin/neutron-server", f"--config-file={settings.conf('neutron')}"]
    return Service(
        workspace,
        "neutron",
        command,
        lambda: answers_http(settings.ports["neutron"]),
        env={
            "PATH": workspace.ovn.search_path,  # Neutron runs ovsdb-client.
            "OS_NEUTRON_CONFIG_DIR": str(settings.folder),
            "OS_NEUTRON_CONFIG_FILES": settings.conf("neutron").name,
        },
    )


def octavia_api(workspace: Workspace, settings: Settings, venv: Path, workers: int = 1) -> Service:
    command = [
        *_octavia_wrapper(settings, venv),
        *_uwsgi(settings, "octavia", venv, threads=8),
        f"--processes={workers}",
        f"--pyargv=--config-file {settings.conf('octavia')}",
    ]
    return Service(
        workspace,
        f"octavia-api{settings.host}",
        command,
        lambda: answers_http(settings.ports["octavia"]),
    )


def barbican(workspace: Workspace, settings: Settings) -> Service:
    # Barbican's own WSGI module has a fixed path to this file.
    paste = f"config:{VENV}/etc/barbican/barbican-api-paste.ini"
    application = f"--eval=from paste.deploy import loadapp; application = loadapp({paste!r})"
    return Service(
        workspace,
        "barbican",
        _uwsgi(settings, "barbican", VENV, threads=4, application=application),
        lambda: answers_http(settings.ports["barbican"]),
        env={"HOME": str(settings.folder)},
    )


class DriverAgent(Service):
    def __init__(self, workspace: Workspace, settings: Settings, venv: Path) -> None:
        self._sockets = settings.agent_sockets.values()
        command = [
            *_octavia_wrapper(settings, venv),
            venv / "bin/octavia-driver-agent",
            f"--config-file={settings.conf('octavia')}",
        ]
        # The sockets are not probed: the agent spins for ever on a client that sends nothing.
        super().__init__(
            workspace,
            f"driver-agent{settings.host}",
            command,
            lambda: all(map(Path.exists, self._sockets)),
        )

    def _spawn(self) -> Process:
        for stale in self._sockets:
            stale.unlink(missing_ok=True)
        return super()._spawn()


def _uwsgi(
    settings: Settings, project: str, venv: Path, threads: int, application: str = ""
) -> list[Argument]:
    application = application or f"--module={project}.wsgi.api:application"
    if project == "octavia" and not _has_wsgi_module(project, venv):
        application = "--eval=from octavia.api.app import setup_app; application = setup_app()"
    return [
        venv / "bin/pyuwsgi",
        f"--http-socket=127.0.0.1:{settings.ports[project]}",
        application,
        f"--virtualenv={venv}",
        f"--threads={threads}",
        *_UWSGI_OPTIONS,
    ]


def _has_wsgi_module(project: str, venv: Path) -> bool:
    return any(venv.glob(f"lib/*/site-packages/{project}/wsgi/api.py"))


def _octavia_wrapper(settings: Settings, venv: Path) -> list[Argument]:
    # ovn-octavia-provider looks for the driver agent in /var/run/octavia, whatever is configured.
    if any(venv.glob("lib/*/site-packages/ovn_octavia_provider*")):
        return [*_WITH_PRIVATE_RUN, settings.folder]
    return []
