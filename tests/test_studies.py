"""Every analysis and option of a study, against R on the pooled rows."""

import io
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

SCRIPT = Path(__file__).with_name("studies.R")
TEXT = dict.fromkeys(["term", "site", "fold", "column", "level", "group"], str)
# NIST's certified values for Longley's data, in the units of its file: the intercept, and then each column.
LONGLEY = [-3482258.63459582, 15.0618722713733, -0.358191792925910e-01, -2.02022980381683, -1.03322686717359]
LONGLEY += [-0.511041056535807e-01, 1829.15146461355]
LONGLEY_ERRORS = [890420.383607373, 84.9149257747669, 0.334910077722432e-01, 0.488399681651699, 0.214274163161675]
LONGLEY_ERRORS += [0.226073200069370, 455.478499142212]


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(it)}" for key, it in value.items()) + "}"
    return "[" + ", ".join(map(toml, value)) + "]" if isinstance(value, list) else json.dumps(value)


def glm(formula, family="gaussian", **keys):
    return {"kind": "glm", "formula": formula, "family": family, **keys}


def cox(formula, **keys):
    return {"kind": "cox", "formula": formula + " + strata(site)", **keys}


def curve(formula, **keys):
    return {"kind": "kaplan-meier", "formula": formula, **keys}


def describe(*columns, **keys):
    return {"kind": "describe", "columns": list(columns), **keys}


def from_r(table):
    text = subprocess.check_output(["Rscript", "-e", f"write.csv({table}, na = '', row.names = FALSE)"], text=True)
    return pd.read_csv(io.StringIO(text))


def cut(rows, sites, seed=0):
    """Deals rows to sites of very different sizes, none of them empty."""
    draw = np.random.default_rng(seed)
    places = draw.choice(sites, len(rows), p=draw.dirichlet(np.full(sites, 2)))
    places[:sites] = np.arange(sites)
    return rows.assign(site=[f"s{place:02}" for place in places])


def patients(count, seed):
    draw = np.random.default_rng(seed)
    age, dose = draw.normal(60, 12, count).round(), draw.lognormal(0, 0.7, count)
    arm, sex = draw.choice(["drug", "high", "placebo"], count), draw.choice(["female", "male"], count)
    risk = 0.03 * (age - 60) - 0.5 * (arm == "drug") + 0.3 * (sex == "male") + 0.2 * np.log(dose)
    years, time = draw.uniform(0.5, 4, count), np.ceil(draw.exponential(60 * np.exp(-risk)))
    rows = {"age": age, "dose": dose, "arm": arm, "sex": sex, "years": years, "time": time}
    rows |= {"score": 5 * risk + draw.normal(size=count) * dose, "visits": draw.poisson(years * np.exp(risk))}
    rows |= {"ill": (draw.logistic(size=count) < risk) * 1, "died": draw.binomial(1, 0.7, count)}
    rows |= {"entry": np.floor(time * draw.random(count) * draw.integers(2, size=count))}
    rows |= {"weight": draw.uniform(0.2, 3, count), "patient": draw.integers(count // 4, size=count)}
    rows |= {"stamp": 1.7e9 + draw.uniform(0, 3e5, count), "year": draw.integers(2015, 2024, count)}
    rows = pd.DataFrame(rows | {"grade": draw.integers(1, 4, count)})
    return rows.assign(dose=rows.dose.mask(draw.random(count) < 0.05), sex=rows.sex.mask(draw.random(count) < 0.03))


@pytest.fixture
def study(fedra, tmp_path):
    """Simulates the analyses with a file for each site, and returns their summaries."""

    def run(rows, analyses, folds=None, **data):
        sites = sorted(set(rows.site))
        for site in sites:
            rows[rows.site == site].drop(columns="site").to_csv(tmp_path / f"{site}.csv", index=False)
        job = {"data": {"min_count": 1, **data}, "secure_aggregation": {"enabled": len(sites) > 2}}
        job |= {"analysis": [{"name": f"a{place}", **it} for place, it in enumerate(analyses)]}
        job |= {"simulation": {"sites": {site: f"{site}.csv" for site in sites}}}
        job |= {"evaluation": {"folds": folds}} if folds else {}
        (tmp_path / "job.toml").write_text("".join(f"{key} = {toml(it)}\n" for key, it in job.items()))
        return json.loads(fedra("simulate", "job.toml", "--out", "run", "--json"))["analyses"]

    return run


@pytest.fixture
def compare(study, fedra, tmp_path):
    """Asserts that each table and figure that R works out is also the study's."""

    def run(rows, analyses, folds=None, **data):
        summaries = study(rows, analyses, folds, **data)
        rows.to_csv(tmp_path / "pooled.csv", index=False)
        plan = {"analysis": analyses, **data} | ({"folds": folds} if folds else {})
        (tmp_path / "plan.json").write_text(json.dumps(plan))
        subprocess.run(["Rscript", SCRIPT], cwd=tmp_path, check=True)
        for place, expected in enumerate(json.loads((tmp_path / "expected.json").read_text())):
            name, about = f"a{place}", str(analyses[place])
            assert_figures(summaries[name], expected["figures"], about)
            for table, columns in expected["tables"].items():
                path = tmp_path / "run/results" / f"{name}.{table}.csv".replace(".main", "")
                if columns:
                    assert_table(pd.read_csv(path, dtype=TEXT), columns, table, f"{about} {table}")
            if "spline" in about and expected.get("predictions"):
                scored = fedra("predict", "run", "--analysis", name, "--data", "pooled.csv").splitlines()[1:]
                means = [float(mean) for line in scored if (mean := line.split(",")[-1].strip('"'))]
                np.testing.assert_allclose(means, expected["predictions"], rtol=1e-5, atol=1e-7)

    return run


def assert_figures(ours, theirs, about):
    for name, value in theirs.items():
        if isinstance(value, dict):
            assert_figures(ours[name], value, about)
        elif value is not None:
            assert ours[name] == pytest.approx(value, rel=1e-8), f"{about} {name}"


def assert_table(ours, columns, table, about):
    theirs = pd.DataFrame({name: np.atleast_1d(cells) for name, cells in columns.items() if name != "_row"})
    assert len(ours) == len(theirs), about
    if "term" in theirs:
        if theirs.term.str.contains("spline").any():
            is_shared = ~theirs.term.str.contains("spline|Intercept")
            ours, theirs = ours[is_shared], theirs[is_shared]
        ours = ours.assign(term=[re.sub(r"[\[\]]", "", term) for term in ours.term])
        theirs = theirs.assign(term=[re.sub(r"factor\((\w+)\)", r"\1", term) for term in theirs.term])
    for name in theirs:
        if name in TEXT:
            assert list(ours[name].fillna("")) == list(theirs[name].fillna("")), about
        else:
            # A fold's scores come from a histogram. A tiny p-value magnifies the last digits of its statistic.
            rtol, atol = (0.003, 0.003) if table == "folds" else (1e-4 if name == "p_value" else 1e-6, 1e-9)
            np.testing.assert_allclose(ours[name], theirs[name].astype(float), rtol, atol, err_msg=f"{about} {name}")
    if "ratio" in ours:
        logs = ours[["estimate", "conf_low", "conf_high"]].clip(-700, 700).to_numpy()
        ratios = ours[["ratio", "ratio_low", "ratio_high"]].to_numpy()
        np.testing.assert_allclose(ratios[abs(logs) < 700], np.exp(logs)[abs(logs) < 700])


REGRESSIONS = [
    glm("score ~ age + arm * sex + log(dose)"),
    glm("score ~ 0 + arm + age:sex", errors="robust"),
    glm("ill ~ (age + sex) * arm + factor(grade)", "binomial"),
    glm("ill ~ arm + offset(dose) + spline(age, 45, 55, 65, 75)", "binomial", errors="robust"),
    glm("visits ~ age + arm + offset(log(years))", "poisson"),
    glm("ill ~ arm + year + stamp", "poisson", errors="robust"),
    cox("Surv(time, died) ~ age + arm * sex + year"),
    cox("Surv(time, died) ~ arm + spline(age, 45, 60, 75) + offset(dose) + strata(sex)", errors="robust"),
    cox("Surv(entry, time, died) ~ age + arm + log(dose)", errors="robust"),
]


@pytest.mark.parametrize("sites", [1, 2, 5, 20])
def test_every_kind_on_seeded_patients(compare, sites):
    others = [describe("age", "dose", "sex", "stamp", by="arm"), describe("score", "arm")]
    others += [curve("Surv(time, died) ~ 1"), curve("Surv(time, died) ~ arm + sex")]
    others += [curve("Surv(time, died) ~ arm", time_step=30), curve("Surv(entry, time, died) ~ sex")]
    others += [glm("score ~ age + site"), describe("age", "sex", by="site")] * (sites in (2, 5))
    compare(cut(patients(900, sites), sites, sites), REGRESSIONS + others)


@pytest.mark.parametrize("data", [{"weights": "weight"}, {"subject": "patient", "reference": {"arm": "placebo"}}])
def test_weights_clusters_and_reference_levels(compare, data):
    compare(cut(patients(1200, 7), 4), REGRESSIONS, **data)


def test_each_sites_own_estimates_and_their_summary(compare):
    rows = cut(patients(6000, 3), 6, seed=4)
    rows["score"] += (rows.site > "s02") * 0.1 * rows.age
    analyses = [glm("score ~ age + sex"), glm("ill ~ age + arm", "binomial", errors="robust")]
    analyses += [glm("visits ~ arm", "poisson"), cox("Surv(time, died) ~ age + sex")]
    compare(rows, [{**it, "per_site": True} for it in analyses])


def test_leaving_each_site_out(compare):
    compare(cut(patients(3000, 5), 4), [glm("ill ~ age + arm + log(dose)", "binomial")], folds="sites")


def test_an_aliased_term_is_dropped(compare):
    rows = cut(patients(500, 2), 3).eval("months = 12 * age - grade").assign(ward=1.0)
    compare(rows, [glm("ill ~ age + grade + months + ward + sex", "binomial"), glm("score ~ age + months + grade")])


def test_lung_cancer_at_its_institutions(compare):
    rows = from_r("survival::lung").dropna(subset="inst").rename(columns={"ph.ecog": "ecog", "wt.loss": "loss"})
    analyses = [cox("Surv(time, status) ~ age + factor(sex) + ecog + loss"), curve("Surv(time, status) ~ sex")]
    compare(rows.assign(site=[f"s{it:02.0f}" for it in rows.inst]), [*analyses, describe("age", "loss", by="sex")])


def test_recurrent_infections_at_their_centres(compare):
    rows = from_r("survival::cgd")
    rows = rows.assign(site=rows.center.str.lower().str.replace(r"\W", "", regex=True), treat=rows.treat.str.lower())
    analyses = [cox("Surv(tstart, tstop, status) ~ treat + age + steroids", errors="robust")]
    compare(rows, [*analyses, glm("status ~ treat + age", "poisson", errors="robust")], subject="id")


@pytest.mark.parametrize("sites", [1, 3, 16])
def test_longleys_data_to_nine_digits(study, tmp_path, sites):
    rows = from_r("longley").set_axis(list("abcdefy"), axis=1)
    rows = (rows * [1, 1000, 10, 10, 1000, 1, 1000]).round(1)
    study(cut(rows, sites), [glm("y ~ a + b + c + d + e + f")])
    table = pd.read_csv(tmp_path / "run/results/a0.csv")
    np.testing.assert_allclose(table[["estimate", "std_error"]].T, [LONGLEY, LONGLEY_ERRORS], rtol=1e-9)


def test_students_t_with_many_rows(compare):
    draw = np.random.default_rng(1)
    rows = pd.DataFrame({name: draw.normal(size=300_000).round(3) for name in "xyz"})
    compare(cut(rows, 3), [glm("y ~ x + z")])
