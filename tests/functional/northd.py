"""A stand-in for the one thing that the doctor asks of ovn-northd."""

import threading
from contextlib import contextmanager, suppress

from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.helper import operations as ops


@contextmanager
def answering(nb):
    """Keeps `sb_cfg` at `nb_cfg` in the database `nb`, for as long as the block runs."""
    done = threading.Event()

    def catch_up():
        if not (rows := nb.rows("NB_Global")):
            nb.transact(ops.insert("NB_Global", None))
        for nb_cfg in (row["nb_cfg"] for row in rows if row["sb_cfg"] != row["nb_cfg"]):
            nb.transact(ops.update("NB_Global", None, sb_cfg=nb_cfg))

    def follow():
        while not done.wait(0.02):
            with suppress(Unavailable):
                catch_up()

    with suppress(Unavailable):
        catch_up()
    thread = threading.Thread(target=follow)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
