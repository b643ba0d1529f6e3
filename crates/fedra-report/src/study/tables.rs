//! A finding as tables for people to read, on the page and on the terminal alike.

use fedra_job::settings::{Analysis, Errors, Family};
use fedra_stats::{Body, Described, Description, Estimate, Finding, Fitted, Survival};

use super::digits::{decimals_for, p_is, p_value, significant, trimmed, with_interval};
use crate::words::{count, counted};

const HIDDEN: &str = "hidden";
const NONE: &str = "–";

pub struct Exhibit {
    pub caption: String,
    /// The headings first.
    pub rows: Vec<Vec<String>>,
}

pub fn exhibits(finding: &Finding, keys: &Analysis) -> Vec<Exhibit> {
    let events = finding.events.map_or(String::new(), |events| format!(" with {}", counted(events, "event")));
    let dropped = match finding.rows_incomplete {
        0 => String::new(),
        rows => format!(", after dropping {} with a missing value", count(rows)),
    };
    let basis = format!("{}{events}{dropped}", counted(finding.rows, "row"));
    match &finding.body {
        Body::Description(description) => {
            let by = keys.by.as_ref().map_or(String::new(), |by| format!(", by {}", by.trim_matches('`')));
            vec![Exhibit {
                caption: format!("Characteristics of {basis}{by}."),
                rows: described(description),
            }]
        }
        Body::Regression(fit) => fitted(fit, keys, &basis),
        Body::Survival(survival) => vec![medians(survival, &basis)],
    }
}

fn texts<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(String::from).into()
}

fn described(Description { groups, cells }: &Description) -> Vec<Vec<String>> {
    let has_smd = cells.iter().any(|cell| cell.smd.is_some());
    let row = |label: String, cells: Vec<String>, smd: Option<f64>| {
        let smd = has_smd.then(|| smd.map_or(String::new(), |smd| format!("{smd:.3}")));
        Vec::from_iter(std::iter::once(label).chain(cells).chain(smd))
    };
    let headings = groups
        .iter()
        .map(|(name, rows)| rows.map_or(name.clone(), |it| format!("{name} (n = {})", count(it))));
    let mut rows =
        vec![[String::new()].into_iter().chain(headings).chain(has_smd.then(|| "SMD".into())).collect()];
    for column in cells.chunk_by(|one, other| one.column == other.column) {
        let (name, smd, first) =
            (&column[0].column, column[0].smd, &column[..groups.len().min(column.len())]);
        let each = |line: &[Described], text: &dyn Fn(&Described) -> Option<String>| {
            Vec::from_iter(
                line.iter().map(|it| it.n.map_or(HIDDEN.into(), |_| text(it).unwrap_or(NONE.into()))),
            )
        };
        if column[0].level.is_some() {
            rows.push(row(format!("{name}, n (%)"), vec![String::new(); groups.len()], smd));
            rows.extend(column.chunk_by(|one, other| one.level == other.level).map(|line| {
                let share = |it: &Described| Some(format!("{} ({:.1})", count(it.n?), it.percent?));
                row(format!("  {}", line[0].level.as_deref().unwrap_or_default()), each(line, &share), None)
            }));
        } else {
            let decimals = decimals_for(column[0].sd.unwrap_or(0.0));
            let date = |days: f64| column[0].is_date.then(|| fedra_data::date_text(days.round())).flatten();
            let mean = |it: &Described| {
                let (mean, unit) = (
                    date(it.mean?).unwrap_or(format!("{:.decimals$}", it.mean?)),
                    if it.is_date { " days" } else { "" },
                );
                Some(it.sd.map_or(mean.clone(), |sd| format!("{mean} ({sd:.decimals$}{unit})")))
            };
            let median = |it: &Described| {
                let [first, median, third] =
                    it.quartiles?.map(|value| date(value).unwrap_or(trimmed(value, decimals + 1)));
                Some(format!("{median} ({first} to {third})"))
            };
            rows.push(row(format!("{name}, mean (SD)"), each(column, &mean), smd));
            rows.push(row(format!("{name}, median (Q1 to Q3)"), each(column, &median), None));
        }
        if first.iter().any(|it| it.missing != Some(0))
            && first.iter().any(|it| it.missing.is_some_and(|rows| rows > 0))
        {
            rows.push(row(
                "  missing".into(),
                first.iter().map(|it| it.missing.map_or(HIDDEN.into(), count)).collect(),
                None,
            ));
        }
    }
    rows
}

/// What a coefficient is shown as.
pub fn measure(fit: &Fitted) -> &'static str {
    match fit.family {
        Some(Family::Gaussian) => "Coefficient",
        Some(Family::Binomial) => "Odds ratio",
        Some(Family::Poisson) => "Rate or risk ratio",
        None => "Hazard ratio",
    }
}

/// The estimate and its interval, as a ratio where the model has those.
pub fn effect(fit: &Fitted, Estimate { value, interval, .. }: &Estimate) -> String {
    let shown = |value: f64| if fit.family == Some(Family::Gaussian) { value } else { value.exp() };
    with_interval(shown(*value), interval.map(shown), shown(0.0))
}

pub fn model_name(family: Option<Family>) -> &'static str {
    match family {
        Some(Family::Gaussian) => "linear regression",
        Some(Family::Binomial) => "logistic regression",
        Some(Family::Poisson) => "Poisson regression",
        None => "Cox regression",
    }
}

fn fitted(fit: &Fitted, keys: &Analysis, basis: &str) -> Vec<Exhibit> {
    let (heading, has_ratio) = (format!("{} (95% CI)", measure(fit)), fit.family != Some(Family::Gaussian));
    let p = |estimate: &Estimate| estimate.test.map_or(NONE.into(), |(_, p)| p_value(p));
    let terms = fit.coefficients.iter().map(|term| match &term.estimate {
        // The exponential of an intercept or of a piece of a spline is no ratio of two groups.
        Some(it) => {
            let effect = if term.is_effect || !has_ratio { effect(fit, it) } else { String::new() };
            vec![term.term.clone(), effect, significant(it.value, 3), significant(it.std_error, 3), p(it)]
        }
        None => texts([&term.term, "not estimable", NONE, NONE, NONE]),
    });
    let mut rows =
        Vec::from_iter([texts(["Term", &heading, "Coefficient", "SE", "p"])].into_iter().chain(terms));
    rows.iter_mut().filter(|_| !has_ratio).for_each(|row| _ = row.remove(2));
    let phrases = [
        fit.classes.as_ref().map(|[_, event]| format!("The event is “{event}”.")),
        (!fit.references.is_empty()).then(|| {
            let levels = fit.references.iter().map(|(factor, level)| format!("“{level}” for {factor}"));
            format!("The reference is {}.", crate::words::listed(&Vec::from_iter(levels), "and"))
        }),
        (keys.errors == Some(Errors::Robust)).then(|| "Errors are robust.".into()),
        fit.concordance.map(|concordance| format!("The concordance is {concordance:.3}.")),
        fit.aic.map(|aic| format!("The AIC is {aic:.1}.")),
    ];
    let caption = format!("{} of {basis}.", crate::words::capitalised(model_name(fit.family)));
    let mut all = vec![Exhibit {
        caption: Vec::from_iter([Some(caption)].into_iter().chain(phrases).flatten()).join(" "),
        rows,
    }];
    let mut add = |caption: &str, heading: Vec<String>, rows: Vec<Vec<String>>| {
        all.extend(
            (!rows.is_empty())
                .then(|| Exhibit { caption: caption.into(), rows: [vec![heading], rows].concat() }),
        );
    };
    let hazards = fit.hazards.iter().map(|(term, it)| {
        vec![term.clone(), format!("{:.2}", it.statistic), count(it.df), p_value(it.p_value)]
    });
    add(
        "Test of proportional hazards. A small p says that an effect changes with time.",
        texts(["Term", "χ²", "df", "p"]),
        hazards.collect(),
    );
    let is_shown =
        |name: &str| fit.coefficients.iter().any(|it| it.term == name && (it.is_effect || !has_ratio));
    let pooled = fit.per_site.iter().map(|term| {
        let summary = term.summary.map(|(it, between, share)| {
            let effect = if is_shown(&term.term) { effect(fit, &it) } else { String::new() };
            vec![effect, significant(between, 3), format!("{share:.0}%")]
        });
        [vec![term.term.clone(), count(term.sites.len())], summary.unwrap_or(texts([NONE; 3]))].concat()
    });
    add(
        "Random-effects summary of the sites’ own estimates.",
        texts(["Term", "Sites", &heading, "τ²", "I²"]),
        pooled.collect(),
    );
    all.extend(fit.validation.iter().filter(|it| !it.folds.is_empty()).map(|validation| Exhibit {
        caption: format!("{} The ideal slope is 1, and the ideal intercept 0.", crate::folds::CAPTION),
        rows: crate::folds::fold_table(validation),
    }));
    all
}

/// A sentence about a grid that is coarser than the times, or nothing.
pub fn grid_note(Survival { time_step, is_rounded, .. }: &Survival) -> String {
    if *is_rounded || *time_step > 1.0 {
        format!(" Times are rounded up to multiples of {time_step}.")
    } else {
        String::new()
    }
}

fn medians(survival: &Survival, basis: &str) -> Exhibit {
    let time = |time: Option<f64>| time.map_or("not reached".into(), |time| time.to_string());
    let rows = survival.curves.iter().map(|curve| {
        let [median, low, high] = curve.median.map(time);
        let median = if curve.median[1].is_none() { median } else { format!("{median} ({low} to {high})") };
        vec![curve.group.clone(), count(curve.rows), count(curve.events), median]
    });
    let test = survival.log_rank.map_or(String::new(), |test| {
        format!(
            " The log-rank test gives χ² = {:.2} on {} df, {}.",
            test.statistic,
            test.df,
            p_is(test.p_value)
        )
    });
    Exhibit {
        caption: format!("Kaplan-Meier estimates from {basis}.{test}{}", grid_note(survival)),
        rows: [texts(["Group", "Rows", "Events", "Median time (95% CI)"])].into_iter().chain(rows).collect(),
    }
}
