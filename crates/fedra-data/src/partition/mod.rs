//! Deals the rows of one data set to simulated clients.

mod skew;

use std::borrow::Cow;

use rand::rngs::ChaCha8Rng;
use rand::seq::{SliceRandom, index};
use rand::{Rng, RngExt, SeedableRng};

use crate::error::DataError;

#[derive(Clone, Debug)]
pub struct Partition(Layout);

#[derive(Clone, Debug)]
enum Layout {
    Listed(Groups),
    /// Each client draws its own sample when asked, so clients cost no memory.
    Drawn {
        clients: usize,
        examples: usize,
        rows: usize,
        people: Option<Groups>,
        seed: [u8; 32],
    },
}

impl Partition {
    /// Deals rows evenly at random, keeping each person's rows on one client.
    ///
    /// With `examples`, each client instead draws that many rows, so clients may share rows. It
    /// then draws whole people, and takes only as many of the last one's rows as it still needs.
    pub fn iid(
        rows: usize,
        people: Option<&[u32]>,
        clients: usize,
        examples: Option<usize>,
        rng: &mut impl Rng,
    ) -> Result<Self, DataError> {
        let units = Groups::units(rows, people)?;
        let Some(examples) = examples else {
            check_enough(units.len(), people, clients, "clients")?;
            let mut order: Vec<usize> = (0..units.len()).collect();
            order.shuffle(rng);
            let rows_of = |client| units.rows_of(even_part(&order, client, clients));
            return Ok(Self::from_groups((0..clients).map(|client| sorted(rows_of(client).collect()))));
        };
        if clients == 0 {
            return Err(nobody());
        }
        if !(1..=rows).contains(&examples) {
            return Err(DataError::new(format!("a client cannot draw {examples} examples from {rows} rows"))
                .with_help(format!("set `examples` between 1 and {rows}")));
        }
        Ok(Self(Layout::Drawn { clients, examples, rows, people: people.map(|_| units), seed: rng.random() }))
    }

    /// Sorts rows by stratum, cuts them into equal shards and gives each client `per_client` of
    /// them at random (McMahan et al., 2017). A person sorts by their first row.
    pub fn shards(
        strata: &[u32],
        people: Option<&[u32]>,
        clients: usize,
        per_client: usize,
        rng: &mut impl Rng,
    ) -> Result<Self, DataError> {
        let units = Groups::units(strata.len(), people)?;
        let shards = clients.saturating_mul(per_client);
        check_enough(units.len(), people, shards, "shards")?;
        let mut order: Vec<usize> = (0..units.len()).collect();
        order.shuffle(rng);
        order.sort_by_key(|&unit| strata[units.get(unit)[0] as usize]);
        let mut deal: Vec<usize> = (0..shards).collect();
        deal.shuffle(rng);
        let rows_of = |&shard: &usize| units.rows_of(even_part(&order, shard, shards));
        Ok(Self::from_groups(
            deal.chunks(per_client).map(|hand| sorted(hand.iter().flat_map(rows_of).collect())),
        ))
    }

    pub fn from_groups(groups: impl IntoIterator<Item = Vec<u32>>) -> Self {
        let mut listed = Groups { rows: Vec::new(), ends: Vec::new() };
        for group in groups {
            listed.rows.extend(group);
            listed.ends.push(listed.rows.len());
        }
        Self(Layout::Listed(listed))
    }

    pub fn clients(&self) -> usize {
        match &self.0 {
            Layout::Listed(groups) => groups.len(),
            Layout::Drawn { clients, .. } => *clients,
        }
    }

    /// The rows of a client below [`clients`](Self::clients), the same on every call.
    pub fn rows(&self, client: usize) -> Cow<'_, [u32]> {
        let (examples, rows, people, seed) = match &self.0 {
            Layout::Listed(groups) => return Cow::Borrowed(groups.get(client)),
            Layout::Drawn { examples, rows, people, seed, .. } => (*examples, *rows, people, *seed),
        };
        let mut rng = ChaCha8Rng::from_seed(seed);
        rng.set_stream(client as u64);
        Cow::Owned(sorted(match people {
            None => index::sample(&mut rng, rows, examples).iter().map(|row| row as u32).collect(),
            Some(people) => {
                let drawn = index::sample(&mut rng, people.len(), examples.min(people.len())).into_vec();
                people.rows_of(&drawn).take(examples).collect()
            }
        }))
    }
}

/// Lists of rows, stored end to end.
#[derive(Clone, Debug)]
struct Groups {
    rows: Vec<u32>,
    ends: Vec<usize>,
}

impl Groups {
    /// What must stay together: each person's rows, or else single rows.
    fn units(rows: usize, people: Option<&[u32]>) -> Result<Self, DataError> {
        let count =
            u32::try_from(rows).map_err(|_| DataError::new("there are too many rows to partition"))?;
        let mut order: Vec<u32> = (0..count).collect();
        let Some(people) = people else { return Ok(Self { rows: order, ends: (1..=rows).collect() }) };
        if people.len() != rows {
            return Err(DataError::new(format!("{} subjects were given for {rows} rows", people.len())));
        }
        let person = |position: usize, order: &[u32]| order.get(position).map(|&row| people[row as usize]);
        order.sort_by_key(|&row| people[row as usize]);
        let ends = (1..=rows).filter(|&end| person(end, &order) != person(end - 1, &order)).collect();
        Ok(Self { rows: order, ends })
    }

    fn len(&self) -> usize {
        self.ends.len()
    }

    fn get(&self, group: usize) -> &[u32] {
        let start = group.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.rows[start..self.ends[group]]
    }

    fn rows_of(&self, groups: &[usize]) -> impl Iterator<Item = u32> {
        groups.iter().flat_map(|&group| self.get(group)).copied()
    }
}

fn even_part(items: &[usize], part: usize, parts: usize) -> &[usize] {
    let boundary = |part: usize| (items.len() as u64 * part as u64 / parts as u64) as usize;
    &items[boundary(part)..boundary(part + 1)]
}

fn sorted(mut rows: Vec<u32>) -> Vec<u32> {
    rows.sort_unstable();
    rows
}

fn check_enough(units: usize, people: Option<&[u32]>, parts: usize, what: &str) -> Result<(), DataError> {
    if parts == 0 {
        return Err(nobody());
    }
    if parts > units {
        let noun = if people.is_some() { "people" } else { "rows" };
        return Err(DataError::new(format!("{units} {noun} cannot fill {parts} {what}"))
            .with_help("use fewer clients, or an iid partition with `examples` so that clients share rows"));
    }
    Ok(())
}

fn nobody() -> DataError {
    DataError::new("the partition is empty").with_help("`clients` and `per_client` must be at least 1")
}
