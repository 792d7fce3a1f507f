"""One HAProxy: its folder, its user, its processes and its sockets. It outlives `ovn-lb-node`."""

import asyncio
import csv
import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import msgspec
import tenacity

from ovn_lb_provider import links
from ovn_lb_provider.errors import Rejected, Unavailable
from ovn_lb_provider.model.proxy import Statistics
from ovn_lb_provider.node.counters import Counters
from ovn_lb_provider.node.haproxy_config import MASTER_SOCKET, WORKER_SOCKET
from ovn_lb_provider.node.refusals import alerts_in

T = TypeVar("T")

CONFIG, _CANDIDATE, _NOTES = "haproxy.cfg", "next.cfg", "notes.json"
_ANSWER_SECONDS = 3
_START_SECONDS = 20
_MOST_ANSWER_BYTES = 1 << 24
_COLUMNS = "scur", "stot", "bin", "bout", "ereq"


class Program(NamedTuple):
    path: str
    version: tuple[int, int]

    @classmethod
    def find(cls, name: str) -> "Program | None":
        if path := shutil.which(name):
            said = subprocess.run([path, "-v"], capture_output=True, text=True).stdout
            if found := re.search(r"version (\d+)\.(\d+)", said):
                return cls(path, (int(found[1]), int(found[2])))
        return None


class BadConfig(Rejected):
    def __init__(self, *alerts: str) -> None:
        super().__init__(alerts[0])
        self.alerts = alerts


class DidNotStart(BadConfig):
    """HAProxy names no fault, so it may just have been killed or frozen at that moment."""


class Haproxy:
    """It runs as a user of its own, who can read its folder and write only to `run` in there."""

    def __init__(self, program: Program, folder: Path, uid: int) -> None:
        self._program, self.folder, self.uid = program, folder, uid
        self._child: subprocess.Popen[bytes] | None = None
        self._holding: dict[int, asyncio.StreamWriter] = {}
        self.notes: dict[str, Any] = {}
        """What the next `ovn-lb-node` has to know."""
        with suppress(OSError, ValueError):
            self.notes = json.loads((folder / _NOTES).read_text())

    @property
    def pid(self) -> int | None:
        """That of the master, while it runs. Nobody else has our user, so the id is not reused."""
        if self._child:
            self._child.poll()
        with suppress(OSError, KeyError):
            status = Path(f"/proc/{self.notes['pid']}/status").read_text()
            if f"\nUid:\t{self.uid}\t" in status and "\nState:\tZ" not in status:
                return int(self.notes["pid"])
        return None

    def namespace(self) -> BinaryIO | None:
        with suppress(OSError):
            return Path(f"/proc/{self.pid}/ns/net").open("rb", buffering=0)
        return None

    def note(self, **notes: object) -> None:
        self.notes |= notes
        self.write(_NOTES, json.dumps(self.notes))

    def is_in(self, namespace: BinaryIO) -> bool:
        with suppress(OSError):
            own = Path(f"/proc/{self.pid}/ns/net").stat()
            return os.path.samestat(own, os.fstat(namespace.fileno()))
        return False

    def read(self, name: str, kind: type[T]) -> T | None:
        with suppress(FileNotFoundError):
            return msgspec.json.decode((self.folder / name).read_bytes(), type=kind)
        return None

    def write(self, name: str, text: str) -> None:
        if not self.folder.exists():
            (self.folder / "run").mkdir(0o700, parents=True)
            os.chown(self.folder / "run", self.uid, self.uid)
            os.chown(self.folder, 0, self.uid)
            self.folder.chmod(0o750)
        partial = self.folder / "partial"
        partial.write_text(text)
        os.chown(partial, 0, self.uid)
        partial.chmod(0o640)
        partial.replace(self.folder / name)

    def keep_only(self, names: set[str]) -> None:
        """Delete the certificates and keys that are no longer used."""
        for path in self.folder.iterdir():
            if path.suffix in (".pem", ".list") and path.name not in names:
                path.unlink()

    async def apply(self, text: str, megabytes: int, namespace: BinaryIO) -> None:
        """Start or reload. If HAProxy refuses the configuration, the earlier one serves on."""
        self.write(_CANDIDATE, text)
        await self._check(megabytes, namespace)
        before = await self._worker() if self.pid else None
        previous = (self.folder / CONFIG).read_text() if self.notes.get("applied") else text
        self.write(CONFIG, text)
        if before and (pid := self.pid):
            # While this is open, the old worker stays, so that its last counts can be read.
            _, self._holding[before] = await asyncio.open_unix_connection(
                self.folder / WORKER_SOCKET
            )
            os.kill(pid, signal.SIGUSR2)
        else:
            self.start(megabytes, namespace)
        try:
            await self._wait_for_worker(before)
        except Unavailable as error:
            self.write(CONFIG, previous)
            raise DidNotStart(f"HAProxy could not start with it: {error}") from None

    async def _wait_for_worker(self, other_than: int | None) -> None:
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(Unavailable),
            stop=tenacity.stop_after_delay(_START_SECONDS) | _Gone(self),
            wait=tenacity.wait_fixed(0.02),
            reraise=True,
        )
        async for attempt in retrying:
            with attempt:
                if await self._worker() == other_than:
                    raise Unavailable("it made no new worker")

    def start(self, megabytes: int, namespace: BinaryIO) -> None:
        self.kill()
        arguments = "-W", "-S", f"unix@{MASTER_SOCKET}", "-f", CONFIG
        self._child = self._spawn(arguments, megabytes, namespace, subprocess.DEVNULL)
        self.note(pid=self._child.pid)

    def finish(self) -> None:
        """Accept nothing more, and exit after the last connection."""
        if pid := self.pid:
            os.kill(pid, signal.SIGUSR1)

    def kill(self) -> None:
        """End the master and its workers, which may have outlived it."""
        for process in Path("/proc").glob("[0-9]*") if self.notes.get("pid") else ():
            with suppress(OSError):
                if f"\nUid:\t{self.uid}\t" in (process / "status").read_text():
                    os.kill(int(process.name), signal.SIGKILL)
        if self._child:
            self._child.wait()
        while self._holding:
            self._holding.popitem()[1].close()
        self.notes.pop("pid", None)

    def remove(self) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    async def ask(self, command: str, socket: str = WORKER_SOCKET) -> str:
        async def exchange() -> bytes:
            reader, writer = await asyncio.open_unix_connection(self.folder / socket)
            try:
                writer.write(f"{command}\n".encode())
                writer.write_eof()
                answer = b""
                while len(answer) < _MOST_ANSWER_BYTES and (more := await reader.read(65536)):
                    answer += more
                return answer
            finally:
                writer.close()

        try:
            return (await asyncio.wait_for(exchange(), _ANSWER_SECONDS)).decode(errors="replace")
        except (OSError, asyncio.TimeoutError) as error:
            raise Unavailable(f"HAProxy does not answer: {error!r}") from None

    async def counters(self, old_workers: bool) -> Counters:
        """Read each frontend's counters by worker. They start at zero in each."""
        answer = await self.ask("show info;show stat -1 1 -1")
        found = {_pid(answer): _frontends(answer)}
        with suppress(Unavailable):
            listed = await self.ask("show proc", MASTER_SOCKET) if old_workers else ""
            for pid in map(int, re.findall(r"(?m)^(\d+) +worker", listed)):
                if pid not in found:
                    found[pid] = _frontends(
                        await self.ask(f"@!{pid} show stat -1 1 -1", MASTER_SOCKET)
                    )
        for pid in list(self._holding):
            if not any(each.active_connections for each in found.get(pid, {}).values()):
                self._holding.pop(pid).close()
        return found

    async def _worker(self) -> int:
        return _pid(await self.ask("show info"))

    async def _check(self, megabytes: int, namespace: BinaryIO) -> None:
        with self._spawn(("-c", "-f", _CANDIDATE), megabytes, namespace, subprocess.PIPE) as child:
            try:
                _, said = await asyncio.to_thread(child.communicate, timeout=_START_SECONDS)
            except subprocess.TimeoutExpired:
                raise DidNotStart("HAProxy took too long over the configuration") from None
            finally:
                child.kill()
        if child.returncode:
            alerts = alerts_in(said.decode(errors="replace"))
            kind = BadConfig if alerts else DidNotStart
            raise kind(*alerts, f"HAProxy exited with {child.returncode}")

    def _spawn(
        self, arguments: tuple[str, ...], megabytes: int, namespace: BinaryIO, errors: int
    ) -> subprocess.Popen[bytes]:
        with links.own_namespace() as home, links.inside(namespace, home):
            # Only for this namespace, so that it needs no privilege at all.
            Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
            return subprocess.Popen(
                [self._program.path, "-m", str(megabytes), *arguments],
                cwd=self.folder,
                env={},
                user=self.uid,
                group=self.uid,
                extra_groups=[],
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
            )


class _Gone(tenacity.stop.stop_base):
    def __init__(self, haproxy: Haproxy) -> None:
        self._haproxy = haproxy

    def __call__(self, retry_state: tenacity.RetryCallState) -> bool:
        return self._haproxy.pid is None


def _pid(answer: str) -> int:
    if not (found := re.search(r"(?m)^Pid: (\d+)", answer)):
        raise Unavailable("HAProxy gave no answer")
    return int(found[1])


def _frontends(answer: str) -> dict[str, Statistics]:
    rows = csv.DictReader(answer.partition("# ")[2].splitlines())
    return {
        row["pxname"]: Statistics(*(int(row[each] or 0) for each in _COLUMNS))
        for row in rows
        if row.get("svname") == "FRONTEND"
    }
