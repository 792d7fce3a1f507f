import pytest

from ovn_lb_provider.k8s.cli import main


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "\udcff"], "cannot be the name"),
        (["free", "node-1", ""], "cannot be the name"),
        (["populate", "--namespace="], "cannot be the name"),
        (["populate", "--count=0"], "not a whole number from 1 to 1000"),
        (["drop-group", "web"], "is not one id"),
    ],
)
def test_a_bad_argument_is_refused_before_the_cluster_is_asked(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["pools", *arguments, "--kubeconfig=/nowhere"])
    assert message in capsys.readouterr().err


def test_a_kubeconfig_that_lacks_a_section_is_named(tmp_path, monkeypatch, capsys):
    (empty := tmp_path / "empty").write_text('{"apiVersion": "v1", "kind": "Config"}')
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/absent:{empty}")
    assert main(["pools", "list"]) == 2
    assert f"cannot use {empty}: 'clusters' is missing" in capsys.readouterr().err
