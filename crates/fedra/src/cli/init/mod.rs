//! `fedra init`: a commented job, drafted from the files themselves.

mod study;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fedra_core::{Error, Result, bail, error, printable};
use fedra_data::{Suggestion, TableSpec, Task};
use fedra_job::settings::{LEARNING_RATE, REGRESSION_LEARNING_RATE};
use fedra_job::{Job, is_site_name};
use fedra_models::data_error;
use toml::Value;

use super::output;

#[derive(clap::Args)]
pub struct Options {
    /// One table for each site
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The column to predict, or in a study the outcome
    #[arg(long, value_name = "COLUMN", required_unless_present = "study")]
    label: Option<String>,
    /// Draft a plan of statistical analyses, and no model
    #[arg(long, conflicts_with = "private")]
    study: bool,
    /// Protect each person with differential privacy
    #[arg(long)]
    private: bool,
    /// Draft boosted trees, which usually do best on thousands of rows
    #[arg(long, conflicts_with_all = ["private", "study"])]
    trees: bool,
}

const MODEL: &str = "[model]\nkind = \"linear\"  # or \"mlp\", with hidden = [64]\n";

/// With fewer rows than about this, trees seldom beat a linear model.
const ROWS_FOR_TREES: usize = 2000;
const VALIDATION: &str = "validation_fraction = 0.1  # decides when to stop adding trees";
const TREES: &str = r#"[model]
kind = "trees"
depth = 6

[training]
rounds = 300  # the most trees
learning_rate = 0.1

[evaluation]
early_stopping = { metric = "loss", patience = 20 }
"#;

const RANGES: &str = "# A private job has no survey, so it states bounds, and values outside them are clamped. These were drafted
# from the files, as were any categories above. Every site will see them: replace them by what is public knowledge.
# A date's bounds are in days since 1970-01-01.";

const PRIVACY: &str = r#"
[privacy]
unit = "record"  # each person, or without `data.subject` each row
epsilon = 1.0
delta = 1e-5
"#;

const SHARED_NOISE: &str = r#"# metrics = "noisy"  # a deployment then reports scores, inside the same guarantee
# If at most one site would collude with the coordinator, the sites can share one noise, which gives a better model.
# A round is then one step, so also set `rounds = 100` and `learning_rate = 0.1`, and remove `batch_size`.
# noise = "distributed"
# sampling_rate = 0.2
"#;

pub fn run(Options { files, label, study, private, trees }: Options) -> Result<()> {
    let text = match label {
        Some(label) if trees => boosting(&files, &label),
        Some(label) if !study => training(&files, &label, private),
        outcome => study::draft(&files, outcome.as_deref()),
    }?;
    text.parse::<Job>()?;
    output::print(text)
}

fn training(files: &[PathBuf], label: &str, private: bool) -> Result<String> {
    let Suggestion { spec, ranges, notes, warnings, rows } =
        fedra_data::suggest(files, label).map_err(data_error)?;
    warnings.iter().for_each(output::warn);
    if rows >= ROWS_FOR_TREES && !private {
        output::tell(format!(
            "With {rows} rows, boosted trees will probably predict better; add --trees to draft those."
        ));
    }
    let rate = match spec.task {
        // Clipping shortens every gradient.
        _ if private => 0.3,
        Task::Regression => REGRESSION_LEARNING_RATE,
        Task::Binary | Task::Multiclass => LEARNING_RATE,
    };
    let (rounds, batch_size) = if private { (20, 32) } else { (50, 16) };
    let mut privacy =
        table("data.ranges", ranges.into_iter().map(|(name, range)| (name, range.to_vec())).collect())
            + PRIVACY;
    if private && files.len() >= 3 {
        let times = ((files.len() - 1) as f64).sqrt();
        output::tell(format!(
            "Shared noise would give these {} sites {times:.1} times less of it; the draft says how.",
            files.len()
        ));
        privacy += SHARED_NOISE;
    }
    if !private {
        let lines = privacy.trim().lines().map(|line| format!("# {line}").trim_end().to_owned() + "\n");
        privacy = format!("\n# `fedra init --private` switches these on.\n{}", lines.collect::<String>());
    }
    Ok(format!(
        "{}seed = 1\n\n{}\n{RANGES}{privacy}\n{MODEL}\n\
         [training]\nrounds = {rounds}\nbatch_size = {batch_size}\nlearning_rate = {rate}\n\n{}",
        opening(&notes),
        data_tables(&spec),
        closing(files)?,
    ))
}

fn boosting(files: &[PathBuf], label: &str) -> Result<String> {
    let Suggestion { spec, notes, warnings, rows, .. } =
        fedra_data::suggest(files, label).map_err(data_error)?;
    warnings.iter().for_each(output::warn);
    if rows < ROWS_FOR_TREES {
        output::warn(format!(
            "with only {rows} rows, a linear model may predict as well; compare it, drafted without --trees"
        ));
    }
    let data =
        data_tables(&spec).replacen("\ntest_fraction =", &format!("\n{VALIDATION}\ntest_fraction ="), 1);
    Ok(format!("{}seed = 1\n\n{data}\n{TREES}\n{}", opening(&notes), closing(files)?))
}

fn opening(notes: &[String]) -> String {
    let notes: String = notes.iter().map(|note| format!("# - {}\n", printable(note))).collect();
    format!(
        "# Drafted by `fedra init`. Read it through, then run `fedra check` and `fedra simulate` on it.\n{notes}"
    )
}

fn closing(files: &[PathBuf]) -> Result<String> {
    let secure = match files.len() {
        1 => "enabled = false  # it needs more than one site",
        2 => {
            "# With two sites, each could subtract its own update from the sum and learn the other's.\n\
              # If both accept that, set this to true and add `allow_two_sites = true`.\nenabled = false"
        }
        3 => {
            "enabled = true  # the coordinator sees only the sum; with three sites, a round needs all of them"
        }
        _ => "enabled = true  # the coordinator sees only the sum over the sites",
    };
    Ok(format!(
        "[secure_aggregation]\n{secure}\n\n# Only simulations read this table. A path may also be relative to this file.\n{}",
        table("simulation.sites", sites(files)?).trim()
    ))
}

fn data_tables(spec: &TableSpec) -> String {
    let mut text = String::from("[data]\n");
    let mut line = |key: &str, value: Option<Value>, comment: &str| {
        if let Some(value) = value.filter(|value| !value.as_array().is_some_and(Vec::is_empty)) {
            text += format!("{key} = {value}  {comment}").trim_end();
            text += "\n";
        }
    };
    line("task", Value::try_from(spec.task).ok(), "");
    line("label", Some(spec.label.clone().into()), "");
    line("positive", Some(spec.positive.clone().into()), "");
    line("negative", Some(spec.negative.clone().into()), "");
    line("features", spec.features.clone().map(Value::from), "# no other column is used");
    line("categorical", Some(spec.categorical.clone().into()), "# numbers that are codes");
    line("subject", spec.subject.clone().map(Value::from), "# a person's rows stay on one side of the split");
    line("decimal", spec.decimal.map(|mark| mark.to_string().into()), "");
    line("test_fraction", Some(0.2.into()), "# the share of its rows that each site holds out");
    text += &table("data.dates", spec.dates.clone());
    text += &table("data.missing", spec.missing.clone());
    if !spec.levels.is_empty() {
        text += "\n# Every site will see these categories. Any other value counts as \"other\".";
    }
    text + &table("data.levels", spec.levels.clone())
}

fn table(name: &str, entries: BTreeMap<String, impl Into<Value>>) -> String {
    let entries: toml::Table = entries.into_iter().map(|(key, value)| (key, value.into())).collect();
    if entries.is_empty() { String::new() } else { format!("\n[{name}]\n{entries}") }
}

/// Names each site for its file, or for its folder where the files have one name.
fn sites(files: &[PathBuf]) -> Result<BTreeMap<String, String>> {
    let stem = |file: &Path| file.file_prefix().unwrap_or_default().to_string_lossy().into_owned();
    let mut sites = BTreeMap::new();
    for (index, file) in files.iter().enumerate() {
        // Absolute, because the job may be saved anywhere.
        let path = std::path::absolute(file).map_err(Error::cannot("find", file))?;
        let is_unique = files.iter().filter(|other| stem(other) == stem(file)).count() == 1;
        let name = if is_unique { stem(file) } else { path.parent().map(stem).unwrap_or_default() };
        let name = if is_site_name(&name) && !sites.contains_key(&name) {
            name
        } else {
            format!("site-{}", index + 1)
        };
        let path = path.to_str().ok_or_else(|| error!("the path {} is not Unicode", file.display()))?;
        if sites.values().any(|earlier| earlier == path) {
            bail!("{} is given twice", file.display());
        }
        sites.insert(name, path.to_owned());
    }
    Ok(sites)
}
