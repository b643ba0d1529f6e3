"""A logistic and a Cox model of a million rows, beside R. Needs a release build, R's survival, pandas and pyarrow."""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd  # type: ignore[import-untyped]

FEDRA = Path(__file__).resolve().parents[1] / "target/release/fedra"
ROWS, SITES, RUNS = 1_000_000, 3, 3
NAMES = [f"x{term}" for term in range(30)]
TERMS = " + ".join(NAMES)
MODELS = {
    "glm": (f"y ~ {TERMS}", "family = 'binomial'", "glm(formula, binomial, rows)"),
    "cox": (f"Surv(time, y) ~ {TERMS} + strata(site)", "", "coxph(formula, rows)"),
}
R = """
library(survival)
rows <- as.data.frame(matrix(readBin("pooled.bin", "double", {rows} * 33), ncol = 33, byrow = TRUE))
names(rows) <- c(paste0("x", 0:29), "y", "time", "site")
formula <- {formula}
cat(system.time(fit <- {call})[["elapsed"]], format(tail(coef(fit), 30), digits = 12))
"""


def write_tables(folder: Path) -> None:
    draw = np.random.default_rng(1)
    table = pd.DataFrame(draw.normal(size=(ROWS, len(NAMES))), columns=NAMES)
    risk = table.to_numpy() @ draw.normal(0, 0.2, len(NAMES))
    table["y"] = (draw.logistic(size=ROWS) < risk - 1).astype(int)
    table["time"] = np.ceil(draw.exponential(1000 * np.exp(-risk)))
    sites = np.arange(ROWS) % SITES
    for site in range(SITES):
        table[sites == site].to_parquet(folder / f"{site}.parquet", index=False)
    table.assign(site=sites).to_numpy(float).tofile(folder / "pooled.bin")


def compare(folder: Path, kind: str) -> None:
    formula, keys, call = MODELS[kind]
    sites = "".join(f"s{site} = '{site}.parquet'\n" for site in range(SITES))
    (folder / "job.toml").write_text(
        f"secure_aggregation.enabled = true\n[[analysis]]\nname = 'fit'\nkind = '{kind}'\n"
        f"formula = '{formula}'\n{keys}\n[simulation.sites]\n{sites}"
    )
    script, times = R.format(rows=ROWS, formula=formula, call=call), []
    for run in range(RUNS):
        theirs, *estimates = map(float, subprocess.check_output(["Rscript", "-e", script], cwd=folder).split())
        began = time.perf_counter()
        subprocess.run(
            [FEDRA, "simulate", "job.toml", f"--out={kind}{run}"], cwd=folder, capture_output=True, check=True
        )
        times.append((time.perf_counter() - began, theirs))
    ours, theirs = np.median(times, axis=0)
    gap = np.abs(pd.read_csv(folder / f"{kind}0/results/fit.csv").estimate.tail(30) - estimates).max()
    print(f"{kind}: {ours:.2f} s, R {theirs:.2f} s, {theirs / ours:.1f} times as fast; estimates within {gap:.0e}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_tables(Path(scratch))
        for model in MODELS:
            compare(Path(scratch), model)
