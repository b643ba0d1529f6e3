//! A study's analyses, with their formulas parsed and checked.

use std::collections::BTreeSet;

use fedra_core::rules::{Conflict, Verdict, refuse};
use fedra_data::{Formula, Reading, StudySpec, Task, Use, Variable, column_key};

use crate::settings::{Analysis, AnalysisKind, Settings};
use crate::specs::reading;
use crate::values::Folds;

/// What an analysis is about.
#[derive(Clone, Debug)]
pub enum Subject {
    Columns { columns: Vec<Variable>, by: Option<Variable> },
    Formula(Formula),
}

impl Subject {
    /// Whether it takes a site's own sums apart from the others'.
    pub fn has_site(&self) -> bool {
        match self {
            Subject::Columns { columns, by } => columns.iter().chain(by).any(|it| *it == Variable::Site),
            Subject::Formula(formula) => formula.variables.contains(&Variable::Site),
        }
    }

    pub fn uses(&self) -> Vec<Use> {
        match self {
            Subject::Columns { columns, by } => {
                columns.iter().chain(by).filter_map(Variable::as_use).collect()
            }
            Subject::Formula(formula) => formula.uses(),
        }
    }
}

/// Each analysis's subject, in a job that has been checked.
pub fn subjects(settings: &Settings) -> Vec<Subject> {
    parse_all(settings).expect("the job was checked")
}

pub fn study_spec(settings: &Settings) -> Option<StudySpec> {
    let weights = settings.data.weights.iter().map(|name| Use::new(name, Reading::Plain));
    let uses = subjects(settings).into_iter().flat_map(|subject| subject.uses()).chain(weights);
    let table = reading(settings, Task::Regression, "");
    settings.is_study().then(|| StudySpec { table, uses: uses.collect() })
}

pub(crate) fn check(settings: &Settings) -> Verdict {
    let (subjects, mut factors) = (parse_all(settings)?, BTreeSet::new());
    for (subject, analysis) in subjects.iter().zip(&settings.analysis) {
        if let (Subject::Formula(formula), Some(AnalysisKind::Glm | AnalysisKind::Cox)) =
            (subject, analysis.kind)
        {
            let variables = formula.variables.iter().chain([&formula.outcome]);
            factors.extend(variables.map(|variable| column_key(&variable.to_string())));
        }
    }
    let stray = settings
        .data
        .reference
        .keys()
        .find(|name| settings.is_study() && !factors.contains(&column_key(name)));
    stray.map_or(Ok(()), |name| {
        refuse(
            true,
            "data.reference",
            &format!("names `{name}`, which no `glm` or `cox` has"),
            "remove that entry",
        )
    })
}

fn parse_all(settings: &Settings) -> Result<Vec<Subject>, Conflict> {
    let parsed = settings.analysis.iter().enumerate().map(|(place, analysis)| {
        let key = if analysis.formula.is_some() { "formula" } else { "columns" };
        parse(analysis, settings).map_err(|(problem, help)| Conflict {
            key: format!("analysis[{place}].{key}"),
            problem,
            help: help.into(),
        })
    });
    parsed.collect()
}

fn parse(analysis: &Analysis, settings: &Settings) -> Result<Subject, (String, &'static str)> {
    let Some(text) = &analysis.formula else {
        let columns =
            Vec::from_iter(analysis.columns.iter().flat_map(|it| &it.0).map(|it| Variable::named(it)));
        let by = analysis.by.as_deref().map(Variable::named);
        let mut seen = BTreeSet::from([Some(String::new())]);
        return match columns.iter().chain(&by).find(|it| !seen.insert(it.column().map(column_key))) {
            Some(twice) => {
                Err((format!("has `{twice}` twice, counting `by`, or a name is empty"), "name each once"))
            }
            None => Ok(Subject::Columns { columns, by: by.map(Variable::into_factor) }),
        };
    };
    let mut formula = Formula::parse(text).map_err(|problem| {
        (format!("is wrong: {problem}"), "write it as in R, such as \"outcome ~ age + sex * arm\"")
    })?;
    let (kind, has_site) = (analysis.kind.unwrap_or_default(), formula.variables.contains(&Variable::Site));
    let (is_cox, is_curve) = (kind == AnalysisKind::Cox, kind == AnalysisKind::KaplanMeier);
    let is_list = formula.terms.len() == formula.variables.len()
        && formula.terms.iter().all(|term| term.len() == 1)
        && !formula.variables.iter().any(|it| matches!(it, Variable::Log(_) | Variable::Spline(..)));
    let leaves_sites_out = settings.evaluation.folds == Some(Folds::Sites)
        && analysis.family == Some(crate::settings::Family::Binomial);
    let flaws = [
        (
            formula.times.is_none() && (is_cox || is_curve),
            "has no times",
            "begin it with `Surv(time, event)` or `Surv(start, stop, event)`",
        ),
        (
            formula.times.is_some() && !is_cox && !is_curve,
            "has `Surv`, which a glm cannot fit",
            "set `kind = \"cox\"`",
        ),
        (
            is_cox && !formula.strata.contains(&Variable::Site),
            "lacks `strata(site)`: a baseline hazard that the sites share would need every event time to leave them",
            "add `+ strata(site)`",
        ),
        (is_cox && has_site, "has `site` as a term, which its strata already absorb", "remove that term"),
        (
            !is_cox && !formula.strata.is_empty(),
            "has `strata`, which only a cox model takes",
            "make it a plain term",
        ),
        (
            is_curve && !(is_list && formula.offsets.is_empty() && formula.has_intercept),
            "has more than groups",
            "write `~ 1` for one curve, or name columns with `+` for a curve in each group",
        ),
        (
            !is_curve && formula.terms.is_empty() && (is_cox || !formula.has_intercept),
            "has no term to estimate",
            "add a column after `~`",
        ),
        (
            has_site && analysis.per_site == Some(true),
            "has `site` as a term, which one site alone cannot estimate",
            "do without it or without `per_site`",
        ),
        (
            has_site && leaves_sites_out,
            "has `site` as a term, so it cannot score a site that was left out",
            "do without it, or give `evaluation.folds` a number",
        ),
    ];
    if let Some((_, problem, help)) = flaws.into_iter().find(|(is_broken, ..)| *is_broken) {
        return Err((problem.into(), help));
    }
    if is_curve {
        formula.variables = formula.variables.into_iter().map(Variable::into_factor).collect();
    }
    Ok(Subject::Formula(formula))
}
