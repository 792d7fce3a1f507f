"""`python -m benchmarks.workers.chassis SOCKET NAME...`: chassis that only acknowledge `nb_cfg`.

Like ovn-controller, each has its own connection to the southbound database, monitors `SB_Global`
and its own row of `Chassis_Private`, and writes that row whenever `nb_cfg` changes.
"""

import asyncio
import json
import sys
import time
from collections.abc import AsyncIterator
from typing import Any

_DATABASE = "OVN_Southbound"


async def _messages(reader: asyncio.StreamReader) -> AsyncIterator[dict[str, Any]]:
    unread, decoder = "", json.JSONDecoder()
    while received := await reader.read(65536):
        unread += received.decode()
        while unread:
            try:
                message, end = decoder.raw_decode(unread)
            except ValueError:
                break
            unread = unread[end:]
            yield message


async def _acknowledge(socket: str, name: str, connecting: asyncio.Lock) -> None:
    def call(method: str, *params: object) -> None:
        request = {"id": method, "method": method, "params": [_DATABASE, *params]}
        writer.write(json.dumps(request).encode())

    own = [["name", "==", name]]
    monitored = {
        "SB_Global": [{"columns": ["nb_cfg"]}],
        "Chassis_Private": [{"columns": ["nb_cfg", "nb_cfg_timestamp"], "where": own}],
    }
    # One at a time, because the server's backlog is short.
    async with connecting:
        reader, writer = await asyncio.open_unix_connection(socket)
        call("monitor_cond", None, monitored)
        messages = _messages(reader)
        message = await anext(messages)
    tables = message["result"]
    while True:
        for update in tables.get("SB_Global", {}).values():
            (changed,) = update.values()
            row = {"nb_cfg": changed.get("nb_cfg", 0), "nb_cfg_timestamp": int(time.time() * 1000)}
            call("transact", {"op": "update", "table": "Chassis_Private", "where": own, "row": row})
        message = await anext(messages)
        tables = message["params"][1] if message.get("method") == "update2" else {}


async def main(socket: str, *names: str) -> None:
    connecting = asyncio.Lock()
    await asyncio.gather(*(_acknowledge(socket, name, connecting) for name in names))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
