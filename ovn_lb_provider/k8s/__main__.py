"""The entry point of `ovn-lb-kube`, which is installed with or without the `k8s` extra."""

import importlib.util
import sys


def main() -> int:
    if not importlib.util.find_spec("lightkube"):
        sys.exit(
            "ovn-lb-kube: lightkube is missing. Install this package with its k8s extra: "
            "pip install '.[k8s]'"
        )
    from ovn_lb_provider.k8s import cli

    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
