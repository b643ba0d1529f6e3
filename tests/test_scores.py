"""Intervals and calibration against R's pROC and glm."""

import json
import subprocess

import numpy as np
import pytest

R = """
rows <- read.csv("scored.csv")
logit <- qlogis(rows$probability)
cat(pROC::ci.auc(pROC::roc(rows$y, logit, levels = 0:1, direction = "<"), method = "delong"),
    coef(glm(rows$y ~ logit, binomial))[2], coef(glm(rows$y ~ 1, binomial, offset = logit)),
    prop.test(sum((logit >= 0) == rows$y), nrow(rows), correct = FALSE)$conf.int)
"""


@pytest.mark.parametrize("rows, base, is_discrete", [(120, 0, False), (3000, -3.3, False), (600, -1, True)])
def test_intervals_and_calibration_are_those_of_r(fedra, tmp_path, rows, base, is_discrete):
    draw, tested = np.random.default_rng(rows), []
    for site in "abc":
        x = draw.normal(size=rows).round(0 if is_discrete else 4)
        # The test rows differ from the training rows, so that the calibration is not ideal.
        is_test = np.arange(rows) % 3 == 0
        y = draw.random(rows) < 1 / (1 + np.exp(-np.where(is_test, base + 0.4 + x, base + 1.5 * x)))
        lines = [f"{a},{int(b)},{'test' if c else 'train'}\n" for a, b, c in zip(x, y, is_test, strict=True)]
        (tmp_path / f"{site}.csv").write_text("x,y,part\n" + "".join(lines))
        tested += lines[::3]
    (tmp_path / "test.csv").write_text("x,y,part\n" + "".join(tested))
    (tmp_path / "job.toml").write_text(
        "data = { label = 'y', split = 'part' }\nsecure_aggregation.enabled = true\n"
        "simulation.sites = { a = 'a.csv', b = 'b.csv', c = 'c.csv' }"
    )
    summary = json.loads(fedra("simulate", "job.toml", "--out", "run", "--json"))
    evaluated = json.loads(fedra("evaluate", "run", "--data", "test.csv", "--json"))
    (tmp_path / "scored.csv").write_text(fedra("predict", "run", "--data", "test.csv", "--keep", "y"))
    expected = np.array(subprocess.check_output(["Rscript", "-e", R], cwd=tmp_path).split(), float)
    for found in [summary, evaluated]:
        (low, high), line = found["intervals"]["auc"], found["calibration"]
        ours = [low, found["metrics"]["auc"], high, line["slope"], line["intercept"], *found["intervals"]["accuracy"]]
        np.testing.assert_allclose(ours, expected, atol=0.003)
