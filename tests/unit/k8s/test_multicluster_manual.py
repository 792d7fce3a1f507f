"""The manual's page on several clusters is in step with the code."""

import re
from pathlib import Path

from ovn_lb_provider import config_file
from ovn_lb_provider.k8s.multicluster.options import OPTIONS
from ovn_lb_provider.k8s.parts import SECTIONS

PAGE = (Path(__file__).parents[3] / "docs/multicluster.md").read_text()


def test_the_table_has_every_option_and_no_other():
    rows = re.findall(r"`(\w+)` \| .* \| (.*) \|", PAGE.partition("## Options")[2].split("##")[0])
    meanings = dict(rows)
    assert meanings.keys() == {each.name for each in OPTIONS}
    assert all(meanings[each.name].startswith(each.help) for each in OPTIONS)


def test_each_role_has_an_example_that_loads(tmp_path):
    def role(example):
        (tmp_path / "f").write_text(example)
        return config_file.load(tmp_path / "f", SECTIONS).multicluster.role

    assert [*map(role, re.findall(r"```ini\n(.*?)```", PAGE, re.DOTALL))] == [["hub"], ["member"]]
