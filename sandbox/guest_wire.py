"""Runs inside a guest: the servers and clients of `sandbox.wire`, as commands.

python -m sandbox.guest_wire serve PROTOCOL PORT NAME          returns once it listens
python -m sandbox.guest_wire survey PROTOCOL PORT ADDRESS COUNT TIMEOUT
"""

import json
import os
import signal
import socket
import sys
from collections import Counter

from sandbox.wire import Conversation, Server

REFUSED = "refused"

_KINDS = {
    "tcp": (socket.SOCK_STREAM, socket.IPPROTO_TCP),
    "udp": (socket.SOCK_DGRAM, socket.IPPROTO_UDP),
    "sctp": (socket.SOCK_STREAM, socket.IPPROTO_SCTP),
}


def serve(protocol: str, port: int, name: str) -> None:
    bound = socket.socket(socket.AF_INET6, *_KINDS[protocol])
    bound.bind(("::", port))
    if bound.type == socket.SOCK_STREAM:
        bound.listen()
    if os.fork() == 0:
        # The caller reads the output to its end.
        console = os.open("/dev/console", os.O_WRONLY | os.O_NOCTTY)
        for output in sys.stdout, sys.stderr:
            os.dup2(console, output.fileno())
        Server([bound], f"{name}:{port}", Counter())
        signal.pause()


def ask(protocol: str, port: int, address: str, timeout: float) -> str | None:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.socket(family, *_KINDS[protocol]) as client:
        client.settimeout(timeout)
        try:
            client.connect((address, port))
        except OSError as error:
            return REFUSED if isinstance(error, ConnectionRefusedError) else None
        return Conversation(client).ask()


def main(action: str, protocol: str, port: str, *rest: str) -> None:
    if action == "serve":
        serve(protocol, int(port), *rest)
    else:
        address, count, timeout = rest
        answers = [ask(protocol, int(port), address, float(timeout)) for _ in range(int(count))]
        print(json.dumps(answers))


if __name__ == "__main__":
    main(*sys.argv[1:])
