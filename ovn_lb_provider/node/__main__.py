"""The entry point of `ovn-lb-node`, which is installed with or without the `node` extra."""

import importlib.util
import sys


def main() -> int:
    if not importlib.util.find_spec("pyroute2"):
        sys.exit(
            "ovn-lb-node: pyroute2 is missing. Install this package with its node extra: "
            "pip install '.[node]'"
        )
    from ovn_lb_provider.node import service

    return service.main()


if __name__ == "__main__":
    sys.exit(main())
