//! Single records of the clients' data, and samples of them.

use std::collections::BTreeMap;

use fedra_core::{ClientId, Result, Stream};
use fedra_models::Subset;
use fedra_nn::{Inputs, Objective};
use rand::seq::{IndexedRandom, SliceRandom};

use crate::lab::Lab;

/// The most clients, and the most records of each side, in a sample.
const MAX_CLIENTS: usize = 2000;
const MAX_RECORDS: usize = 5000;

/// One row, image or line.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// Whose it is; zero in a test set that is nobody's.
    pub client: ClientId,
    pub row: u32,
    pub inputs: Inputs<'a>,
    pub targets: &'a [f32],
}

impl Record<'_> {
    pub fn target(&self) -> f32 {
        self.targets[self.row as usize]
    }

    /// What the model gets as input.
    pub fn values(&self, width: usize) -> Vec<f32> {
        let mut values = vec![0.0; width];
        self.inputs.copy_row(self.row, &mut values);
        values
    }

    pub fn alone(&self) -> Subset<'_> {
        Subset::new(self.inputs, self.targets, std::slice::from_ref(&self.row))
    }
}

/// Records that train the model and records that never do, each in random order.
#[derive(Default)]
pub struct Sample<'a> {
    pub trained: Vec<Record<'a>>,
    pub held_out: Vec<Record<'a>>,
}

impl<'a> Sample<'a> {
    /// Draws from these clients' records, and from the test set that is nobody's.
    pub fn of(lab: &Lab<'a>, clients: &[ClientId], random: &mut Stream) -> Result<Sample<'a>> {
        let mut sample = Sample::default();
        let add = |records: &mut Vec<Record<'a>>, client, all: Subset<'a>, rows: &[u32]| {
            let (Subset { inputs, targets, .. }, rows) =
                (all, Subset { rows, ..all }.usable_rows(lab.built.objective));
            records.extend(rows.into_iter().map(|row| Record { client, row, inputs, targets }));
        };
        for &client in clients.sample(random, MAX_CLIENTS) {
            let share = lab.sites.share(client);
            let all = share.dataset.subset(lab.built, &[])?;
            add(&mut sample.trained, client, all, &share.holdout.train);
            match share.dataset.own_test_set(lab.built)?.filter(|_| share.owns_test_set) {
                Some(own) => add(&mut sample.held_out, client, own, own.rows),
                None => add(&mut sample.held_out, client, all, &share.holdout.test),
            }
            // Clients that share rows can hold far more than the file does.
            if sample.trained.len() > 200 * MAX_RECORDS {
                break;
            }
        }
        if let Some(dataset) = lab.sites.central_test_set()
            && let Some(central) = dataset.own_test_set(lab.built)?
        {
            add(&mut sample.held_out, 0, central, central.rows);
        }
        for records in [&mut sample.trained, &mut sample.held_out] {
            *records = records.partial_shuffle(random, MAX_RECORDS).0.to_vec();
        }
        Ok(sample)
    }
}

/// Records by their class. Those of a regression are all of one.
pub struct Classes<'a> {
    objective: Objective,
    records: BTreeMap<u32, Vec<Record<'a>>>,
}

impl<'a> Classes<'a> {
    pub fn new(objective: Objective, records: &[Record<'a>]) -> Classes<'a> {
        let mut classes = Classes { objective, records: BTreeMap::new() };
        records.iter().for_each(|record| classes.like(record).push(*record));
        classes
    }

    /// The records of the same class as this one.
    pub fn like(&mut self, record: &Record) -> &mut Vec<Record<'a>> {
        let class = if self.objective == Objective::Regression { 0 } else { record.target() as u32 };
        self.records.entry(class).or_default()
    }
}
