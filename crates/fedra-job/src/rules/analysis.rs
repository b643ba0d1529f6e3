//! `[[analysis]]`, and the other keys of a study.

use fedra_core::rules::{Verdict, refuse, unused};

use super::{only_keys, within};
use crate::settings::{Analysis, AnalysisKind, Family, PartitionKind, SecureCohort, Settings};

/// Each has up to four lanes, and a reply has room for 256.
const MAX_ANALYSES: usize = 50;
const MAX_COLUMNS: usize = 200;
const MAX_NAME_CHARS: usize = 48;

pub fn check(
    Settings { analysis: all, data, evaluation, secure_aggregation, simulation, .. }: &Settings,
) -> Verdict {
    within("analysis", all.len(), (1..=MAX_ANALYSES, "at most 50 analyses"))?;
    for (place, analysis) in all.iter().enumerate() {
        let table = format!("analysis[{place}]");
        check_one(&table, analysis)?;
        let is_taken = all[..place].iter().any(|earlier| earlier.name.eq_ignore_ascii_case(&analysis.name));
        refuse(is_taken, &format!("{table}.name"), "is that of an earlier analysis", "give each its own")?;
    }
    let has_regression = all.iter().any(|it| matches!(it.kind, Some(AnalysisKind::Glm | AnalysisKind::Cox)));
    unused(data.weights.is_some() && !has_regression, "data.weights", "no `glm` or `cox`")?;
    unused(!data.reference.is_empty() && !has_regression, "data.reference", "no `glm` or `cox`")?;
    let has_binomial = all.iter().any(|it| it.family == Some(Family::Binomial));
    unused(evaluation.folds.is_some() && !has_binomial, "evaluation.folds", "no binomial `glm`")?;
    let is_flexible = secure_aggregation.cohort == Some(SecureCohort::Flexible);
    refuse(is_flexible, "secure_aggregation.cohort", "is always fixed in a study", "remove it")?;
    simulation.partition.iter().try_for_each(|partition| {
        let kind = partition.kind;
        let needs_labels =
            !matches!(kind, PartitionKind::Column | PartitionKind::Iid | PartitionKind::Quantity);
        let problem = format!("is {kind}, but a study has no labels or features to divide by");
        refuse(needs_labels, "simulation.partition.kind", &problem, "use column, iid or quantity")?;
        unused(
            partition.examples.is_some(),
            "simulation.partition.examples",
            "a study, which counts each row once",
        )
    })
}

fn check_one(table: &str, analysis: &Analysis) -> Verdict {
    let (key, name) = (|key: &str| format!("{table}.{key}"), &analysis.name);
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || c == '-' || c == '_');
    let help = "it names the file of results, so use up to 48 letters, digits, `-` and `_`";
    refuse(name.is_empty(), &key("name"), "is missing", help)?;
    refuse(!is_plain || name.chars().count() > MAX_NAME_CHARS, &key("name"), "is not a plain name", help)?;
    let Some(kind) = analysis.kind else {
        return refuse(
            true,
            &key("kind"),
            "is missing",
            "the choices are describe, glm, cox and kaplan-meier",
        );
    };
    let own: &[&str] = match kind {
        AnalysisKind::Describe => &["columns", "by"],
        AnalysisKind::Glm => &["formula", "family", "errors", "per_site"],
        AnalysisKind::Cox => &["formula", "errors", "per_site"],
        AnalysisKind::KaplanMeier => &["formula", "time_step"],
    };
    only_keys(table, analysis, &[&["name", "kind"], own].concat(), &format!("`kind = \"{kind}\"`"))?;
    within(&key("time_step"), analysis.time_step, (1e-9..=1e12, "from 1e-9 to 1e12"))?;
    let example = match kind {
        AnalysisKind::Describe => {
            let columns = analysis.columns.as_ref().map_or(0, |columns| columns.0.len());
            refuse(columns == 0, &key("columns"), "is missing", "list the columns to describe")?;
            return within(&key("columns"), columns, (1..=MAX_COLUMNS, "a list of at most 200 columns"));
        }
        AnalysisKind::Glm => "outcome ~ age + sex",
        AnalysisKind::Cox => "Surv(time, died) ~ age + sex + strata(site)",
        AnalysisKind::KaplanMeier => "Surv(time, died) ~ sex",
    };
    refuse(
        analysis.formula.is_none(),
        &key("formula"),
        "is missing",
        &format!("write one such as \"{example}\""),
    )
}
