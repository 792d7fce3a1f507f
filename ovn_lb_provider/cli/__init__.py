"""`ovn-lb`, the operator's command."""

import warnings

# python-ovs imports eventlet if it is installed, whose warnings would bury every answer.
with warnings.catch_warnings(record=True):
    import ovs.poller  # noqa: F401
