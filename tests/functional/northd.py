"""A stand-in for the one thing that the doctor asks of ovn-northd."""

import threading
from contextlib import contextmanager, suppress

from ovn_lb_provider.errors import Unavailable


@contextmanager
def answering(nb):
    """Keeps `sb_cfg` at `nb_cfg` in the database `nb`, for as long as the block runs."""
    done = threading.Event()

    def follow():
        while not done.wait(0.02):
            with suppress(Unavailable):
                for row in nb.rows("NB_Global"):
                    behind, caught_up = [["sb_cfg", "<", row["nb_cfg"]]], {"sb_cfg": row["nb_cfg"]}
                    nb.transact(
                        {"op": "update", "table": "NB_Global", "where": behind, "row": caught_up}
                    )

    thread = threading.Thread(target=follow)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
