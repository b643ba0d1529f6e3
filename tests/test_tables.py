"""Files as other programs write them, and a real PostgreSQL server."""

import bz2
import datetime
import decimal
import glob
import io
import json
import lzma
import os
import random
import shutil
import socket
import subprocess
import tempfile
import uuid

import pandas as pd
import polars as pl
import psycopg
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import xlsxwriter

JOB = 'training.rounds = 2\n[data]\nlabel = "y"\nmin_count = 1\n{data}\n[simulation.sites]\n{sites}\n'
PASSWORD = "hunter2-secret"


@pytest.fixture
def trained(fedra, tmp_path):
    """Trains on a site for each file, and returns the model's bytes."""

    def train(*files, data="", out=None):
        sites = "\n".join(f"s{index} = '{file}'" for index, file in enumerate(files))
        (tmp_path / "job.toml").write_text(JOB.format(data=data, sites=sites))
        out = out or uuid.uuid4().hex
        fedra("simulate", "job.toml", "--out", out)
        return (tmp_path / out / "model.safetensors").read_bytes()

    return train


@pytest.fixture
def refusal(trained):
    def refused(*files, **keys):
        with pytest.raises(AssertionError) as failure:
            trained(*files, **keys)
        return str(failure.value)

    return refused


@pytest.fixture
def clean(tmp_path):
    table = pd.DataFrame({"x": range(40), "ward": ["a/1"] * 20 + ["b"] * 20, "y": [0, 1, 1, 0] * 10})
    table.to_csv(tmp_path / "clean.csv", index=False)
    return table


def test_folders_archives_and_feather_give_the_same_model(trained, clean, tmp_path):
    table, text = pa.Table.from_pandas(clean), (tmp_path / "clean.csv").read_bytes()
    pq.write_to_dataset(table, tmp_path / "spark", partition_cols=["ward"])
    (tmp_path / "spark/_SUCCESS").touch()
    (tmp_path / "spark/ward=b/.part.crc").write_bytes(b"crc")
    pq.write_table(table, tmp_path / "brotli", compression="brotli")
    pyarrow.feather.write_feather(clean.astype({"ward": "category"}), tmp_path / "feather")
    clean.to_csv(tmp_path / "clean.csv.zip", index=False)
    for name, packed in {
        "bz2": bz2.compress(text),
        "xz": lzma.compress(text),
        "zst": pa.compress(text, "zstd", asbytes=True),
    }.items():
        (tmp_path / name).write_bytes(packed)
    for name in ["spark", "brotli", "feather", "clean.csv.zip", "bz2", "xz", "zst"]:
        assert trained(name) == trained("clean.csv"), name


@pytest.mark.parametrize("version", [114, 118])
def test_a_stata_file_is_named(refusal, clean, tmp_path, version):
    clean.to_stata(tmp_path / "old.dta", version=version)
    assert "is a Stata file" in refusal("old.dta")


def test_every_logical_type_is_honoured(fedra, trained, clean, tmp_path):
    moment, identifier = datetime.datetime(2023, 11, 28, 9, 38, tzinfo=datetime.UTC), uuid.UUID(int=77)
    units = ["s", "ms", "us", "ns"]
    cases = [
        *((datetime.timedelta(minutes=2), pa.duration(unit), "120") for unit in units),
        *((moment, pa.timestamp(unit, "Asia/Tokyo"), "2023-11-28T09:38:00") for unit in units),
        *((moment.time(), kind, "09:38:00") for kind in [pa.time32("s"), pa.time64("ns")]),
        *((moment.date(), kind, "2023-11-28") for kind in [pa.date32(), pa.date64()]),
        *((decimal.Decimal("-12.50"), kind, "-12.5") for kind in [pa.decimal128(9, 2), pa.decimal256(50, 2)]),
        *((2.3, kind, "2.3") for kind in [pa.float16(), pa.float32()]),
        (2**64 - 1, pa.uint64(), str(2**64 - 1)),
        (4_000_000_000, pa.uint32(), "4000000000"),
        (identifier.bytes, pa.uuid(), str(identifier)),
        ("é", pa.large_string(), "é"),
        (True, pa.bool_(), "true"),
    ]
    columns = {f"c{index}": pa.array([value, None], kind) for index, (value, kind, _) in enumerate(cases)}
    pq.write_table(pa.table({"x": [1, 2], "ward": ["b", "b"], **columns}), tmp_path / "types")
    trained("clean.csv", out="run")
    full, empty = json.loads(fedra("predict", "run", "--data", "types", "--json", *(f"--keep={it}" for it in columns)))
    assert [(full[name], empty[name]) for name in columns] == [(text, "") for *_, text in cases]


def test_an_unsaved_formula_and_a_totals_row_are_errors(trained, refusal, clean, tmp_path):
    for name, result in [("unsaved.xlsx", 0), ("saved.xlsx", 39)]:
        with xlsxwriter.Workbook(tmp_path / name) as workbook:
            sheet = workbook.add_worksheet()
            for row, cells in enumerate([list(clean), *clean.values.tolist()]):
                sheet.write_row(row, 0, cells)
            sheet.write_formula(40, 0, "=39+0", None, result)
    assert "unsaved.xlsx:41: column `x`: is a formula whose result was never saved" in refusal("unsaved.xlsx")
    assert trained("saved.xlsx") == trained("clean.csv")
    pl.from_pandas(clean).write_excel(tmp_path / "totals.xlsx", column_totals=True)
    assert "totals.xlsx:42: looks like a summary" in refusal("totals.xlsx")


@pytest.fixture(scope="module")
def server():
    """A PostgreSQL server on loopback, with TLS and a password. Yields its connection string and its certificate."""
    programs = os.pathsep.join([*glob.glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"]])
    # It refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments, **more):
            subprocess.run(
                [shutil.which(program, path=programs), *arguments], cwd=folder, user=user, check=True, **more
            )

        shutil.chown(folder, user or os.geteuid())
        run("sh", "-c", f"echo {PASSWORD} > password")
        run("initdb", "data", "--username=reader", "--pwfile=password", "--auth=scram-sha-256", "--no-sync")
        names = ["-subj", "/CN=ehr", "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
        for stem in ["data/server", "other"]:
            run(
                "openssl",
                "req",
                "-x509",
                "-nodes",
                "-newkey",
                "rsa:2048",
                *names,
                "-keyout",
                f"{stem}.key",
                "-out",
                f"{stem}.crt",
            )
        options = f"-h 127.0.0.1 -p {port} -k {folder} -c ssl=on -c datestyle=german -c timezone=Asia/Tokyo"
        run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", options)
        try:
            yield f"host=127.0.0.1 port={port} dbname=postgres user=reader password={PASSWORD}", folder
        finally:
            run("pg_ctl", "stop", "-D", "data", "-m", "immediate")


def load(connection, name, columns, rows):
    with psycopg.connect(connection) as database:
        database.execute(f"create table {name} ({columns})")
        with database.cursor().copy(f"copy {name} from stdin") as copy:
            for row in rows:
                copy.write_row(row)


def test_three_unlike_sites_give_the_model_of_three_clean_files(trained, server, tmp_path):
    draw, sites = random.Random(1), []
    for name in "abc":
        rows = [
            (draw.randint(30, 80), draw.randint(12, 40) * 8.0, draw.choice(["female", "male"]), draw.random() < 0.5)
            + (datetime.date(2020, 1, 1) + datetime.timedelta(draw.randrange(900)), draw.randrange(2))
            for _ in range(60)
        ]
        sites.append(pd.DataFrame(rows, columns=["age", "chol", "sex", "smoker", "seen", "y"]))
        sites[-1].to_csv(tmp_path / f"{name}.csv", index=False)
    _, b, c = sites
    german = b.assign(age=b.age * 12, sex=b.sex.map({"female": "w", "male": "männlich"}), chol=b.chol / 32)
    german.set_axis(["Monate", "chol_mmol", "Geschlecht", "Raucher", "Datum", "y"], axis=1).to_csv(
        tmp_path / "export.csv", sep=";", decimal=",", encoding="cp1252", index=False
    )
    (tmp_path / "b.toml").write_text("""file = "export.csv"
        encoding = "windows-1252"
        [columns]
        age = "Monate / 12"
        chol = "chol_mmol * 32"
        sex = "case Geschlecht when 'w' then 'female' when 'männlich' then 'male' end"
        smoker = "Raucher"
        seen = "Datum"
        """)
    coded = c.assign(sex=c.sex.map({"female": 2, "male": 1})).reset_index()
    columns = "n int, years int, chol numeric(6, 2), gender int, smoker boolean, seen date, outcome int"
    load(server[0], "visits", columns, coded.values.tolist())
    (tmp_path / "c.toml").write_text(f"""postgres = "{server[0]}"
        certificate = "{server[1]}/data/server.crt"
        query = "select years, chol, gender, smoker, seen, outcome as y from visits order by n;"
        columns = {{ age = "years", sex = "case gender when 1 then 'male' when 2 then 'female' end" }}
        """)
    data = 'include = ["age >= 35"]\nderive = { ratio = "chol / age" }'
    assert trained("a.csv", "b.toml", "c.toml", data=data) == trained("a.csv", "b.csv", "c.csv", data=data)


def test_a_query_cannot_write_and_no_error_has_the_password(refusal, server, tmp_path):
    connection, folder = server
    with psycopg.connect(connection) as database:
        database.execute("create sequence counter")
    for keys, words in [
        ({"query": "select nextval('counter') as x, 1 as y"}, "read-only transaction"),
        ({"query": "select 1 as y; drop sequence counter"}, "multiple commands"),
        ({"postgres": connection + "x"}, "password authentication failed"),
        ({"certificate": f"{folder}/other.crt"}, "certificate"),
    ]:
        keys = {"postgres": connection, "query": "select 1 as x, 1 as y"} | keys
        (tmp_path / "site.toml").write_text("".join(f"{key} = {json.dumps(it)}\n" for key, it in keys.items()))
        said = refusal("site.toml")
        assert words in said and PASSWORD not in said


def random_expression(draw, depth, wants="number"):
    """Fedra's text and PostgreSQL's, in which a fault must be written as a null."""

    def part(kind="number"):
        return random_expression(draw, depth - 1, kind)

    leaves = {
        "number": ["a", "b", "c", "2", "0.5", "0", "extract(month from d)", "extract(dow from d)", "(d - e)"],
        "text": ["t", "u", "'ab'", "'c'"],
        "truth": ["d < e", "d >= date '2020-03-01'", "t is null", "b is not null"],
    }
    if depth == 0 or draw.random() < 0.1:
        leaf = draw.choice(leaves[wants])
        return leaf, f"({leaf})::float8" if wants == "number" else leaf
    choices = [f"{name}({{0}}, {{1}})" for name in ["coalesce", "least", "greatest"]]
    forms = {
        "number": [
            *((it, None, "nn") for it in ["({0} + {1})", "({0} - {1} * 2)", "({0} * {1})", *choices]),
            *((f"{name}({{0}})", None, "n") for name in ["abs", "floor", "-"]),
            ("({0} / {1})", "({0} / nullif({1}, 0))", "nn"),
            ("round({0})", "round({0}::numeric)::float8", "n"),
            ("sqrt({0})", "sqrt(nullif(greatest({0}, -1e-300), -1e-300))", "n"),
            ("floor(ln({0}) * 64)", "floor(ln(nullif(greatest({0}, 0), 0)) * 64)", "n"),
            ("power({0}, 2)", None, "n"),
            ("case when {0} then {1} else {2} end", None, "bnn"),
            ("case {0} when {1} then {2} end", None, "ttn"),
            ("({0})", "({0})::int::float8", "b"),
        ],
        "text": [*((it, None, "tt") for it in choices), ("case when {0} then {1} end", None, "bt")],
        "truth": [
            *((f"{{0}} {it} {{1}}", None, kinds) for it in ["=", "<>", "<", ">="] for kinds in ["nn", "tt"]),
            *((it, None, "bb") for it in ["{0} and {1}", "{0} or {1}", "not ({0} or {1})", "not {0} and {1}"]),
            *((f"{{0}} {it}", None, "nnn") for it in ["between {1} and {2}", "not between {1} and {2}"]),
            *((f"{{0}} {it} ({{1}}, {{2}})", None, kinds) for it in ["in", "not in"] for kinds in ["nnn", "ttt"]),
        ],
    }
    ours, theirs, kinds = draw.choice(forms[wants])
    parts = [part({"n": "number", "t": "text", "b": "truth"}[kind]) for kind in kinds]
    return ours.format(*(it for it, _ in parts)), (theirs or ours).format(*(it for _, it in parts))


def test_random_expressions_agree_with_postgresql(fedra, trained, server, tmp_path):
    draw, days = random.Random(16), [datetime.date(2020, month, 3 * month) for month in range(1, 7)]
    values = [[-2, 0, 1, 2.5, 7]] * 3 + [["ab", "b", "c"]] * 2 + [days] * 2
    rows = [[row, *(draw.choice([None, *it]) for it in values), row % 2] for row in range(60)]
    pd.DataFrame(rows, columns=[*"nabctudey"]).to_csv(tmp_path / "rows.csv", index=False)
    load(server[0], "cells", "n int, a float8, b float8, c float8, t text, u text, d date, e date, y int", rows)
    expressions = {f"x{index}": random_expression(draw, 4) for index in range(400)}
    derived = ", ".join(f'{name} = "{ours}"' for name, (ours, _) in expressions.items())
    trained("rows.csv", data=f"features = ['n']\nderive = {{ {derived} }}", out="run")
    printed = fedra("predict", "run", "--data", "rows.csv", *(f"--keep={name}" for name in expressions))
    found = pd.read_csv(io.StringIO(printed))
    with psycopg.connect(server[0]) as database:
        for name, (ours, theirs) in expressions.items():
            expected = [it for (it,) in database.execute(f"select {theirs} from cells order by n")]
            expected = [float("nan") if it is None or abs(it) > 1e15 else it for it in expected]
            assert list(found[name]) == pytest.approx(expected, rel=1e-9, nan_ok=True), ours
