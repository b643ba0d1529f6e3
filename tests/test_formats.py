"""The same table gives the same model, whichever program saved it."""

import io
import json

import pandas as pd
import pytest
from sklearn import metrics

WRITERS = {
    "xlsx": lambda table, path: table.to_excel(path, index=False, startrow=2),
    "parquet": lambda table, path: table.to_parquet(path),
    "gzip.parquet": lambda table, path: table.to_parquet(path, compression="gzip"),
    "lz4.parquet": lambda table, path: table.to_parquet(path, compression="lz4"),
    "zstd.parquet": lambda table, path: table.to_parquet(path, compression="zstd"),
    "csv.gz": lambda table, path: table.to_csv(path, index=False, sep=";", decimal=","),
    "txt": lambda table, path: table.to_csv(path, index=False, sep="\t", encoding="utf-16"),
}


@pytest.mark.parametrize("ending", WRITERS)
def test_another_format_gives_the_same_model(fedra, hospitals, ending):
    fedra("simulate", "job.toml", "--out", "clean")
    for path in list(hospitals.glob("*.csv")):
        WRITERS[ending](pd.read_csv(path), path.with_suffix(f".{ending}"))
    job = hospitals / "job.toml"
    job.write_text(job.read_text().replace(".csv", f".{ending}"))
    fedra("simulate", "job.toml", "--out", "saved")
    assert (hospitals / "saved/model.safetensors").read_bytes() == (hospitals / "clean/model.safetensors").read_bytes()


def test_metrics_agree_with_scikit_learn(fedra, hospitals):
    fedra("simulate", "job.toml", "--out", "run")
    ours = json.loads(fedra("evaluate", "run", "--data", "hungary.csv", "--json"))["metrics"]
    rows = pd.read_csv(io.StringIO(fedra("predict", "run", "--data", "hungary.csv", "--keep", "num")))
    ill = rows.num > 0
    assert ours["auc"] == pytest.approx(metrics.roc_auc_score(ill, rows.probability), abs=5e-4)
    assert ours["average_precision"] == pytest.approx(metrics.average_precision_score(ill, rows.probability), abs=2e-3)
    assert ours["brier"] == pytest.approx(metrics.brier_score_loss(ill, rows.probability), abs=1e-6)
    assert ours["loss"] == pytest.approx(metrics.log_loss(ill, rows.probability), abs=1e-5)
