//! One file or folder of examples, and the part of it that one client holds.

use std::sync::{Arc, OnceLock};

use fedra_core::{Error, Result, Seed, Stream, error};
use fedra_data::{Corpus, Encoded, Fractions, Holdout, Images, Lines, Table, TableSpec, TextSpec};
use fedra_job::settings::DEFAULT_TEST_FRACTION;
use fedra_job::{Job, table_spec, text_spec};
use fedra_nn::Inputs;
use fedra_privacy::{Digest, KeyedHash, SecretRng};
use rand::{Rng, SeedableRng};

use crate::boosters::Boosters;
use crate::examples::{Supply, data_error};
use crate::shape::{Built, Input};
use crate::subset::Subset;

/// A table, a folder of images or lines of text, read whole.
pub struct Dataset {
    pub contents: Contents,
    fractions: Fractions,
    splitter: Splitter,
    is_private: bool,
    /// The targets as a hostile client has them.
    flipped: OnceLock<Vec<f32>>,
    /// The first fault that showed only once a round used the data. It may quote cells.
    fault: OnceLock<Error>,
    pub(crate) boosters: Boosters,
}

pub enum Contents {
    Table { table: Box<Table>, encoded: OnceLock<Result<Encoded>> },
    Images { train: Pictures, test: Option<Pictures> },
    Text { table: Box<Table>, lines: Passage },
}

/// Where the randomness of a split comes from.
struct Splitter {
    seed: Seed,
    /// Without it, whoever has the job could aim a fraction at one person.
    secret: Option<KeyedHash>,
    /// Whether each person's side is drawn apart from all others'.
    is_by_person: bool,
}

impl Splitter {
    fn new(job: &Job, secret: Option<&KeyedHash>) -> Splitter {
        Splitter {
            seed: Seed(job.settings.data.split_seed.unwrap_or(job.settings.seed)),
            secret: secret.filter(|_| job.plan.isolates_rows()).cloned(),
            is_by_person: job.plan.isolates_rows() && job.plan.record_privacy().is_some(),
        }
    }

    fn derive(&self, purpose: &str, name: &str) -> Digest {
        let public = self.seed.derive(purpose, name, 0);
        self.secret.as_ref().map_or(Digest(public), |secret| secret.of("split", &public))
    }
}

/// Images with their classes as the engine takes them.
pub struct Pictures {
    pub images: Arc<Images>,
    targets: Vec<f32>,
    all_rows: Vec<u32>,
}

/// One client's rows of a dataset.
#[derive(Clone)]
pub struct Share<'a> {
    pub dataset: &'a Dataset,
    pub holdout: std::borrow::Cow<'a, Holdout>,
    /// Whether the folder's own test set is this client's, rather than the simulator's.
    pub owns_test_set: bool,
    /// Whether it trains on wrong labels: the classes in reverse, or a number mirrored about the mean.
    pub flips_labels: bool,
}

impl Dataset {
    /// A site's `secret` keys the split of a private job. A simulation has none.
    pub fn of(supply: Supply, job: &Job, secret: Option<&KeyedHash>) -> Result<Dataset> {
        let isolates_rows = job.plan.isolates_rows();
        let path = supply.name();
        let contents = match table_spec(&job.settings) {
            Some(spec) => {
                let spec = TableSpec { isolates_rows, ..spec };
                let table = if job.plan.record_privacy().is_some() {
                    Table::read_every_row(supply.rows()?, &spec)
                } else {
                    Table::read(supply.rows()?, &spec)
                };
                let table = Box::new(table.map_err(data_error)?);
                Contents::Table { table, encoded: OnceLock::new() }
            }
            None if let Some(spec) = text_spec(&job.settings) => {
                let Corpus { lines, table } =
                    Corpus::read(supply.rows()?, &TextSpec { isolates_rows, ..spec }).map_err(data_error)?;
                Contents::Text { table: Box::new(table), lines: Passage::new(lines) }
            }
            None => {
                let (train, test) = supply.labelled_images()?;
                check_classes(job, &train.labels, path)?;
                // A simulated client's own model is scored on rows like its own, which the folder's test set is not.
                let test = test.filter(|_| {
                    !(job.training.personal.is_on() && job.settings.simulation.partition.is_some())
                });
                Contents::Images { train: Pictures::new(train), test: test.map(Pictures::new) }
            }
        };
        let has_own_test_set = matches!(contents, Contents::Images { test: Some(_), .. });
        if has_own_test_set && job.settings.data.test_fraction.is_some_and(|share| share > 0.0) {
            let problem = format!("has no effect, because {} has its own test set", path.display());
            return Err(job.error("data.test_fraction", problem).help("remove it"));
        }
        Ok(Dataset {
            contents,
            fractions: fractions(job, has_own_test_set),
            splitter: Splitter::new(job, secret),
            flipped: OnceLock::new(),
            is_private: job.plan.privacy.is_some(),
            fault: OnceLock::new(),
            boosters: Boosters::default(),
        })
    }

    pub fn table(&self) -> Option<&Table> {
        match &self.contents {
            Contents::Table { table, .. } | Contents::Text { table, .. } => Some(table),
            Contents::Images { .. } => None,
        }
    }

    /// The number of rows, without a folder's own test set.
    pub fn rows(&self) -> usize {
        match &self.contents {
            Contents::Table { table, .. } | Contents::Text { table, .. } => table.rows(),
            Contents::Images { train, .. } => train.all_rows.len(),
        }
    }

    /// For each row, a key that sorts rows by label.
    pub fn strata(&self) -> Vec<u32> {
        match &self.contents {
            Contents::Table { table, .. } | Contents::Text { table, .. } => table.strata(),
            Contents::Images { train, .. } => train.images.labels.iter().map(|&label| label.into()).collect(),
        }
    }

    /// Each row's place along a random direction through its features.
    pub fn project(&self, stream: &mut Stream) -> Vec<f32> {
        use rand::RngExt;

        match &self.contents {
            Contents::Table { table, .. } | Contents::Text { table, .. } => table.project(stream),
            Contents::Images { train, .. } => {
                let direction: Vec<f32> =
                    (0..train.images.image_size()).map(|_| stream.random_range(-1.0..1.0)).collect();
                let along = |image: &[u8]| {
                    image.iter().zip(&direction).map(|(&pixel, weight)| f32::from(pixel) * weight).sum()
                };
                train.images.pixels.chunks(direction.len().max(1)).map(along).collect()
            }
        }
    }

    /// Splits the `rows` of the client of this name.
    pub fn hold_out(&self, client: &str, rows: &[u32]) -> Holdout {
        let stream = || Stream::from_seed(self.splitter.derive("split", client).0);
        // The client's name is left out, so that under one key a person falls on the same side everywhere.
        let subject_hash = |subject: &str| self.splitter.derive("subject", subject).short();
        match &self.contents {
            _ if self.fractions.test >= 1.0 => Holdout { test: rows.to_vec(), ..Holdout::default() },
            _ if self.splitter.is_by_person && !self.table().is_some_and(Table::has_split_column) => {
                let mut coins = SecretRng::from_seed(self.splitter.derive("rows", client).0);
                let subject = |row| self.table().and_then(|table| table.subject(row));
                fedra_data::hold_out_one_by_one(
                    rows,
                    |row| subject(row).map_or_else(|| coins.next_u64(), subject_hash),
                    self.fractions,
                )
            }
            Contents::Text { table, .. } if !table.splits_by_column() => {
                fedra_data::hold_out_last(rows, self.fractions)
            }
            // Stratifying would let one person's label decide which other people are trained on.
            _ if self.is_private && !self.table().is_some_and(Table::splits_by_column) => {
                fedra_data::hold_out_by_class(rows, |_| 0, self.fractions, &mut stream())
            }
            Contents::Table { table, .. } | Contents::Text { table, .. } => {
                table.hold_out(rows, self.fractions, &mut stream(), subject_hash)
            }
            Contents::Images { .. } if !self.holds_rows_out() => {
                Holdout { train: rows.to_vec(), ..Holdout::default() }
            }
            Contents::Images { train, .. } => {
                let class_of = |row: u32| train.images.labels[row as usize].into();
                fedra_data::hold_out_by_class(rows, class_of, self.fractions, &mut stream())
            }
        }
    }

    /// The rows of the file, and those that each of the job's conditions left. Empty without any.
    pub fn flow(&self) -> Vec<u64> {
        self.table().map_or(Vec::new(), |table| table.flow.counts())
    }

    /// Changes when the data does. A table file's own bytes say nothing of its rows.
    pub fn digest(&self, supply: Supply) -> Result<Digest> {
        match &self.contents {
            Contents::Table { table, .. } if supply.is_indirect() => Ok(Digest::of(table.contents())),
            Contents::Text { table, lines } if supply.is_indirect() => {
                Ok(Digest::of(table.contents().chain([lines.lines.bytes()])))
            }
            _ => supply.digest(),
        }
    }

    /// The share of the rows that are meant for training.
    pub fn training_share(&self) -> f64 {
        1.0 - self.fractions.test - self.fractions.validation
    }

    /// The rows of the whole file, whichever of them the job leaves out.
    pub fn file_rows(&self) -> usize {
        self.table().map_or(self.rows(), |table| table.file_rows)
    }

    /// Splits every row, for a site that holds the whole file.
    pub fn hold_out_all(&self, client: &str) -> Holdout {
        self.hold_out(client, &(0..self.rows() as u32).collect::<Vec<_>>())
    }

    pub fn has_own_test_set(&self) -> bool {
        matches!(self.contents, Contents::Images { test: Some(_), .. })
    }

    /// Whether clients set any of their rows aside.
    pub fn holds_rows_out(&self) -> bool {
        self.fractions.test + self.fractions.validation > 0.0
    }

    pub fn subset<'a>(&'a self, built: &Built, rows: &'a [u32]) -> Result<Subset<'a>> {
        match (&self.contents, &built.description.input) {
            (Contents::Table { table, encoded }, Input::Encoding(encoding)) => {
                let encoded = encoded.get_or_init(|| table.encode(encoding).map_err(data_error));
                Ok(Subset::of_table(encoded.as_ref().map_err(Error::clone)?, rows))
            }
            (Contents::Images { train, .. }, _) => Ok(Subset { rows, ..train.all(built)? }),
            (Contents::Text { lines, .. }, Input::Text(_)) => Ok(lines.subset(rows)),
            _ => Err(Error::new("the model takes another format of data than this")),
        }
    }

    pub fn own_test_set(&self, built: &Built) -> Result<Option<Subset<'_>>> {
        match &self.contents {
            Contents::Images { test: Some(test), .. } => test.all(built).map(Some),
            _ => Ok(None),
        }
    }

    /// What the file's owner should know about how it was read.
    pub fn warnings(&self) -> Vec<String> {
        self.table().map_or(Vec::new(), |table| table.warnings().to_vec())
    }

    /// What the file's owner should know about how the model's encoding took it, once it has.
    pub fn encoding_warnings(&self) -> &[String] {
        match &self.contents {
            Contents::Table { encoded, .. } => match encoded.get() {
                Some(Ok(encoded)) => &encoded.warnings,
                _ => &[],
            },
            Contents::Images { .. } | Contents::Text { .. } => &[],
        }
    }

    pub fn note_fault(&self, fault: Error) {
        let _ = self.fault.set(fault);
    }

    /// Fails if a round has found this data unusable.
    pub fn check(&self) -> Result<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }
}

impl Pictures {
    pub fn new(images: impl Into<Arc<Images>>) -> Pictures {
        let images = images.into();
        let targets = images.labels.iter().map(|&label| label.into()).collect();
        Pictures { targets, all_rows: (0..images.count() as u32).collect(), images }
    }

    /// Every image, as inputs to `built`.
    pub fn all(&self, built: &Built) -> Result<Subset<'_>> {
        match &built.description.input {
            Input::Images(shape) if shape.size == self.images.shape() => {
                Ok(Subset::new(Inputs::Pixels(&self.images.pixels), &self.targets, &self.all_rows))
            }
            Input::Images(shape) => Err(error!(
                "the images have channels, height and width {:?}, but the model takes {:?}",
                self.images.shape(),
                shape.size
            )),
            Input::Encoding(_) => Err(Error::new("the model takes a table, but the data is images")),
            Input::Text(_) => Err(Error::new("the model takes text, but the data is images")),
        }
    }
}

/// Lines as the engine takes them.
#[derive(Clone, Default)]
pub struct Passage {
    lines: Lines,
    /// Zeros: a line has no class, and so none that the model lacks.
    targets: Vec<f32>,
}

impl Passage {
    pub fn new(lines: Lines) -> Passage {
        Passage { targets: vec![0.0; lines.count()], lines }
    }

    /// Adds a line, and returns its row.
    pub fn push(&mut self, line: &[u8]) -> Result<u32> {
        self.lines.push(line).map_err(data_error)?;
        self.targets.push(0.0);
        Ok(self.targets.len() as u32 - 1)
    }

    /// Adds a row of other lines, and returns its row here.
    pub fn copy(&mut self, inputs: Inputs, row: u32) -> Result<u32> {
        let with_breaks = inputs.sequences(&[row])[0];
        self.push(&with_breaks[1..with_breaks.len() - 1])
    }

    pub fn subset<'a>(&'a self, rows: &'a [u32]) -> Subset<'a> {
        let inputs = Inputs::Sequences { symbols: self.lines.bytes(), bounds: self.lines.bounds() };
        Subset::new(inputs, &self.targets, rows)
    }
}

impl Share<'_> {
    /// What the client of this name should know before it answers the survey.
    pub fn warnings(&self, name: &str) -> Vec<String> {
        Vec::from_iter(self.exposes_individuals().then(|| Share::exposure_warning(name)))
    }

    /// Whether its survey sums cover too few people to hide them.
    pub fn exposes_individuals(&self) -> bool {
        let Contents::Table { table, .. } = &self.dataset.contents else { return false };
        !self.dataset.is_private && table.exposes_individuals(&self.holdout.train)
    }

    /// The training rows of each person. Without a `subject`, each row is one.
    pub fn people(&self) -> Vec<Vec<u32>> {
        let mut people = std::collections::BTreeMap::<_, Vec<u32>>::new();
        for &row in &self.holdout.train {
            let subject = self.dataset.table().and_then(|table| table.subject(row));
            people.entry(subject.ok_or(row)).or_default().push(row);
        }
        people.into_values().collect()
    }

    /// For each person who has test rows and no training row, their places among the test rows.
    pub fn held_out_people(&self) -> Vec<Vec<usize>> {
        let person = |&row: &u32| self.dataset.table().and_then(|table| table.subject(row)).ok_or(row);
        let mut people = std::collections::BTreeMap::<_, Vec<usize>>::new();
        self.holdout
            .test
            .iter()
            .enumerate()
            .for_each(|(place, row)| people.entry(person(row)).or_default().push(place));
        self.holdout.train.iter().for_each(|row| _ = people.remove(&person(row)));
        people.into_values().collect()
    }

    /// Whether `rows` are those of at least so many people.
    pub fn has_people(&self, rows: &[u32], count: u32) -> bool {
        let (table, mut people) = (self.dataset.table(), std::collections::BTreeSet::new());
        let person = |&row: &u32| table.and_then(|table| table.subject(row)).ok_or(row);
        count == 0
            || rows.iter().map(person).any(|person| people.insert(person) && people.len() >= count as usize)
    }

    /// The warning about `clients` whose shares [expose individuals](Self::exposes_individuals).
    pub fn exposure_warning(clients: &str) -> String {
        format!(
            "{clients}: fewer than `min_count` people to train on, so the survey's sums can give away their own \
             values; declare `ranges` for every number and date column, and no sums are sent"
        )
    }

    pub fn train(&self, built: &Built) -> Result<Subset<'_>> {
        let subset = self.dataset.subset(built, &self.holdout.train)?;
        let mirror = match built.objective {
            _ if !self.flips_labels => return Ok(subset),
            fedra_nn::Objective::Binary => 1.0,
            fedra_nn::Objective::Multiclass { classes } => classes as f32 - 1.0,
            fedra_nn::Objective::Regression => 0.0,
        };
        let flipped = || subset.targets.iter().map(|target| mirror - target).collect();
        Ok(Subset { targets: self.dataset.flipped.get_or_init(flipped), ..subset })
    }

    pub fn validation(&self, built: &Built) -> Result<Subset<'_>> {
        self.dataset.subset(built, &self.holdout.validation)
    }

    pub fn test_rows(&self) -> usize {
        match &self.dataset.contents {
            Contents::Images { test: Some(own), .. } if self.owns_test_set => own.all_rows.len(),
            _ => self.holdout.test.len(),
        }
    }

    pub fn test(&self, built: &Built) -> Result<Subset<'_>> {
        match self.dataset.own_test_set(built)?.filter(|_| self.owns_test_set) {
            Some(own) => Ok(own),
            None => self.dataset.subset(built, &self.holdout.test),
        }
    }
}

fn fractions(job: &Job, has_own_test_set: bool) -> Fractions {
    let data = &job.settings.data;
    let default = if has_own_test_set { 0.0 } else { DEFAULT_TEST_FRACTION };
    Fractions {
        test: data.test_fraction.unwrap_or(default),
        validation: data.validation_fraction.unwrap_or(0.0),
    }
}

/// A class beyond the declared ones would be skipped in silence, since no survey counts it.
fn check_classes(job: &Job, labels: &[u8], path: &std::path::Path) -> Result<()> {
    match job.settings.data.classes.zip(labels.iter().max()) {
        Some((classes, &highest)) if usize::from(highest) >= classes => {
            let problem =
                format!("{} has the label {highest}, and the job has {classes} classes", path.display());
            Err(Error::invalid_data(problem).help("set `data.classes`"))
        }
        _ => Ok(()),
    }
}
