import pytest

from ovn_lb_provider.errors import BadConfiguration
from ovn_lb_provider.node import config
from tests.watching import ROOT

FILES = "private_key = k\ncertificate = c\nca_cert = a\n"


def agents(folder, text, encoding="utf-8"):
    (folder / "f").write_text(text, encoding)
    return [str(each) for each in config.agent_urls(config.load(folder / "f"))]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "listed",
    [
        "a:1,[fd00::1]:2",
        "https://a:1/, [fd00::1]:2,  # both",
        "\n  a:1\n  [fd00::1]:2",
        '"A:1 [fd00::1]:2 a:1"',
    ],
)
def test_the_agents_read_the_same_however_they_were_typed(tmp_path, listed, encoding):
    text = f"[node]\n{FILES}agents = {listed}\n"
    assert agents(tmp_path, text, encoding) == ["https://a:1", "https://[fd00::1]:2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "set agents, private_key, certificate, ca_cert"),
        (f"[node]\n{FILES}agent = a:1", "did you mean agents"),
        *(
            (f"[node]\n{FILES}agents = {each}", "Use HOST:PORT")
            for each in ("a", "fd00::1:2", "http://a:1", "a:99999", "a:1/x")
        ),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(BadConfiguration, match=message):
        agents(tmp_path, text)


def test_the_manual_has_every_option():
    manual = (ROOT / "docs/nodes.md").read_text()
    names = [each.dest for options in config.SECTIONS.values() for each in options]
    assert [each for each in names if f"`{each}`" not in manual] == []
