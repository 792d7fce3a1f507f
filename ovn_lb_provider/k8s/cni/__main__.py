"""The entry point of `ovn-lb-cni`, which is installed with or without the `k8s` extra."""

import importlib.util
import os
import sys
import warnings

_EXTRA = ("lightkube", "pyroute2")


def main() -> int:
    if missing := [name for name in _EXTRA if not importlib.util.find_spec(name)]:
        sys.exit(f"ovn-lb-cni: {missing[0]} is missing. Install this package with its k8s extra.")
    # Libraries warn of deprecations in their own code, and a runtime would log that for each pod.
    warnings.simplefilter("ignore")
    # A container runtime passes no arguments.
    if sys.argv[1:] or "CNI_COMMAND" not in os.environ:
        from ovn_lb_provider.k8s.cni import install

        return install.main()
    from ovn_lb_provider.k8s.cni import plugin

    return plugin.main()


if __name__ == "__main__":
    sys.exit(main())
