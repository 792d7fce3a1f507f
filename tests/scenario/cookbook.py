"""The recipes of Octavia's cookbook, read from the source distribution of the version that runs."""

import re
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from sandbox import programs
from tests.scenario.api import octavia_version

_PAGE = "doc/source/user/guides/basic-cookbook.rst"


def recipe(cloud, title):
    """The lines under "CLI commands" in the section with that title, less the comments."""
    pattern = rf"^{re.escape(title)}\n-+\n.*?^\*\*CLI commands\*\*:\s+::\n\n(.*?)\n\n"
    found = re.search(pattern, _page(cloud), re.MULTILINE | re.DOTALL)
    assert found, f"Octavia's cookbook has no recipe named {title!r}"
    lines = (line.strip() for line in found[1].splitlines())
    return [line for line in lines if not line.startswith("#")]


def _page(cloud):
    release = ".".join(map(str, octavia_version(cloud)))
    cached = programs.CACHE / f"octavia-{release}-cookbook.rst"
    if not cached.exists():
        with TemporaryDirectory() as folder:
            download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder]
            download += ["--no-deps", "--no-binary=octavia", f"octavia=={release}"]
            subprocess.run(download, check=True)
            (archive,) = Path(folder).iterdir()
            with tarfile.open(archive) as source:
                cached.write_bytes(source.extractfile(f"octavia-{release}/{_PAGE}").read())
    return cached.read_text()
