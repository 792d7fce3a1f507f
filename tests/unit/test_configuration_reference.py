"""The sample configuration and the reference say what the options are."""

import re

import pytest
from oslo_config import cfg

from ovn_lb_provider import config
from tools import genconfig

SAMPLE = genconfig.REPOSITORY / "etc/ovn-lb-provider.conf.sample"


def load(folder, text):
    path = folder / "octavia.conf"
    path.write_text(text)
    conf = cfg.ConfigOpts()
    conf([], default_config_files=[str(path)], default_config_dirs=[])
    config.register(conf)
    return conf


@pytest.mark.parametrize("path", [SAMPLE, genconfig.REFERENCE], ids=lambda path: path.name)
def test_the_file_is_in_step_with_the_options(path):
    assert path.read_text() == genconfig.generated()[path], "Run tools/genconfig.py"


def test_the_sample_sets_every_option_to_its_default_when_uncommented(tmp_path):
    text, count = re.subn(r"(?m)^#(?=\w+ =)", "", SAMPLE.read_text())
    assert count == len(config.OPTIONS)
    assert dict(load(tmp_path, text).ovn) == {each.dest: each.default for each in config.OPTIONS}


def test_the_examples_in_the_reference_use_real_options_and_valid_values(tmp_path):
    examples = re.findall(r"```ini\n(.*?)```", genconfig.REFERENCE.read_text(), re.DOTALL)
    assert examples
    for example in examples:
        conf = load(tmp_path, example)
        assert set(re.findall(r"(?m)^(\w+) =", example.partition("[ovn]")[2])) <= set(conf.ovn)
        config.Settings.read(conf)
