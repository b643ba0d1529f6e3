//! Who masks with whom, and how many shares give back a secret.

use super::Position;

/// Up to this many members, each masks with all the others.
const COMPLETE_UP_TO: u32 = 100;
/// Shares are points of GF(256), so a secret can have 255 holders: a member and this many neighbours.
const MAX_NEIGHBOURS: u32 = 254;
const DEFAULT_CORRUPTION: f64 = 0.05;
/// The share of the members that may drop out, unless the job says.
pub const DEFAULT_DROPOUT: f64 = 0.3;
/// The chances, for one sum on a sparse graph, that an input is exposed and that the sum is lost.
const EXPOSURE: f64 = 1.0 / (1u64 << 40) as f64;
const LOSS: f64 = 1.0 / (1u64 << 20) as f64;

/// Members on a ring, each joined to its nearest `neighbours`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Graph {
    pub size: u32,
    /// The neighbours of each.
    pub neighbours: u32,
    /// The shares that give back a secret.
    pub threshold: u32,
}

impl Graph {
    /// Whether everyone is everyone's neighbour. Only then does the protocol withstand a lying coordinator.
    pub fn is_complete(self) -> bool {
        self.neighbours + 1 == self.size
    }

    /// The lowest threshold at which a complete graph withstands almost a third of its members colluding.
    pub fn usual_threshold(size: u32) -> u32 {
        2 * size / 3 + 1
    }

    /// How many members of a complete graph can side with a lying coordinator while every other input stays hidden, if
    /// a sum needs `minimum` inputs. One more could sign two lists of survivors, or be all the rest of a sum.
    pub fn colluders_withstood(self, minimum: usize) -> usize {
        let (size, threshold) = (self.size as usize, self.threshold as usize);
        (2 * threshold).saturating_sub(size + 1).min(threshold.max(minimum).saturating_sub(2))
    }

    /// The members that hold shares of the secrets of `owner`: itself and its neighbours.
    pub fn holders(self, owner: Position) -> impl Iterator<Item = Position> {
        let first = self.first_holder(owner);
        (0..=self.neighbours).map(move |slot| (first + slot) % self.size)
    }

    pub(super) fn holders_each(self) -> usize {
        self.neighbours as usize + 1
    }

    /// The place of `holder` among the holders of `owner`.
    pub(super) fn slot(self, owner: Position, holder: Position) -> Option<usize> {
        let slot =
            (holder < self.size).then(|| (holder + self.size - self.first_holder(owner)) % self.size)?;
        (slot <= self.neighbours).then_some(slot as usize)
    }

    fn first_holder(self, owner: Position) -> Position {
        if self.is_complete() { 0 } else { (owner + self.size - self.neighbours / 2) % self.size }
    }
}

/// A job's wishes for the graph. Every party works out the graph from them, so nobody is told a threshold.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GraphRule {
    pub neighbours: Option<u32>,
    pub threshold: Option<u32>,
    /// The share of the members that may collude with the coordinator.
    pub corruption: Option<f64>,
    /// The share of the members that may drop out of a sum.
    pub dropout: Option<f64>,
}

impl GraphRule {
    /// The members of a cohort of `size` that may collude with the coordinator.
    pub fn colluders(&self, size: u32) -> usize {
        let default = if size > COMPLETE_UP_TO { DEFAULT_CORRUPTION } else { 0.0 };
        (self.corruption.unwrap_or(default) * f64::from(size)).ceil() as usize
    }

    /// The graph for a cohort of `size`, or why there is no sound one.
    pub fn graph(&self, size: u32) -> Result<Graph, String> {
        if !(2..=1 << 24).contains(&size) {
            return Err(format!("a secure sum cannot have {size} members"));
        }
        let neighbours = match self.neighbours {
            Some(neighbours) => neighbours.min(size - 1),
            None if size <= COMPLETE_UP_TO || self.threshold.is_some() => size - 1,
            None => return self.smallest_safe_graph(size),
        };
        let is_complete = neighbours + 1 == size;
        if neighbours > MAX_NEIGHBOURS || (!is_complete && (neighbours < 2 || neighbours % 2 == 1)) {
            return Err(format!(
                "`neighbours` must be an even number from 2 to {MAX_NEIGHBOURS}, or cover the cohort"
            ));
        }
        // Conflicting lists of survivors must not gather enough shares of both kinds, even with the colluders'.
        let holders = neighbours + 1;
        let colluders = (self.corruption.unwrap_or(0.0) * f64::from(holders)) as u32;
        let lowest = (holders + colluders) / 2 + 1;
        let threshold = match (self.threshold, self.dropout) {
            (Some(threshold), _) => threshold,
            (None, _) if !is_complete => lowest,
            (None, Some(dropout)) => size - (dropout * f64::from(size)) as u32,
            (None, None) => Graph::usual_threshold(size).max(lowest),
        };
        if !(lowest..=holders).contains(&threshold) {
            return Err(format!(
                "a threshold of {threshold} is unsound for {holders} holders with {colluders} colluding; it must be \
                 from {lowest} to {holders}"
            ));
        }
        Ok(Graph { size, neighbours, threshold })
    }

    /// The fewest neighbours, then the lowest threshold, that meet the bounds of Bell et al.
    fn smallest_safe_graph(&self, size: u32) -> Result<Graph, String> {
        let (corruption, dropout) =
            (self.corruption.unwrap_or(DEFAULT_CORRUPTION), self.dropout.unwrap_or(DEFAULT_DROPOUT));
        let (n, others) = (f64::from(size), size - 1);
        let (corrupt, dropped) = ((corruption * n).round() as u32, (dropout * n).round() as u32);
        for neighbours in (2..=MAX_NEIGHBOURS.min(others - 1)).step_by(2) {
            let cut = n * n / 2.0 * (corruption + dropout).powi(neighbours as i32);
            let too_many_corrupt = upper_tails(others, corrupt.min(others), neighbours);
            let too_many_dropped = upper_tails(others, dropped.min(others), neighbours);
            let is_safe = |&threshold: &u32| {
                n * too_many_corrupt[threshold as usize] + cut <= EXPOSURE
                    && n * too_many_dropped[(neighbours - threshold + 1) as usize] <= LOSS
            };
            if let Some(threshold) = (2..=neighbours).find(is_safe) {
                return Ok(Graph { size, neighbours, threshold });
            }
        }
        Err(format!(
            "no graph of up to {MAX_NEIGHBOURS} neighbours is safe for {size} members with corruption {corruption} \
             and dropout {dropout}"
        ))
    }
}

/// For each x, the chance that at least x of `drawn` are marked, drawing from `population` without replacement.
fn upper_tails(population: u32, marked: u32, drawn: u32) -> Vec<f64> {
    let (unmarked, mut tails) = (population - marked, vec![0.0; drawn as usize + 1]);
    // Weights in proportion to the probabilities, by their ratio from one count to the next, in logarithms.
    let (least, mut log_weight) = (drawn.saturating_sub(unmarked), 0.0);
    let log_weights = (least..=drawn.min(marked)).map(|x| {
        let ratio = f64::from(marked - x) * f64::from(drawn - x)
            / (f64::from(x + 1) * f64::from(unmarked + x + 1 - drawn));
        let this = log_weight;
        log_weight += ratio.ln();
        this
    });
    let log_weights: Vec<f64> = log_weights.collect();
    let peak = log_weights.iter().copied().fold(f64::MIN, f64::max);
    tails[least as usize..].iter_mut().zip(log_weights).for_each(|(tail, log)| *tail = (log - peak).exp());
    (0..drawn as usize).rev().for_each(|x| tails[x] += tails[x + 1]);
    let total = tails[0];
    tails.into_iter().map(|tail| tail / total).collect()
}
