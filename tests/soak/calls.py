"""Calls on any of Octavia's APIs, which may fail at any moment."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from keystoneauth1 import exceptions


class NoAnswer(Exception):
    pass


class Caller:
    def __init__(self, connection, urls, random):
        self._session, self._urls, self.random = connection.session, urls, random
        self.answers = Counter()
        """To the calls that change something, by status. 0 is a broken connection."""

    def change(self, method, path, body=None):
        try:
            status = self._request(self.random.choice(self._urls), method, path, body).status_code
        except NoAnswer:
            status = 0
        self.answers[status] += 1
        return status

    def get(self, path):
        for url in self._urls:
            with suppress(NoAnswer):
                if (response := self._request(url, "GET", path)).ok:
                    return next(v for k, v in response.json().items() if not k.endswith("_links"))
        raise NoAnswer(path)

    def whole(self, lb):
        """With its one listener and pool in full."""
        if not (lb["listeners"] and lb["pools"]):
            raise NoAnswer(f"{lb['id']} is not whole")
        pool_id = lb["pools"][0]["id"]
        return lb | {
            "listener": self.get(f"listeners/{lb['listeners'][0]['id']}"),
            "pool": self.get(f"pools/{pool_id}"),
            "members": self.get(f"pools/{pool_id}/members"),
        }

    def _request(self, url, method, path, body=None):
        try:
            return self._session.request(
                f"{url}/v2/lbaas/{path}", method, json=body, raise_exc=False
            )
        except exceptions.ConnectionError:
            raise NoAnswer(path) from None


@contextmanager
def repeating(*steps, pause=0.5):
    """Keep taking each step, on a thread of its own, for as long as the block runs."""
    done = threading.Event()

    def repeat(step):
        while not done.wait(pause):
            with suppress(NoAnswer):
                step()

    with ThreadPoolExecutor(len(steps)) as threads:
        running = [threads.submit(repeat, each) for each in steps]
        try:
            yield
        finally:
            done.set()
    for each in running:
        each.result()
