"""Keeps a server from dropping us while python-ovs reads a big message.

python-ovs reads for as long as there is input, which on a slow link can be half a minute. A
server hangs up on a client that is silent for ten seconds. So these streams pause every second.
"""

import errno
import time

from ovs import stream

from ovn_lb_provider.compat.ovs import SSLStream

_CHUNK = 65536
"""More than a TLS record, so that no input stays where a poller cannot see it."""


class _Pausing(stream.Stream):  # type: ignore[misc]
    _paused_at = 0.0
    _may_pause = False

    def recv(self, n: int) -> tuple[int, bytes]:
        if self._may_pause and time.monotonic() - self._paused_at > 1:
            error, data = errno.EAGAIN, b""
        else:
            error, data = super().recv(max(n, _CHUNK))
        if error:
            self._paused_at = time.monotonic()
        # At a pause, python-ovs forgets the first bytes of a character.
        self._may_pause = bool(data) and data[-1:].isascii()
        return error, data


class _Tcp(_Pausing, stream.TCPStream):  # type: ignore[misc]
    pass


class _Ssl(_Pausing, SSLStream):
    pass


def register() -> None:
    stream.Stream.register_method("tcp", _Tcp)
    stream.Stream.register_method("ssl", _Ssl)
