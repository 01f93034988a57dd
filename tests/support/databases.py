"""SQL engines for the export tests. Servers run on loopback, in a temporary directory."""

import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from glob import glob

import pandas as pd
import pytest

from gputree.export.sql.dialects import DIALECTS

# Column kind: its SQL type in each of `ENGINES`. Text is case-insensitive where one clause does it.
COLUMN_TYPES = {
    "double": ("REAL", "DOUBLE", "FLOAT8", "DOUBLE"),
    "float": ("REAL", "FLOAT", "FLOAT4", "FLOAT"),
    "integer": ("INTEGER", "BIGINT", "BIGINT", "BIGINT"),
    "decimal": ("NUMERIC", *["DECIMAL(9, 2)"] * 3),
    "boolean": ("BOOLEAN",) * 4,
    "text": ("TEXT COLLATE NOCASE", "VARCHAR COLLATE NOCASE", "TEXT", "VARCHAR(99)"),
    "date": ("TEXT", "DATE", "DATE", "DATE"),
    "datetime": ("TEXT", "TIMESTAMP", "TIMESTAMP", "DATETIME(6)"),
    "zoned": ("TEXT", "TIMESTAMPTZ", "TIMESTAMPTZ", "DATETIME(6)"),
    "duration": (None, "INTERVAL", "INTERVAL", None),
}
ENGINES = ("sqlite", "duckdb", "postgres", "mysql")
UNSUPPORTED_VALUES = {"sqlite": ("duration",), "mysql": ("duration", "inf")}


class Database:
    def __init__(self, dialect, connection):
        self.dialect, self.cursor = dialect, connection.cursor()
        self.unsupported = UNSUPPORTED_VALUES.get(dialect, ())

    def load(self, frame, kinds):
        engine_index, quote = ENGINES.index(self.dialect), DIALECTS[self.dialect].quote_identifier
        columns = [f"{quote(name)} {COLUMN_TYPES[kinds[name]][engine_index]}" for name in frame]
        self.cursor.execute("DROP TABLE IF EXISTS cases")
        self.cursor.execute(f"CREATE TABLE cases (id INTEGER, {', '.join(columns)})")
        column_values = [
            [
                self._convert_value(value, kinds[name], row)
                for row, value in enumerate(frame[name].tolist())
            ]
            for name in frame
        ]
        placeholders = ", ".join(["?" if engine_index < 2 else "%s"] * (len(column_values) + 1))
        rows = list(zip(range(len(frame)), *column_values, strict=True))
        self.cursor.executemany(f"INSERT INTO cases VALUES ({placeholders})", rows)

    def _convert_value(self, value, kind, row):
        if pd.isna(value):
            has_nan = kind in ("double", "float") and self.dialect != "mysql"
            return ("NaN" if self.dialect == "duckdb" else value) if has_nan and row % 2 else None
        if kind == "zoned" and self.dialect == "mysql":
            value = value.tz_convert(None)
        if kind in ("date", "datetime", "zoned"):
            return value.isoformat() if row % 2 else str(value)
        if kind == "duration":
            return value.to_pytimedelta()
        return float(value) if kind == "decimal" and self.dialect == "sqlite" else value

    def evaluate(self, expression):
        self.cursor.execute(f"SELECT {expression} FROM cases ORDER BY id")
        return [value for (value,) in self.cursor.fetchall()]


@contextmanager
def open_database(dialect):
    openers = {
        "sqlite": _open_sqlite,
        "duckdb": _open_duckdb,
        "postgres": _open_postgres,
        "mysql": _open_mariadb,
    }
    with openers[dialect]() as connection:
        yield Database(dialect, connection)


def _open_sqlite():
    return closing(sqlite3.connect(":memory:"))


def _open_duckdb():
    return pytest.importorskip("duckdb").connect()


def _find_executable(program):
    directories = [os.environ["PATH"], "/usr/sbin", *sorted(glob("/usr/lib/postgresql/*/bin"))]
    return shutil.which(program, path=os.pathsep.join(directories)) or pytest.skip(f"no {program}")


@contextmanager
def _run_server(make_init_command, make_server_command, connect, not_ready_error):
    """Start a server and yield a connection to it. Servers reject root, so use "nobody"."""
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        if user:
            shutil.chown(directory, user)
        options = {"user": user, "cwd": directory, "stdout": subprocess.DEVNULL}
        subprocess.run(make_init_command(f"{directory}/data"), check=True, **options)
        with subprocess.Popen(make_server_command(f"{directory}/data", port), **options) as process:
            try:
                with closing(
                    _wait_for_connection(lambda: connect(port), not_ready_error, process)
                ) as connection:
                    yield connection
            finally:
                process.terminate()


def _wait_for_connection(connect, not_ready_error, process):
    for _ in range(600):
        try:
            return connect()
        except not_ready_error:
            assert process.poll() is None, f"The server exited with code {process.returncode}."
            time.sleep(0.1)
    return connect()


def _open_postgres():
    psycopg = pytest.importorskip("psycopg")
    initdb = _find_executable("initdb")
    postgres = _find_executable("postgres")
    settings = ["-k", "", "-F", "-c", "jit=off", "-c", "timezone=America/New_York"]
    return _run_server(
        lambda data_directory: [
            initdb,
            data_directory,
            "-U",
            "test",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        ],
        lambda data_directory, port: [
            postgres,
            "-D",
            data_directory,
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            *settings,
        ],
        lambda port: psycopg.connect(
            host="127.0.0.1", port=port, user="test", dbname="postgres", autocommit=True
        ),
        psycopg.OperationalError,
    )


def _open_mariadb():
    pymysql = pytest.importorskip("pymysql")
    install, mariadbd = _find_executable("mariadb-install-db"), _find_executable("mariadbd")
    memory_limits = ["--innodb-log-file-size=8M", "--innodb-buffer-pool-size=16M"]
    settings = ["--bind-address=127.0.0.1", "--skip-grant-tables", "--character-set-server=utf8mb4"]

    def make_server_command(data_directory, port):
        locations = [
            f"--datadir={data_directory}",
            f"--socket={data_directory}/socket",
            f"--port={port}",
        ]
        return [mariadbd, "--no-defaults", *locations, *memory_limits, *settings]

    def connect(port):
        connection = pymysql.connect(host="127.0.0.1", port=port, user="test", autocommit=True)
        connection.query("CREATE DATABASE trees")
        connection.select_db("trees")
        return connection

    return _run_server(
        lambda data_directory: [
            install,
            "--no-defaults",
            f"--datadir={data_directory}",
            "--skip-test-db",
            *memory_limits,
        ],
        make_server_command,
        connect,
        pymysql.OperationalError,
    )
