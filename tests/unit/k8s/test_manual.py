"""The manual's page on Services is in step with the code."""

import re
from pathlib import Path

from ovn_lb_provider.k8s.parts import SECTIONS
from ovn_lb_provider.k8s.runtime import config
from ovn_lb_provider.k8s.services import annotations, options

PAGE = (Path(__file__).parents[3] / "docs/kubernetes.md").read_text()


def test_every_option_and_annotation_is_there():
    for section in options.OPTIONS, *config.SECTIONS.values():
        for option in section:
            assert re.search(rf"\| `{option.name}` \|.*\| {re.escape(option.help)}", PAGE)
    for name in annotations.NAMES:
        assert f"`{name.partition('/')[2]}`" in PAGE


def test_the_example_configuration_loads(tmp_path):
    (example,) = re.findall(r"```ini\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "f").write_text(example)
    assert config.load(tmp_path / "f", SECTIONS).services.manage_security_groups
