//! `fedra init --study`: a plan of analyses to start from.

use std::collections::BTreeMap;
use std::path::PathBuf;

use fedra_core::Result;
use fedra_data::{Candidate, Content, column_key};
use fedra_models::data_error;
use toml::Value;

use super::{closing, opening, table};
use crate::cli::output;

/// A model loses every row that lacks one of its columns, so it starts without those that are often missing.
const MOST_MISSING: f64 = 0.1;
const MOST_TERMS: usize = 10;
const MOST_DESCRIBED: usize = 40;

pub fn draft(files: &[PathBuf], outcome: Option<&str>) -> Result<String> {
    let (mut suggestion, mut columns) = fedra_data::suggest_study(files, outcome).map_err(data_error)?;
    suggestion.warnings.iter().for_each(output::warn);
    let place =
        outcome.and_then(|name| columns.iter().position(|it| column_key(&it.name) == column_key(name)));
    let is_clustered = suggestion.spec.subject.is_some();
    let (outcome, notes) = (place.map(|place| columns.remove(place)), &mut suggestion.notes);
    for Candidate { name, .. } in columns.extract_if(.., |it| it.has_rare_values) {
        notes.push(format!("`{name}` is left out: it has values too rare to list here; add it once `data.levels` has them all"));
    }
    for Candidate { name, .. } in columns.extract_if(.., |it| it.content == Content::Constant) {
        notes.push(format!("`{name}` is left out: it is the same in every row"));
    }
    if columns.len() > MOST_DESCRIBED {
        notes.push(format!("only the first {MOST_DESCRIBED} columns are described"));
        columns.truncate(MOST_DESCRIBED);
    }
    let mut derive = BTreeMap::new();
    let event = outcome.as_ref().and_then(|outcome| match outcome.content {
        Content::TwoValues => Some(outcome.name.clone()),
        Content::Grades(lowest) => {
            let (name, event) = (&outcome.name, format!("{} above {lowest}", outcome.name).replace(' ', "_"));
            notes.push(format!(
                "`{name}` has a few grades, and any above {lowest} is taken as the event; see `data.derive`"
            ));
            let is_plain = name.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
            derive.insert(
                event.clone(),
                format!("{} > {lowest}", if is_plain { name.clone() } else { format!("\"{name}\"") }),
            );
            Some(event)
        }
        _ => None,
    });
    let analyses = analyses(&columns, outcome.as_ref(), event.as_deref(), is_clustered, notes);
    let spec = &suggestion.spec;
    let keys = [
        spec.subject.as_ref().map(|name| {
            format!(
                "subject = {}  # people, not rows, are counted, and robust errors are clustered by them\n",
                Value::from(&**name)
            )
        }),
        (!spec.categorical.is_empty()).then(|| {
            format!("categorical = {}  # numbers that are codes\n", Value::from(spec.categorical.clone()))
        }),
        spec.decimal.map(|mark| format!("decimal = \"{mark}\"\n")),
    ];
    Ok(format!(
        "{}\n[data]\n# include = [\"age >= 18\"]  # conditions that a row must meet\n\
         # reference = {{ sex = \"female\" }}  # the level that the others are compared with\n{}{}{}{}{}\n{analyses}{}",
        opening(&suggestion.notes),
        keys.into_iter().flatten().collect::<String>(),
        table("data.derive", derive),
        table("data.levels", spec.levels.clone()),
        table("data.dates", spec.dates.clone()),
        table("data.missing", spec.missing.clone()),
        closing(files)?
    ))
}

fn analyses(
    columns: &[Candidate],
    outcome: Option<&Candidate>,
    event: Option<&str>,
    is_clustered: bool,
    notes: &mut Vec<String>,
) -> String {
    let time = columns.iter().find(|it| it.content == Content::FollowUp).filter(|_| event.is_some());
    let others = || columns.iter().filter(|it| time.is_none_or(|time| time.name != it.name));
    let (terms, sparse): (Vec<_>, Vec<_>) = others().partition(|it| it.missing_share <= MOST_MISSING);
    let named = |name: &str| if column_key(name) == "site" { format!("`{name}`") } else { name.to_owned() };
    let described = others().chain(outcome.filter(|_| event.is_none())).map(|it| named(&it.name));
    let mut keys = vec![("columns", Value::from(Vec::from_iter(described)))];
    keys.extend(event.filter(|_| time.is_none()).map(|event| ("by", named(event).into())));
    let mut text = if keys[0].1.as_array().is_some_and(Vec::is_empty) {
        String::new()
    } else {
        analysis("baseline", "describe", keys)
    };
    let right = Vec::from_iter(terms.iter().take(MOST_TERMS).map(|it| in_formula(&it.name))).join(" + ");
    let formula = |text: String| vec![("formula", Value::from(text))];
    let errors = is_clustered.then(|| ("errors", Value::from("robust")));
    let model = |text: String| Vec::from_iter(formula(text).into_iter().chain(errors.clone()));
    let family = match (outcome.map(|it| &it.content), event) {
        (_, Some(_)) => "binomial",
        (Some(Content::Numbers | Content::FollowUp), _) => "gaussian",
        (content, _) => {
            let why = if content.is_some() {
                "the outcome is neither a number nor yes or no"
            } else {
                "no --label names an outcome"
            };
            notes.push(format!("there is no model, since {why}"));
            return text + EXAMPLE;
        }
    };
    let left = in_formula(event.or(outcome.map(|it| &*it.name)).unwrap_or_default());
    if !sparse.is_empty() {
        let names = Vec::from_iter(sparse.iter().map(|it| format!("`{}`", it.name))).join(", ");
        notes.push(format!("not in the model, since over a tenth of the rows lack them: {names}"));
    }
    notes
        .extend((terms.len() > MOST_TERMS).then(|| {
            format!("the model has only the first {MOST_TERMS} columns; choose its terms yourself")
        }));
    if let Some(time) = time {
        notes.push(format!("`{}` is taken as the time to the event or to censoring", time.name));
        let left = format!("Surv({}, {left})", in_formula(&time.name));
        text += &analysis("survival", "kaplan-meier", formula(format!("{left} ~ 1")));
        text.extend(
            (!right.is_empty())
                .then(|| analysis("adjusted", "cox", model(format!("{left} ~ {right} + strata(site)")))),
        );
        return text;
    }
    let mut keys = model(format!("{left} ~ {}", if right.is_empty() { "1" } else { &right }));
    keys.insert(0, ("family", family.into()));
    text + &analysis("adjusted", "glm", keys)
}

const EXAMPLE: &str = "# [[analysis]]\n# name = \"adjusted\"\n# kind = \"glm\"\n# family = \"binomial\"\n# formula = \"outcome ~ age + sex\"\n\n";

fn analysis(name: &str, kind: &str, keys: Vec<(&str, Value)>) -> String {
    let lines: String = keys.iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
    format!("[[analysis]]\nname = \"{name}\"\nkind = \"{kind}\"\n{lines}\n")
}

fn in_formula(name: &str) -> String {
    let is_plain = name.starts_with(char::is_alphabetic)
        && name.chars().all(|c| c.is_alphanumeric() || c == '.' || c == '_');
    if is_plain && column_key(name) != "site" { name.into() } else { format!("`{name}`") }
}
