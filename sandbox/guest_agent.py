"""Runs inside a guest, and does what the host asks: one JSON request and reply per connection.

python -m sandbox.guest_agent
"""

import json
import os
import socket
import subprocess
import threading
from typing import Any

from sandbox.relay import Relay

INTERFACE, PORT = "eth0", 7000


def run(command: list[str], stdin: str, env: dict[str, str]) -> tuple[int, str, str]:
    done = subprocess.run(
        command, input=stdin, env=os.environ | env, capture_output=True, text=True
    )
    return done.returncode, done.stdout, done.stderr


def start(command: list[str]) -> int:
    """Its output goes to the console."""
    return subprocess.Popen(command, stdin=subprocess.DEVNULL).pid


def relay(address: str, port: int) -> int:
    return Relay((address, port)).__enter__().port


_ACTIONS: dict[str, Any] = {"run": run, "start": start, "relay": relay, "ping": lambda: True}


def _answer(connection: socket.socket) -> None:
    with connection, connection.makefile("rb") as requests:
        action, arguments = json.loads(requests.readline())
        try:
            reply = {"result": _ACTIONS[action](**arguments)}
        except OSError as error:
            reply = {"error": str(error)}
        connection.sendall(json.dumps(reply).encode())


def main() -> None:
    listener = socket.socket()
    # The other interfaces lead to the cloud's networks.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, INTERFACE.encode())
    listener.bind(("", PORT))
    listener.listen()
    while True:
        threading.Thread(target=_answer, args=[listener.accept()[0]], daemon=True).start()


if __name__ == "__main__":
    main()
