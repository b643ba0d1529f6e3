//! Several runs on one page. Runs that differ only in their seed form a group.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use fedra_core::Result;
use fedra_job::rounded_up;
use maud::html;
use serde::Serialize;

use crate::keys::{flatten, flatten_whole, shortened};
use crate::learning::Curve;
use crate::page::{page, save, section, table};
use crate::run_data::RunData;
use crate::words::{amount, byte_unit, capitalised, count, counted};
use crate::{learning, words};

/// Groups that differ in more keys than this are named for their folders.
const MAX_KEYS_IN_A_NAME: usize = 2;
const MAX_KEYS: usize = 100;

#[derive(Serialize)]
pub struct Comparison<'a> {
    /// The first run's leading metric.
    pub metric: Option<&'a str>,
    pub groups: Vec<Group<'a>>,
}

#[derive(Serialize)]
pub struct Group<'a> {
    pub name: String,
    /// Its value of each key in which the runs differ, if it sets that key.
    settings: BTreeMap<String, Option<String>>,
    /// The metric of each of its finished runs, by the run's name.
    results: Vec<(&'a str, f64)>,
    #[serde(skip)]
    runs: Vec<&'a RunData>,
    #[serde(skip)]
    first: usize,
}

impl<'a> Comparison<'a> {
    pub fn of(runs: &'a [RunData]) -> Comparison<'a> {
        let metric = runs.iter().find_map(|run| Some(run.headline()?.0));
        let splits_by_seed = runs
            .iter()
            .map(|run| &run.job.settings)
            .all(|it| it.data.split_seed.is_none_or(|seed| seed == it.seed));
        let all = Vec::from_iter(
            runs.iter().map(|run| without_seeds(run, flatten_whole(&run.job.settings), splits_by_seed)),
        );
        let keys = all
            .iter()
            .flat_map(BTreeMap::keys)
            .filter(|&key| all.iter().any(|it| it.get(key) != all[0].get(key)));
        let keys: BTreeSet<&String> = keys.collect();
        let mut groups: Vec<Group> = Vec::new();
        for (index, run) in runs.iter().enumerate() {
            let place = groups.iter().position(|group| all[group.first] == all[index]).unwrap_or_else(|| {
                let shown = without_seeds(run, flatten(&run.job), splits_by_seed);
                let settings = keys.iter().map(|&key| (key.clone(), shown.get(key).cloned())).collect();
                let name = name_by(&settings).unwrap_or(run.name.clone());
                let name = if groups.iter().any(|it| it.name == name) {
                    format!("{name} ({})", groups.len() + 1)
                } else {
                    name
                };
                groups.push(Group { name, settings, results: Vec::new(), runs: Vec::new(), first: index });
                groups.len() - 1
            });
            let result = run.summary.as_ref().and_then(|_| Some((&*run.name, *run.metrics()?.get(metric?)?)));
            groups[place].results.extend(result);
            groups[place].runs.push(run);
        }
        Comparison { metric, groups }
    }

    /// The groups from the best down, and then those without a result.
    fn ranked(&self) -> Vec<&Group<'a>> {
        let sign = if self
            .metric
            .is_some_and(|metric| self.groups[0].runs[0].job.training.evaluation.lower_is_better(metric))
        {
            1.0
        } else {
            -1.0
        };
        let badness = |group: &Group| group.mean().map_or(f64::INFINITY, |mean| sign * mean);
        let mut groups = Vec::from_iter(&self.groups);
        groups.sort_by(|one, other| badness(one).total_cmp(&badness(other)));
        groups
    }

    /// A header, and a row for each group.
    pub fn results(&self) -> Vec<Vec<String>> {
        let metric = self.metric.unwrap_or("score");
        let header =
            ["", &capitalised(&words::metric(metric)), "Note", "Runs", "Range", "Rounds", "Uploaded", "ε"]
                .map(String::from);
        let ranked = self.ranked();
        let rows = ranked.iter().map(|group| {
            let range = group.range().filter(|_| group.results.len() > 1);
            let summaries = || group.runs.iter().filter_map(|run| run.summary.as_ref());
            let is_best = ranked.len() > 1 && group.mean().is_some() && group.mean() == ranked[0].mean();
            let notes =
                Vec::from_iter(is_best.then(|| "best".to_owned()).into_iter().chain(group.setbacks()))
                    .join("; ");
            let epsilon = group.runs.iter().filter_map(|run| run.spent()?.epsilon).reduce(f64::max);
            let cells = [
                Some(group.name.clone()),
                group.mean().map(|mean| words::value(metric, mean)),
                Some(capitalised(&notes)).filter(|notes| !notes.is_empty()),
                Some(count(group.runs.len())),
                range.map(|(low, high)| {
                    format!("{} to {}", words::value(metric, low), words::value(metric, high))
                }),
                mean(summaries().map(|summary| summary.rounds.into()))
                    .map(|rounds| count(rounds.round() as u64)),
                mean(summaries().filter(|it| !it.secret).map(|it| it.bytes_up as f64))
                    .filter(|&bytes| bytes > 0.0)
                    .map(|bytes| amount(bytes, byte_unit)),
                epsilon.map(|epsilon| rounded_up(epsilon).to_string()),
            ];
            cells.to_vec()
        });
        let rows: Vec<Vec<Option<String>>> = rows.collect();
        let used = || (0..header.len()).filter(|&column| rows.iter().any(|row| row[column].is_some()));
        let body =
            rows.iter().map(|row| used().map(|column| row[column].clone().unwrap_or("–".into())).collect());
        std::iter::once(used().map(|column| header[column].clone()).collect()).chain(body).collect()
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let curves = |metric| {
            let of = |(colour, group): (usize, &Group<'a>)| {
                Vec::from_iter(
                    group
                        .runs
                        .iter()
                        .filter(|run| diverged_in(run).is_none())
                        .map(|run| Curve::held_out(&group.name, colour, run, metric)),
                )
            };
            self.groups.iter().enumerate().flat_map(of).collect()
        };
        let title =
            format!("{} compared", counted(self.groups.iter().map(|it| it.runs.len()).sum::<usize>(), "run"));
        let main = html! {
            header #result {
                h1 { (title) }
                p.lead { (self.verdict().unwrap_or_default()) }
                @for caution in self.cautions() { p.caution { (caution) } }
                (table(self.results()))
            }
            (learning::sections(self.metric, curves, html! {}))
            (section("differences", "Settings in which they differ", html! { div.words { (table(self.differences())) } }))
        };
        save(page(&title, main), path)
    }

    fn verdict(&self) -> Option<String> {
        let metric = self.metric?;
        let ranked =
            Vec::from_iter(self.ranked().into_iter().filter_map(|group| Some((group.mean()?, group))));
        let [(best, winner), (second, runner_up), ..] = ranked[..] else {
            let ((mean, group), name) = (ranked.first()?, words::metric(metric));
            let (mean, runs) = (words::value(metric, *mean), counted(group.results.len(), "run"));
            return Some(format!("The mean {name} of {runs} is {mean}."));
        };
        let ((low, high), (other_low, other_high)) = (winner.range()?, runner_up.range()?);
        let doubt = match winner.results.len().min(runner_up.results.len()) {
            1 => "With one seed, a small difference may be chance.",
            _ if low <= other_high && other_low <= high => {
                "Their seeds’ ranges overlap, so the difference may be chance."
            }
            _ => "Each figure is a mean over its seeds.",
        };
        let (name, [best, second]) =
            (words::metric(metric), [best, second].map(|value| words::value(metric, value)));
        Some(format!(
            "The best final {name} is {best}, with {}. Next is {second}, with {}. {doubt}",
            winner.name, runner_up.name
        ))
    }

    pub fn cautions(&self) -> Vec<&'static str> {
        let runs = || self.groups.iter().flat_map(|group| &group.runs);
        let tested = || runs().filter_map(|run| Some(run.summary.as_ref()?.test_examples));
        let cautions = [
            (
                runs().any(|run| run.notes.unscored != self.groups[0].runs[0].notes.unscored),
                "Some sites are missing from the scores of some runs, so these scores cannot be compared.",
            ),
            (
                runs().any(|run| run.job.plan.is_fleet()) && tested().min() != tested().max(),
                "A fleet is scored by the devices that are there, so these scores are not of the same examples.",
            ),
            (
                self.groups[0].settings.keys().any(|key| {
                    ["data.", "simulation.data", "simulation.sites"].iter().any(|it| key.starts_with(it))
                }) && (!self.groups[0].settings.contains_key("run")
                    || self.groups[0].settings.keys().any(|key| key.starts_with("data."))),
                "The runs read their data differently, so their scores may not be of the same examples.",
            ),
            (
                self.metric.is_some()
                    && self.groups.iter().any(|group| group.results.len() < group.runs.len()),
                "Some runs are unfinished, failed or lack this metric. The figures leave those out, and the charts leave out any that diverged.",
            ),
            (
                runs().any(|run| run.job.plan.is_simulated && run.job.plan.privacy.is_some()),
                "A simulation shows the true scores, which its ε does not cover.",
            ),
        ];
        cautions.into_iter().filter_map(|(applies, caution)| applies.then_some(caution)).collect()
    }

    fn differences(&self) -> Vec<Vec<String>> {
        let row = |name: &str, cell: &dyn Fn(&Group) -> String| {
            std::iter::once(shortened(name))
                .chain(self.groups.iter().map(|group| shortened(&cell(group))))
                .collect()
        };
        let each = |group: &Group, of: fn(&RunData) -> String| {
            Vec::from_iter(group.runs.iter().map(|run| of(run))).join(", ")
        };
        let mut rows = vec![row("", &|group| group.name.clone())];
        for key in self.groups[0].settings.keys().take(MAX_KEYS) {
            rows.push(row(key, &|group| group.settings[key].clone().unwrap_or("–".into())));
        }
        rows.push(row("seed", &|group| each(group, |run| run.job.settings.seed.to_string())));
        rows.push(row("folder", &|group| each(group, |run| run.name.clone())));
        // The longer side runs down the page.
        if self.groups.len() <= rows.len() {
            return rows;
        }
        (0..=self.groups.len())
            .map(|column| rows.iter().map(|row: &Vec<String>| row[column].clone()).collect())
            .collect()
    }
}

fn diverged_in(run: &RunData) -> Option<u32> {
    run.notes.failure.as_ref().filter(|_| run.summary.is_none())?.diverged_in
}

impl Group<'_> {
    /// What became of each run that has no summary.
    fn setbacks(&self) -> impl Iterator<Item = String> {
        self.runs.iter().filter(|run| run.summary.is_none()).map(|run| {
            let what = match diverged_in(run) {
                Some(round) => format!("diverged in round {}", count(round)),
                None if run.notes.failure.is_some() => {
                    format!("failed after {}", counted(run.rounds.len(), "round"))
                }
                None => "unfinished".into(),
            };
            if self.runs.len() > 1 { format!("seed {} {what}", run.job.settings.seed) } else { what }
        })
    }

    fn mean(&self) -> Option<f64> {
        mean(self.values())
    }

    fn range(&self) -> Option<(f64, f64)> {
        self.values().reduce(f64::min).zip(self.values().reduce(f64::max))
    }

    fn values(&self) -> impl Iterator<Item = f64> {
        self.results.iter().map(|(_, value)| *value)
    }
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

fn without_seeds(
    run: &RunData,
    keys: Vec<(String, String)>,
    splits_by_seed: bool,
) -> BTreeMap<String, String> {
    let mut settings = BTreeMap::from_iter(keys);
    settings.retain(|key, _| key != "seed" && !(splits_by_seed && key == "data.split_seed"));
    settings.insert("run".into(), if run.job.plan.is_simulated { "simulated" } else { "deployed" }.into());
    settings
}

fn name_by(settings: &BTreeMap<String, Option<String>>) -> Option<String> {
    let parts = settings.iter().map(|(key, value)| {
        let key = key.strip_prefix("training.").unwrap_or(key);
        value.as_ref().map_or(format!("no {key:.40}"), |value| format!("{key:.40} = {value:.30}"))
    });
    (1..=MAX_KEYS_IN_A_NAME).contains(&settings.len()).then(|| Vec::from_iter(parts).join(", "))
}
