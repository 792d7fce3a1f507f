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
