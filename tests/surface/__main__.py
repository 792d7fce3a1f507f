"""Records the public surface of a release."""

import argparse
import tempfile
from pathlib import Path

from tests import surface

parser = argparse.ArgumentParser(prog="python -m tests.surface", description=__doc__)
parser.add_argument("commit", help="the release's tag or abbreviated hash")
commit = parser.parse_args().commit
if not surface.in_history(commit):
    parser.error(f"this clone has no commit {commit}")
with tempfile.TemporaryDirectory() as folder:
    lines = surface.extract(surface.unpack(commit, Path(folder)))
path = surface.RELEASED / f"{commit}.txt"
path.write_text("".join(f"{line}\n" for line in sorted(lines)))
print(f"Wrote {len(lines)} lines to {path}")
