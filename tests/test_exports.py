"""Exports in onnxruntime and XGBoost, and `fedra.load`, against `fedra predict`."""

import io
import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyarrow
import pytest
import xgboost

import fedra as package

FEATURES = ["Age", "debt", "Region", "opened", "smoker", "code"]
TASKS = {"binary": "bad", "multiclass": "grade", "regression": "loss"}
DERIVE = """derive.burden = "case when Age between 30 and 60 then round(debt / Age, 2) else coalesce(ln(debt), -1) end"
missing.Age = [25]
"""
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def new(tmp_path):
    """Writes `all.csv`, and returns the rows of `new.csv`, which have missing and unseen values."""
    draw, rows = np.random.default_rng(1), 3000
    table = pd.DataFrame(
        {
            "Age": draw.integers(18, 90, rows).astype(float),
            "debt": np.where(draw.random(rows) < 0.1, np.nan, draw.integers(0, 400, rows) / 4),
            "Region": draw.choice([f"North {place}" for place in range(37)] + [None, "a.b (c)"], rows),
            "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(draw.integers(0, 900, rows), "D"),
            "smoker": draw.choice(["yes", "no"], rows),
            "code": draw.choice(["1", "2.5", "30"], rows),
        }
    )
    risk = table.Age / 30 + table.debt.fillna(90) / 50 + table.Region.str.len().fillna(8) % 2 + draw.normal(size=rows)
    risk += (table.smoker == "yes") + (table.code == "2.5") + table.opened.dt.year % 2
    labels = {"bad": np.where(risk > 4.5, "yes", "no"), "grade": pd.cut(risk, 3, labels=list("abc")), "loss": risk}
    table.assign(**labels).to_csv(tmp_path / "all.csv", index=False)
    new = table[:400].copy()
    new.loc[:19, "Region"], new.loc[10:29, "Age"], new.loc[30:39, "Age"] = "Atlantis", np.nan, 500
    new.loc[40:49, "smoker"], new.loc[50:59, "opened"], new.loc[60:69, "code"] = None, pd.NaT, "7"
    new.to_csv(tmp_path / "new.csv", index=False)
    return new


def train(fedra, folder, kind, task, more=""):
    features = FEATURES + ["burden"] * bool(more)
    (folder / "job.toml").write_text(
        f"model.kind = '{kind}'\ntraining.rounds = 15\nsimulation.sites.all = 'all.csv'\n[data]\ntask = '{task}'\n"
        f"label = '{TASKS[task]}'\nfeatures = {features}\ncategorical = ['code']\n{more}"
    )
    fedra("simulate", "job.toml", "--out", "run")


def predict(fedra, *flags):
    return pd.read_csv(io.StringIO(fedra("predict", "run", "--data", "new.csv", *flags)))


def as_days(table):
    return table.assign(opened=(table.opened - pd.Timestamp("1970-01-01")).dt.days)


def assert_same(found, expected):
    for name in expected:
        column = np.ravel(found[name])
        if pd.api.types.is_numeric_dtype(expected[name]):
            np.testing.assert_allclose(column, expected[name], rtol=1e-5, atol=1e-5)
        else:
            assert list(column) == list(expected[name].fillna(""))


def check_onnx(fedra, folder, new):
    fedra("export", "run", "--format", "onnx", "--out", "model.onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    session, table = onnxruntime.InferenceSession(folder / "model.onnx"), as_days(new)
    inputs = {
        it.name: table[[it.name]].to_numpy(np.float32)
        if it.type == "tensor(float)"
        else table[it.name].fillna("").str.swapcase().to_numpy(object)[:, None]
        for it in session.get_inputs()
    }
    assert_same({it.name: session.run([it.name], inputs)[0] for it in session.get_outputs()}, predict(fedra))


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("kind", ["trees", "linear", "mlp"])
def test_onnxruntime_and_python_predict_as_the_command_does(fedra, tmp_path, new, kind, task):
    train(fedra, tmp_path, kind, task, DERIVE)
    check_onnx(fedra, tmp_path, new)
    model, expected = package.load(tmp_path / "run"), predict(fedra)
    for table in [new, new.astype({"Region": "category"}).convert_dtypes(), pyarrow.Table.from_pandas(new)]:
        assert_same(model.predict(table), expected)


@pytest.mark.parametrize(
    "family, formula",
    [
        ("binomial", "bad ~ spline(Age, 30, 50, 70, 80) + smoker * debt + factor(code) + opened"),
        ("poisson", "Age ~ Region + smoker + offset(log(burden))"),
    ],
)
def test_a_studys_model_goes_to_onnx(fedra, tmp_path, new, family, formula):
    (tmp_path / "job.toml").write_text(
        f"analysis = [{{ name = 'fit', kind = 'glm', family = '{family}', formula = '{formula}' }}]\n"
        "data.derive.burden = '1 + debt / 100'\nsimulation.sites.all = 'all.csv'"
    )
    fedra("simulate", "job.toml", "--out", "run")
    new = new[(new.Region != "Atlantis") & (new.code != "7")]
    new.to_csv(tmp_path / "new.csv", index=False)
    check_onnx(fedra, tmp_path, new)
    assert_same(package.load(tmp_path / "run").predict(new), predict(fedra))


@pytest.mark.parametrize("task", TASKS)
def test_xgboost_predicts_and_explains_as_the_command_does(fedra, tmp_path, new, task):
    train(fedra, tmp_path, "trees", task)
    fedra("export", "run", "--format", "xgboost", "--out", "model.json")
    booster = xgboost.Booster(model_file=tmp_path / "model.json")
    table, names = as_days(new)[booster.feature_names], booster.feature_names
    for name, levels in json.loads(booster.attr("levels")).items():
        table[name] = pd.Categorical(table[name].where(table[name].isin(levels)), levels)
    matrix, ours = xgboost.DMatrix(table, enable_categorical=True), predict(fedra, "--explain", "6")
    theirs, contributions = booster.predict(matrix), booster.predict(matrix, pred_contribs=True)
    if task == "multiclass":
        theirs, contributions = theirs.max(axis=1), contributions[np.arange(len(new)), theirs.argmax(axis=1)]
    np.testing.assert_allclose(theirs, ours.get("probability", ours.prediction), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(ours.baseline, contributions[:, -1], atol=1e-5)
    for rank in range(1, 7):
        places = [names.index(name) for name in ours[f"feature_{rank}"]]
        np.testing.assert_allclose(ours[f"contribution_{rank}"], contributions[np.arange(len(new)), places], atol=1e-5)
