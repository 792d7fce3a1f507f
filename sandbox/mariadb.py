"""A MariaDB server on a unix socket, tuned for data that nobody will miss."""

from sandbox import programs
from sandbox.processes import Workspace
from sandbox.services import Service, accepts

_OPTIONS = (
    "--user=root",
    # Only the owner of the workspace can reach the socket.
    "--skip-networking",
    "--skip-grant-tables",
    "--character-set-server=utf8mb3",
    "--collation-server=utf8mb3_general_ci",
    "--innodb-log-file-size=16M",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-doublewrite=0",
    # "loose" options are skipped by the versions that lack them.
    "--loose-innodb-file-per-table=0",
    "--loose-innodb-flush-method=nosync",
    "--loose-debug-no-sync",
    # MariaDB 11 changed these defaults, and OpenStack expects the old ones.
    "--loose-innodb-snapshot-isolation=0",
    "--loose-character-set-collations=utf8mb3=utf8mb3_general_ci",
)


class MariaDb(Service):
    def __init__(self, workspace: Workspace) -> None:
        self.data = workspace.path / "mariadb"
        self._socket = workspace.path / "mariadb.sock"
        places = (f"--datadir={self.data}", f"--socket={self._socket}")
        command = ["mariadbd", "--no-defaults", *places, *_OPTIONS]
        super().__init__(workspace, "mariadb", command, lambda: accepts(self._socket))

    def url(self, database: str) -> str:
        return f"mysql+pymysql://root@localhost/{database}?unix_socket={self._socket}"

    def sql(self, statements: str) -> str:
        """Run SQL, and return any rows as lines of tab-separated values."""
        options = ("--no-defaults", f"--socket={self._socket}", "--batch", "--skip-column-names")
        return programs.run("mariadb", *options, stdin=statements)
