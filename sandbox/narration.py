"""How the demo speaks."""

from sandbox.errors import SandboxError
from sandbox.machines import Machine

_REQUESTS = 90


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def say(text: str) -> None:
    print(f"   {text}", flush=True)


def show_answers(client: Machine, address: str, port: int, expected: str) -> None:
    """Chart who answers. `expected` has a letter for each server that must, and no other may."""
    seen = client.survey(address, port, count=_REQUESTS, timeout=3)
    say(f"{_REQUESTS} connections to {address}:{port}")
    for answer, count in sorted(seen.items(), key=str):
        say(f"  {answer or 'failed':6} {count:3} {'#' * (count // 2)}")
    if set(seen) != {f"{name}:{port}" for name in expected}:
        raise SandboxError(f"answers were expected from {', '.join(expected)} alone")
