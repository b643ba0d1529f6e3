//! Deals the rows of one data set to simulated clients.

mod skew;

use std::borrow::Cow;

use rand::rngs::ChaCha8Rng;
use rand::seq::{SliceRandom, index};
use rand::{Rng, RngExt, SeedableRng};

use crate::error::{DataError, Result, fault};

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

/// Deals rows to so many clients, and keeps each person's rows on one of them.
pub struct Dealer {
    /// What must stay together: each person's rows, or else single rows.
    units: Groups,
    has_people: bool,
    clients: usize,
}

impl Dealer {
    pub fn new(rows: usize, people: Option<&[u32]>, clients: usize) -> Result<Dealer> {
        Ok(Dealer { units: Groups::units(rows, people)?, has_people: people.is_some(), clients })
    }

    /// Deals rows evenly at random.
    ///
    /// With `examples`, each client instead draws that many rows, so clients may share rows. It
    /// then draws whole people, and takes only as many of the last one's rows as it still needs.
    pub fn iid(self, examples: Option<usize>, rng: &mut impl Rng) -> Result<Partition> {
        let (rows, clients) = (self.units.rows.len(), self.clients);
        let Some(examples) = examples else {
            self.check_enough(clients, "clients")?;
            return Ok(self.in_even_parts(&self.shuffled(rng)));
        };
        if clients == 0 {
            return Err(nobody());
        }
        if !(1..=rows).contains(&examples) {
            return Err(fault!("a client cannot draw {examples} examples from {rows} rows")
                .with_help(format!("set `examples` between 1 and {rows}")));
        }
        let people = self.has_people.then_some(self.units);
        Ok(Partition(Layout::Drawn { clients, examples, rows, people, seed: rng.random() }))
    }

    /// Sorts rows by stratum, cuts them into equal shards and gives each client `per_client` of
    /// them at random (McMahan et al., 2017). A person sorts by their first row.
    pub fn shards(self, strata: &[u32], per_client: usize, rng: &mut impl Rng) -> Result<Partition> {
        let (units, shards) = (&self.units, self.clients.saturating_mul(per_client));
        self.check_enough(shards, "shards")?;
        let mut order = self.shuffled(rng);
        order.sort_by_key(|&unit| strata[units.get(unit)[0] as usize]);
        let mut deal: Vec<usize> = (0..shards).collect();
        deal.shuffle(rng);
        let rows_of = |&shard: &usize| units.rows_of(even_part(&order, shard, shards));
        let hands = deal.chunks(per_client).map(|hand| sorted(hand.iter().flat_map(rows_of).collect()));
        Ok(Partition::from_groups(hands))
    }

    fn shuffled(&self, rng: &mut impl Rng) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.units.len()).collect();
        order.shuffle(rng);
        order
    }

    fn in_even_parts(&self, order: &[usize]) -> Partition {
        let rows_of = |client| self.units.rows_of(even_part(order, client, self.clients));
        Partition::from_groups((0..self.clients).map(|client| sorted(rows_of(client).collect())))
    }

    fn check_enough(&self, parts: usize, what: &str) -> Result<()> {
        let (units, noun) = (self.units.len(), if self.has_people { "people" } else { "rows" });
        if parts > units {
            return Err(fault!("{units} {noun} cannot fill {parts} {what}").with_help(
                "use fewer clients, or an iid partition with `examples` so that clients share rows",
            ));
        }
        if parts == 0 { Err(nobody()) } else { Ok(()) }
    }
}

impl Partition {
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
    fn units(rows: usize, people: Option<&[u32]>) -> Result<Self> {
        let count =
            u32::try_from(rows).map_err(|_| DataError::new("there are too many rows to partition"))?;
        let mut order: Vec<u32> = (0..count).collect();
        let Some(people) = people else { return Ok(Self { rows: order, ends: (1..=rows).collect() }) };
        if people.len() != rows {
            return Err(fault!("{} subjects were given for {rows} rows", people.len()));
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

fn nobody() -> DataError {
    DataError::new("the partition is empty").with_help("`clients` and `per_client` must be at least 1")
}
