//! A paper's paragraph on methods, from the job and what came of it.

use fedra_job::settings::{Analysis, Errors, Family, Settings};
use fedra_job::{Folds, Job};
use fedra_stats::{Body, Finding, Findings, Fitted};

use super::tables::{grid_note, model_name};
use crate::words::{count, counted, listed};

pub fn paragraph(job: &Job, findings: &Findings) -> String {
    let (settings, data) = (&job.settings, &job.settings.data);
    let sites = counted(findings.sites().len(), "site");
    let sums = match (job.plan.secure.is_some(), job.singles_out_sites()) {
        (true, None) => "which were masked so that the coordinator saw only their totals over all sites",
        (true, Some(_)) => "which were masked, though the totals of this plan reveal some of each site’s own",
        (false, _) => "which the coordinator saw site by site",
    };
    let opening = match job.plan.is_simulated {
        true => format!(
            "A federation of {sites} was simulated on one machine with Fedra {VERSION}, which computes from sums over each site’s rows."
        ),
        false => format!(
            "Data from {sites} were analysed with Fedra {VERSION}. Rows stayed at the sites. Each site sent only sums over its rows, {sums}."
        ),
    };
    let (conditions, derived) =
        (&data.include.0, data.derive.iter().map(|(name, it)| format!("{name} as {it}")));
    let done = Vec::from_iter(
        findings
            .analyses
            .iter()
            .zip(&settings.analysis)
            .filter_map(|(it, keys)| Some((it.result.as_ref().ok()?, keys))),
    );
    let has_formula = done.iter().any(|(_, keys)| keys.formula.is_some());
    let sentences = [
        Some(opening),
        findings.flow.first().zip(findings.flow.last()).filter(|_| !conditions.is_empty()).map(
            |(&all, &left)| {
                format!(
                    "Of {}, {} met the conditions {}.",
                    counted(all, "row"),
                    count(left),
                    listed(conditions, "and")
                )
            },
        ),
        (!data.derive.is_empty()).then(|| format!("We derived {}.", listed(&Vec::from_iter(derived), "and"))),
    ];
    let mut all = Vec::from_iter(sentences.into_iter().flatten());
    for sentence in done.iter().flat_map(|(finding, keys)| of_analysis(finding, keys, settings)) {
        all.extend((!all.contains(&sentence)).then_some(sentence));
    }
    all.extend(has_formula.then(|| {
        "Each model or curve used the rows that had all of its values, and nothing was imputed. Intervals are at 95%, and p values are two-sided and not adjusted for multiple tests.".into()
    }));
    all.join(" ")
}

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn of_analysis(finding: &Finding, keys: &Analysis, settings: &Settings) -> Vec<String> {
    let formula = keys.formula.as_deref().unwrap_or_default();
    let sentences = match &finding.body {
        Body::Description(description) => vec![
            Some("Categories are described by counts and by percentages of the rows with a value, and numbers by their mean, standard deviation and quartiles (type 7 of Hyndman and Fan).".into()),
            description.cells.iter().any(|cell| cell.smd.is_some()).then(|| {
                "Groups are compared by the absolute standardised mean difference (SMD), after Yang and Dalton for categories, and averaged over pairs where there are more than two groups.".into()
            }),
        ],
        Body::Regression(fit) => regression(fit, keys, settings),
        Body::Survival(survival) => {
            let test = if survival.log_rank.is_some() { ", and compared by the log-rank test" } else { "" };
            vec![Some(format!(
                "Survival ({formula}) was estimated by the Kaplan-Meier method, with Greenwood intervals on the scale of logarithms{test}.{}",
                grid_note(survival)
            ))]
        }
    };
    sentences.into_iter().flatten().collect()
}

fn regression(
    fit: &Fitted,
    keys: &Analysis,
    Settings { data, evaluation, .. }: &Settings,
) -> Vec<Option<String>> {
    let errors = match (keys.errors, &data.subject) {
        (Some(Errors::Robust), Some(subject)) => {
            format!("Wald intervals from robust (HC0) errors clustered by {subject} within each site")
        }
        (Some(Errors::Robust), None) => "Wald intervals from robust (HC0) errors".into(),
        _ if fit.family == Some(Family::Gaussian) => "intervals from the t distribution".into(),
        _ => "Wald intervals".into(),
    };
    let weights = data
        .weights
        .as_ref()
        .map_or(String::new(), |weights| format!(", weighted by {weights} and without any rows of weight 0"));
    let ties = if fit.family.is_none() { "Efron’s method for ties and " } else { "" };
    let folds = evaluation.folds.filter(|_| fit.validation.is_some()).map(|folds| match folds {
        Folds::Sites => "leaving out each site in turn".into(),
        Folds::Count(count) => format!("{count}-fold cross-validation"),
    });
    vec![
        Some(format!("A {} ({}) was fitted{weights}, with {ties}{errors}.", model_name(fit.family), fit.formula)),
        fit.formula.contains("spline").then(|| "Splines are restricted cubic splines with the stated knots.".into()),
        (!fit.hazards.is_empty()).then(|| "Proportional hazards were checked by a score test for a linear change with time, and the concordance is Harrell’s, within strata.".into()),
        (!fit.per_site.is_empty()).then(|| format!("The model “{}” was also fitted at each site alone, and those estimates were combined with random effects (REML).", keys.name)),
        folds.map(|folds: String| format!("The model “{}” was validated by {folds}, with DeLong intervals for the AUC.", keys.name)),
    ]
}
