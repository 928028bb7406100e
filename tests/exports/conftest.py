"""Real databases. Each runner loads a frame as the table `data`, and returns a query's result."""

import io
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import duckdb
import pandas as pd
import pytest

POSTGRES_TYPES = {"f": "float8", "i": "bigint", "b": "boolean", "M": "timestamp", "O": "text"}


def run_duckdb(query, frame):
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("data", frame)
        return connection.sql(query).to_arrow_table().to_pandas()


def run_sqlite(query, frame):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.setlimit(sqlite3.SQLITE_LIMIT_EXPR_DEPTH, 1000)  # the defaults of most builds
        connection.setlimit(sqlite3.SQLITE_LIMIT_FUNCTION_ARG, 127)
        frame.to_sql("data", connection, index=False)
        return pd.read_sql(query, connection)


def run_postgres(command, query, frame):
    quoted = ['"' + name.replace('"', '""') + '"' for name in frame]
    columns = map(
        "{} {}".format, quoted, (POSTGRES_TYPES[t.kind] for t in frame.dtypes), strict=True
    )
    script = (
        f"SET timezone = 'Asia/Tokyo'; CREATE TEMPORARY TABLE data ({', '.join(columns)});\n"
        "COPY data FROM STDIN (FORMAT csv, NULL '<null>');\n"
        f"{frame.to_csv(index=False, header=False, na_rep='<null>')}\\.\n{query};"
    )
    process = subprocess.run(command, input=script, capture_output=True, encoding="utf-8")
    assert process.returncode == 0, process.stderr[:2000]
    text = io.StringIO(process.stdout)
    return pd.read_csv(text, true_values=["t"], false_values=["f"])


@pytest.fixture(scope="session")
def postgres_command():
    """A private server, which listens only on a socket in its own temporary directory."""
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    if programs[-1] is None:
        pytest.skip("PostgreSQL is not installed")
    binaries, user = Path(programs[-1]).resolve().parent, "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory:
        if user:  # the server refuses to run as root
            shutil.chown(directory, user)
        run = partial(subprocess.run, check=True, user=user, cwd=directory, capture_output=True)
        options = "-D db -U test -A trust -E UTF8 --locale C.UTF-8 --no-sync"
        run([binaries / "initdb", *options.split()])
        control = [binaries / "pg_ctl", "-D", "db", "-l", "log", "-w"]
        run([*control, "-o", f"-k {directory} -c listen_addresses= -p 5432 -F", "start"])
        try:
            options = "-p 5432 -U test -d postgres -X -q --csv -v ON_ERROR_STOP=1"
            yield [binaries / "psql", "-h", directory, *options.split()]
        finally:
            run([*control, "-m", "immediate", "stop"])


@pytest.fixture(params=["duckdb", "sqlite", "postgres"])
def database(request):
    """The dialect's name, and its runner."""
    if request.param == "postgres":
        return "postgres", partial(run_postgres, request.getfixturevalue("postgres_command"))
    return request.param, {"duckdb": run_duckdb, "sqlite": run_sqlite}[request.param]
