"""What `python -m build` puts into the sdist, and into the wheel that it makes from the sdist."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

pytest.importorskip("build.env", reason="only the newest environment has the package build")

REPOSITORY = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy without what git ignores, because a build reuses the file list of an earlier one."""
    ignored = [line.strip("/") for line in (REPOSITORY / ".gitignore").read_text().split()]
    copy = tmp_path_factory.mktemp("source") / "tree"
    return shutil.copytree(
        REPOSITORY, copy, ignore=shutil.ignore_patterns(".git", "PKG-INFO", *ignored)
    )


@pytest.fixture(scope="module")
def files(source):
    """Whether each is executable, by path."""
    paths = filter(Path.is_file, source.rglob("*"))
    return {str(path.relative_to(source)): os.access(path, os.X_OK) for path in paths}


@pytest.fixture(scope="module")
def built(source, files, tmp_path_factory):
    (cache := source / "tests/__pycache__").mkdir()
    (cache / "left_by_a_test_run.pyc").touch()
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", f"--outdir={folder}", source], check=True)
    return folder


def test_the_sdist_is_the_whole_repository(files, built):
    (sdist,) = built.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        packed = {
            each.name.partition("/")[2]: bool(each.mode & 0o100)
            for each in archive
            if each.isfile() and "PKG-INFO" not in each.name and ".egg-info/" not in each.name
        }
    assert packed == files
    assert {"etc", "docs", "tests", "releasenotes"} <= {name.split("/")[0] for name in packed}


def test_the_wheel_is_the_package_alone(files, built):
    (wheel,) = built.glob("*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {name for name in files if name.startswith("ovn_lb_provider/")}
    assert "ovn_lb_provider/py.typed" in packed
