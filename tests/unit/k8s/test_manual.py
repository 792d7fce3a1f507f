"""The manual's pages on Services and port pools are in step with the code."""

import re
from pathlib import Path

from ovn_lb_provider import config_file
from ovn_lb_provider.k8s.parts import SECTIONS
from ovn_lb_provider.k8s.ports import options as port_options
from ovn_lb_provider.k8s.runtime import config
from ovn_lb_provider.k8s.services import annotations, options

PAGE = (Path(__file__).parents[3] / "docs/kubernetes.md").read_text()


def test_every_option_and_annotation_is_there():
    for section in options.OPTIONS, *config.SECTIONS.values():
        for option in section:
            assert re.search(rf"\| `{option.name}` \|.*\| {re.escape(option.help)}", PAGE)
    for name in annotations.NAMES:
        assert f"`{name.partition('/')[2]}`" in PAGE


def test_the_page_on_port_pools_has_every_option_and_an_example_that_loads(tmp_path):
    page = (Path(__file__).parents[3] / "docs/port-pools.md").read_text()
    for option in port_options.OPTIONS:
        assert f"\n| `{option.name}` |" in page
    (example,) = re.findall(r"```ini\n(.*?)```", page, re.DOTALL)
    (tmp_path / "f").write_text(example)
    assert port_options.PortOptions.checked(config_file.load(tmp_path / "f", SECTIONS).ports).groups


def test_the_example_configuration_loads(tmp_path):
    (example,) = re.findall(r"```ini\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "f").write_text(example)
    assert config_file.load(tmp_path / "f", SECTIONS).services.manage_security_groups
