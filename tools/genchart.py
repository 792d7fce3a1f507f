"""Writes the Helm chart's files/, which are what `ovn-lb-kube manifests` prints for each part.

Run it as `.venv/bin/python -W ignore tools/genchart.py`.
"""

from pathlib import Path

from ovn_lb_provider.k8s.parts import PARTS
from ovn_lb_provider.k8s.runtime import manifests

FILES = Path(__file__).resolve().parent.parent / "charts/ovn-lb-kube/files"

if __name__ == "__main__":
    for part in PARTS:
        _namespace, *objects = manifests.manifests([part], image="")
        text = f"# Written by tools/genchart.py. Do not edit.\n{manifests.render(objects)}"
        (FILES / f"{part.name}.yaml").write_text(text)
