"""The recipes of Octavia's cookbook, read from the source distribution of the installed version."""

import re
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from sandbox import programs

_PAGE = "doc/source/user/guides/basic-cookbook.rst"


def recipe(title):
    """The lines under "CLI commands" in the section with that title, less the comments."""
    pattern = rf"^{re.escape(title)}\n-+\n.*?^\*\*CLI commands\*\*:\s+::\n\n(.*?)\n\n"
    found = re.search(pattern, _page(), re.MULTILINE | re.DOTALL)
    assert found, f"Octavia's cookbook has no recipe named {title!r}"
    lines = (line.strip() for line in found[1].splitlines())
    return [line for line in lines if not line.startswith("#")]


def _page():
    release = version("octavia")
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
