//! The people behind the figures that a built-in model sends without noise.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use fedra_core::{EXAMPLES, Exposure, Group, Sketch, Topic};
use fedra_data::Trace;
use fedra_job::settings::Task;
use fedra_job::{ClassWeight, Folds, Job};
use fedra_learn::Effort;
use fedra_privacy::Digest;

use crate::Share;
use crate::people::{People, Scrutiny, describe_flow};
use crate::scores::errors;

/// A class that weighs this many times less than another is as good as left out.
const MAX_WEIGHT_RATIO: f64 = 1e3;

/// With this much decay in each step, an update is mostly that of its last batches.
const STRONG_DECAY: f64 = 0.1;

/// What `job` would send of `share` without noise.
pub fn exposure(job: &Job, share: &Share, scrutiny: Scrutiny) -> Exposure {
    let Scrutiny { site, secret, min_count, shares_metrics, relies_on_noise, .. } = scrutiny;
    let (table, holdout, hash) =
        (share.dataset.table(), &share.holdout, |text: &str| secret.of("value", text.as_bytes()).short());
    let has_labels = table.filter(|_| job.settings.data.has_labels());
    let tracer = Tracer {
        people: People::new(job, table, scrutiny),
        label: has_labels.map(|table| table.label_trace(hash)),
        features: table.map(|table| table.feature_traces(hash)).unwrap_or_default(),
        min_count,
    };
    let (trains, evaluates) =
        (job.plan.rounds > 0 && !relies_on_noise, shares_metrics && job.plan.shares_metrics());
    // A job that only scores a model of somebody else's making may still survey the training rows.
    let groups: [(bool, &str, &[u32], &[&str]); 4] = [
        (trains || job.plan.privacy.is_none(), "training rows", &holdout.train, &[]),
        (evaluates, "validation rows", &holdout.validation, &["validation/*"]),
        (evaluates, "test rows", &holdout.test, &["test/*", errors::LANES, EXAMPLES]),
        // To withhold a noisy sum for having few people would tell that without noise.
        (job.plan.has_noisy_metrics() && !relies_on_noise, "test rows", &holdout.test, &[]),
    ];
    let sent = groups.into_iter().filter(|(is_sent, ..)| *is_sent);
    let mut exposure = Exposure {
        groups: sent.map(|(_, name, rows, lanes)| tracer.group(name, rows, lanes)).collect(),
        site_people: share.dataset.file_rows(),
        ..Exposure::default()
    };
    let (data, is_counted) = (&job.settings.data, job.plan.privacy.is_none());
    if let Some(table) = table.filter(|_| !data.include.0.is_empty() && is_counted) {
        exposure.subsets = tracer.people.flow(&table.flow);
    }
    if !relies_on_noise {
        exposure.aims.extend(tracer.people.aims(share.dataset.rows(), share.dataset.file_rows()));
    }
    if trains {
        let folds = match job.settings.evaluation.folds {
            Some(Folds::Count(count)) => (1..=count).map(|number| number.to_string()).collect(),
            folds => Vec::from_iter(folds.map(|_| site.to_owned())),
        };
        let mut trainings = vec![Cow::Borrowed(&**holdout)];
        for (fold, own) in
            folds.iter().filter_map(|fold| Some((fold, share.without_fold(job, fold, site)?.holdout)))
        {
            exposure.subsets.push(tracer.people.members(&format!("rows in the fold {fold}"), &own.test));
            exposure
                .subsets
                .push(tracer.people.members(&format!("rows outside the fold {fold}"), &own.train));
            trainings.push(own);
        }
        // The folds train on these too, so the kept model's sums can be subtracted from theirs.
        let held_out = [&holdout.test[..], &holdout.validation].concat();
        exposure
            .subsets
            .extend((!folds.is_empty()).then(|| tracer.people.members("held-out rows", &held_out)));

        for rows in trainings.iter().map(|it| &it.train) {
            exposure
                .aims
                .extend(aims(job, rows.len(), min_count).into_iter().chain(tracer.small_class(job, rows)));
        }
        let mut seen = BTreeSet::new();
        exposure.aims.retain(|aim| seen.insert(aim.clone()));
        exposure.subsets.extend(
            first_turn(job, site, &holdout.train).map(|rows| tracer.people.members("rows in a turn", &rows)),
        );
    }
    exposure
}

/// The rows of the site's first turn, if that is less than a pass. The job's seed says which they are.
fn first_turn(job: &Job, site: &str, rows: &[u32]) -> Option<Vec<u32>> {
    let (local, mut used) = (&job.training.local, Vec::new());
    (local.steps(rows.len()).saturating_mul(local.batch_size?) < rows.len()).then_some(())?;
    let Ok(()) = local.for_each_batch(rows, &mut job.plan.seed.stream("shuffle", site, 1), |batch| {
        used.extend_from_slice(batch);
        Ok::<_, Infallible>(())
    });
    Some(used)
}

/// Ways in which a job can make an update rest on a few of many rows.
fn aims(job: &Job, rows: usize, min_count: usize) -> Vec<String> {
    let (local, mut aims) = (&job.training.local, Vec::new());
    if job.has_trees() && !job.hides_sites() {
        aims.push("No secure sum hides its trees' histograms, which show single rows.".into());
    }
    if let (Effort::Steps(steps), Some(batch_size)) = (local.effort, local.batch_size)
        && let rows = (steps as usize).saturating_mul(batch_size)
        && rows < min_count
    {
        aims.push(format!(
            "Its `steps` times its `batch_size` is {rows}, so each update comes from only that many rows."
        ));
    }
    let batch_size = local.batch_size.unwrap_or(rows).min(rows).max(1);
    let decay = local.schedule.highest(local.learning_rate)
        * (local.weight_decay + job.settings.training.proximal_mu.unwrap_or(0.0));
    // A batch counts as much as any other, however few rows are left for it.
    let stands_out = decay >= STRONG_DECAY || (local.steps(rows) == 2 && job.plan.secure.is_none());
    let last_batch = (rows + batch_size - 1) % batch_size + 1;
    if stands_out && rows > batch_size && last_batch < min_count {
        aims.push(format!(
            "Its last batch has only {last_batch} of the rows, and makes up much of each update."
        ));
    }
    if let Some(ClassWeight::Given(weights)) = &job.settings.training.class_weight {
        let all = || weights.values().copied().chain([1.0]);
        if all().fold(0.0, f64::max) > MAX_WEIGHT_RATIO * all().fold(f64::MAX, f64::min) {
            aims.push(
                "Its `class_weight` all but leaves a class out, so an update may come from a few rows."
                    .into(),
            );
        }
    }
    aims
}

struct Tracer<'a> {
    people: People<'a>,
    label: Option<Trace<'a>>,
    features: Vec<Trace<'a>>,
    min_count: usize,
}

impl Tracer<'_> {
    /// An update's sum for a class can be told apart from the rest. A secure sum hides it among the other sites',
    /// if the survey finds that they have enough of that class.
    fn small_class(&self, job: &Job, rows: &[u32]) -> Option<String> {
        let is_pooled =
            job.hides_sites() && job.plan.privacy.is_none() && job.settings.model.initial.is_none();
        let label =
            self.label.as_ref().filter(|_| !is_pooled && job.settings.data.task != Some(Task::Regression))?;
        let mut classes = BTreeMap::<u64, BTreeSet<u64>>::new();
        for (&row, person) in rows.iter().zip(self.people.bases(rows).pop()?.1) {
            label.of(row).into_iter().for_each(|class| _ = classes.entry(class).or_default().insert(person));
        }
        let fewest = classes
            .values()
            .map(BTreeSet::len)
            .min()
            .filter(|&it| it < self.min_count && classes.len() > 1)?;
        Some(format!("One class of `{}` has only {fewest} of the people that it trains on.", label.name))
    }

    fn group(&self, name: &str, rows: &[u32], lanes: &'static [&'static str]) -> Group {
        let bases = self.people.bases(rows);
        let people = &bases[bases.len() - 1].1;
        let count = |has: &dyn Fn(u32) -> bool| {
            rows.iter()
                .zip(people)
                .filter(|(row, _)| has(**row))
                .map(|(_, person)| person)
                .collect::<BTreeSet<_>>()
                .len()
        };
        // The survey sums a column only over a crowd. Other columns go only into the model, all together.
        let is_surveyed =
            |trace: &&Trace| lanes.is_empty() && trace.is_summed && self.has_crowd(trace, rows, people);
        let surveyed: Vec<_> = self.features.iter().chain(&self.label).filter(is_surveyed).collect();
        let mut sketches = BTreeMap::new();
        for (basis, people) in &bases {
            let mut add = |about: String, basis: String, value: &dyn Fn(u32) -> Option<u64>| {
                let mut sketch = Sketch::default();
                rows.iter()
                    .zip(people)
                    .for_each(|(&row, &person)| value(row).into_iter().for_each(|it| sketch.add(person, it)));
                sketches.insert(Topic { about, basis }, sketch);
            };
            add(String::new(), basis.clone(), &|_| Some(0));
            for trace in &surveyed {
                add(format!("who has a value for `{}`", trace.name), basis.clone(), &|row| {
                    trace.of(row).and(Some(0))
                });
            }
            if let Some(label) = &self.label {
                add(format!("their `{}`", label.name), basis.clone(), &|row| label.of(row));
                let columns =
                    Digest::of(self.features.iter().chain([label]).map(|trace| trace.name.as_bytes()));
                add("their features".into(), format!("{basis} {columns:.16} {name}"), &|row| {
                    Some(self.cells(row))
                });
            }
        }
        let usable = count(&|row| self.label.as_ref().is_none_or(|label| label.of(row).is_some()));
        let people = if usable > 0 { usable } else { count(&|_| true) };
        Group { name: name.into(), people, lanes, sketches }
    }

    fn has_crowd(&self, trace: &Trace, rows: &[u32], people: &[u64]) -> bool {
        let (mut crowd, mut filled) =
            (BTreeSet::new(), rows.iter().zip(people).filter(|(row, _)| trace.of(**row).is_some()));
        filled.any(|(_, person)| crowd.insert(person) && crowd.len() >= self.min_count)
    }

    /// A number that changes with any of a row's features.
    fn cells(&self, row: u32) -> u64 {
        let cells = self.features.iter().map(|trace| trace.of(row).unwrap_or(u64::MAX));
        cells.fold(0, |sum: u64, cell| (sum.rotate_left(23) ^ cell).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }
}

/// What a job would do with `share`, for the site's steward. It may quote cells.
pub fn describe_share(job: &Job, share: &Share) -> Vec<String> {
    let (train, validation, test) =
        (share.holdout.train.len(), share.holdout.validation.len(), share.test_rows());
    let people = job
        .settings
        .data
        .subject
        .as_ref()
        .map_or(String::new(), |_| format!(" of {} people", share.people().len()));
    let mut notes = describe_flow(job, &share.dataset.flow());
    notes.push(format!(
        "It trains on {train} rows{people}, and holds out {validation} to validate and {test} to test."
    ));
    if let Some(table) = share.dataset.table().filter(|_| job.plan.privacy.is_none()) {
        let names = table.revealed_values(&share.holdout.train).into_iter();
        notes.extend(names.map(|(column, values)| {
            format!("Its survey names these values of `{column}`: {}.", values.join(", "))
        }));
    }
    notes
}
