//! A site's half: its rows with their margins, which it keeps up with the forest so that each tree is applied once.

use fedra_core::{Result, bail};
use fedra_data::Series;
use rand::RngExt;
use rayon::prelude::*;

use crate::bins::{Bins, MAX_SLOTS, key};
use crate::forest::{Forest, Mark};
use crate::gradient::{POWERS, Pair, Reach, differentiate, plus, power_above};
use crate::problem::{Loss, Problem};
use crate::question::{Question, Sapling};
use crate::shard::{Fork, MAX_SHARD_ROWS, Packing, Shard, Sorting};
use crate::tree::{Split, Tree};

/// Some rows of a table.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    /// One for each feature.
    pub columns: &'a [Series],
    pub rows: &'a [u32],
    /// A class or a scaled label for every row of the table.
    pub targets: &'a [f32],
    /// Empty if each weighs 1.
    pub weights: &'a [f64],
}

pub struct Booster {
    bins: Vec<Bins>,
    packing: Packing,
    parts: Vec<Part>,
    /// How far the margins have followed a forest.
    mark: Option<Mark>,
    /// For each output, the splits that its rows are sorted by.
    sorted_by: Vec<Vec<Split>>,
    /// The fixed point of the gradients, if they are those of the margins.
    differentiated: Option<Reach>,
    /// The summed loss at the latest gradients.
    pub loss: f64,
}

/// What one thread works on at a time.
struct Part {
    shard: Shard,
    outputs: Vec<Output>,
    targets: Vec<f32>,
    weights: Vec<f32>,
    /// Of each row's values, if rows are sampled. A draw so does not depend on where the row is.
    hashes: Vec<u64>,
}

#[derive(Clone, Default)]
struct Output {
    margins: Vec<f32>,
    pairs: Vec<Pair>,
    sorting: Sorting,
}

/// The outputs of a `forest` for these `rows`, one row after another.
pub fn margins(forest: Forest, bins: &[Bins], columns: &[Series], rows: &[u32]) -> Result<Vec<f32>> {
    let mut booster = Booster::for_scoring(bins, columns, rows);
    booster.follow(forest).map(|()| booster.margins())
}

impl Booster {
    pub fn for_scoring(bins: &[Bins], columns: &[Series], rows: &[u32]) -> Booster {
        let mut booster = Booster::empty(bins);
        booster.extend(columns, rows, |_| Default::default());
        booster
    }

    /// It keeps the rows that have a weight and a class.
    pub fn for_training(problem: &Problem, tables: &[Rows]) -> Booster {
        let mut booster = Booster::empty(&problem.bins);
        for &Rows { columns, rows, targets, weights } in tables {
            let weight = |row: u32| {
                let of_class =
                    problem.class_weights.get(targets[row as usize] as usize).copied().unwrap_or(1.0);
                weights.get(row as usize).map_or(1.0, |&weight| weight as f32) * of_class
            };
            let rows =
                rows.iter().copied().filter(|&row| !targets[row as usize].is_nan() && weight(row) > 0.0);
            booster.extend(columns, &Vec::from_iter(rows), |rows| {
                let sampled = rows.iter().filter(|_| problem.row_fraction < 1.0);
                (
                    rows.iter().map(|&row| targets[row as usize]).collect(),
                    rows.iter().map(|&row| weight(row)).collect(),
                    sampled
                        .map(|&row| hash(columns, row as usize, [targets[row as usize], weight(row)]))
                        .collect(),
                )
            });
        }
        booster
    }

    fn empty(bins: &[Bins]) -> Booster {
        let (parts, mark, sorted_by, differentiated, loss) = Default::default();
        Booster {
            bins: bins.to_vec(),
            packing: Packing::new(bins),
            parts,
            mark,
            sorted_by,
            differentiated,
            loss,
        }
    }

    fn extend(
        &mut self,
        columns: &[Series],
        rows: &[u32],
        labels: impl Fn(&[u32]) -> (Vec<f32>, Vec<f32>, Vec<u64>) + Sync,
    ) {
        let columns =
            Vec::from_iter(self.bins.iter().zip(columns).map(|(bins, column)| bins.slot_of(column)));
        let size = rows.len().div_ceil(rows.len().div_ceil(MAX_SHARD_ROWS).max(1)).max(1);
        self.parts.par_extend(rows.par_chunks(size).map(|rows| {
            let ((targets, weights, hashes), shard) =
                (labels(rows), Shard::new(&self.packing, &columns, rows));
            let outputs = vec![Output { margins: vec![0.0; rows.len()], ..Output::default() }];
            Part { shard, outputs, targets, weights, hashes }
        }));
    }

    /// The rows that it trains on.
    pub fn rows(&self) -> usize {
        self.parts.iter().map(|part| part.targets.len()).sum()
    }

    /// Each output of one row after another.
    pub fn margins(&self) -> Vec<f32> {
        let each = self.parts.iter().flat_map(|Part { outputs, .. }| {
            (0..outputs[0].margins.len())
                .flat_map(move |row| outputs.iter().map(move |output| output.margins[row]))
        });
        each.collect()
    }

    /// Makes the margins those of `forest`.
    pub fn follow(&mut self, forest: Forest) -> Result<()> {
        let (mark, outputs) = (self.mark.take().filter(|&mark| forest.continues(mark)), forest.base.len());
        if mark.is_none() {
            for part in &mut self.parts {
                let output = |&base: &f32| Output {
                    margins: vec![base; part.outputs[0].margins.len()],
                    ..Output::default()
                };
                part.outputs = forest.base.iter().map(output).collect();
            }
            (self.sorted_by, self.differentiated) = (vec![Vec::new(); outputs], None);
        }
        // A part takes many trees at a time while it is in the cache.
        let mut trees = forest.trees_after(mark, &self.bins).zip((0..outputs).cycle()).peekable();
        while trees.peek().is_some() {
            let batch = trees.by_ref().take(32).map(|(tree, output)| {
                let (tree, sorted_by) = (tree?, std::mem::take(&mut self.sorted_by[output]));
                Ok((output, forks(&self.packing, &self.bins, &sorted_by, &tree.splits), tree))
            });
            let batch = batch.collect::<Result<Vec<_>>>()?;
            self.parts.par_iter_mut().for_each(|part| {
                batch.iter().for_each(|(output, (done, forks), tree)| part.add(*output, *done, forks, tree))
            });
            self.differentiated = None;
        }
        self.mark = if mark.is_some() && self.differentiated.is_some() { mark } else { Some(forest.mark()) };
        Ok(())
    }

    pub fn answer(&mut self, problem: &Problem, forest: Forest, question: &Question) -> Result<Vec<i64>> {
        let Some(len) = question.answer_len(problem) else {
            bail!("the question does not fit the job's trees")
        };
        let rows =
            self.parts.iter().flat_map(|part| part.targets.iter().copied().zip(part.weights.iter().copied()));
        let mut sums = vec![0i64; if matches!(question, Question::Level { .. }) { 0 } else { len }];
        match question {
            Question::Reach => rows.for_each(|(target, weight)| {
                sums[power_above(weight)] += 1;
                sums[POWERS + power_above(target)] += i64::from(problem.loss == Loss::Squared);
            }),
            Question::Base(reach) => {
                let precision = reach.precision(problem.loss);
                let mut add = |at: usize, value| sums[at] = sums[at].wrapping_add(precision.steps(value));
                rows.for_each(|(target, weight)| match problem.loss {
                    Loss::Squared => {
                        [weight, weight * target].into_iter().enumerate().for_each(|(at, it)| add(at, it))
                    }
                    _ => add(target as usize, weight),
                })
            }
            Question::Level { reach, base, saplings } => {
                let mut forest = forest;
                forest.base = base;
                self.follow(forest)?;
                if self.differentiated.replace(*reach) != Some(*reach) {
                    self.differentiate(problem, *reach, forest.rounds());
                }
                sums = self.histograms(problem, saplings, len / 2).into_flattened();
            }
        }
        Ok(sums)
    }

    fn differentiate(&mut self, problem: &Problem, reach: Reach, round: u32) {
        let salt: u64 = problem.seed.stream("rows of a tree", "", round).random();
        let is_drawn = |hash: u64| mix(hash ^ salt) < (problem.row_fraction * u64::MAX as f64) as u64;
        let losses = self.parts.par_iter_mut().map(|Part { outputs, targets, weights, hashes, .. }| {
            let drawn = hashes
                .iter()
                .zip(&*weights)
                .map(|(&hash, &weight)| if is_drawn(hash) { weight } else { 0.0 });
            let drawn = Vec::from_iter(drawn);
            let outputs = outputs.iter_mut().map(|Output { margins, pairs, .. }| {
                pairs.resize(margins.len(), [0; 2]);
                (&margins[..], &mut pairs[..])
            });
            let weights = if drawn.is_empty() { weights } else { &drawn };
            differentiate(
                problem.loss,
                reach.precision(problem.loss),
                &mut Vec::from_iter(outputs),
                targets,
                weights,
            )
        });
        self.loss = losses.collect::<Vec<_>>().iter().sum();
    }

    fn histograms(&mut self, problem: &Problem, saplings: &[Sapling], len: usize) -> Vec<Pair> {
        let mut next = 1;
        let plans = saplings.iter().zip(&mut self.sorted_by).map(
            |(Sapling { features, splits, asked }, sorted_by)| {
                let (first, size) = (next, problem.cells(features));
                next += asked.len() * size;
                let forks =
                    forks(&self.packing, &self.bins, &std::mem::replace(sorted_by, splits.clone()), splits);
                (
                    forks,
                    self.packing.offsets(features, &self.bins),
                    asked.iter().zip((first..).step_by(size.max(1))),
                )
            },
        );
        let plans = Vec::from_iter(plans);
        // The lanes of features that a tree does not use are added past the end, and dropped.
        let add_parts = |parts: &mut [Part]| {
            let mut cells = vec![[0; 2]; len + MAX_SLOTS];
            for Part { shard, outputs, .. } in parts {
                for (Output { pairs, sorting, .. }, ((done, forks), groups, nodes)) in
                    outputs.iter_mut().zip(&plans)
                {
                    shard.sort(sorting, *done, forks);
                    for (group, offsets) in groups {
                        for (&node, first) in nodes.clone() {
                            let starts = Vec::from_iter(
                                offsets.iter().map(|it| it.map_or(len, |offset| first + offset)),
                            );
                            shard.accumulate(
                                *group,
                                sorting.rows_of(node as usize),
                                pairs,
                                &mut cells,
                                &starts,
                            );
                        }
                    }
                }
            }
            cells.truncate(len);
            cells
        };
        let share = self.parts.len().div_ceil(rayon::current_num_threads()).max(1);
        let sums = self.parts.par_chunks_mut(share).map(add_parts).reduce_with(|mut sums, more| {
            sums.iter_mut().zip(more).for_each(|(sum, more)| *sum = plus(*sum, more));
            sums
        });
        let mut sums = sums.unwrap_or_else(|| vec![[0; 2]; len]);
        sums[0][0] = self.rows() as i64;
        sums
    }
}

/// How many of `splits` rows that are `sorted_by` some have been through, and the others.
fn forks(packing: &Packing, bins: &[Bins], sorted_by: &[Split], splits: &[Split]) -> (usize, Vec<Fork>) {
    let done = if splits.starts_with(sorted_by) { sorted_by.len() } else { 0 };
    (done, splits[done..].iter().map(|split| packing.fork(split, bins)).collect())
}

impl Part {
    fn add(&mut self, output: usize, done: usize, forks: &[Fork], tree: &Tree) {
        let Output { margins, sorting, .. } = &mut self.outputs[output];
        self.shard.sort(sorting, done, forks);
        for (place, leaf) in tree.nodes.iter().enumerate().filter(|(_, node)| node.split.is_none()) {
            sorting.rows_of(place).iter().for_each(|&row| margins[usize::from(row)] += leaf.value);
        }
    }
}

fn hash(columns: &[Series], row: usize, label: [f32; 2]) -> u64 {
    let cells = columns.iter().map(|column| match column {
        Series::Codes(codes) => codes[row],
        Series::Numbers(numbers) => {
            numbers.get(row).filter(|it| !it.is_nan()).map_or(0, |&it| key(it as f32))
        }
    });
    cells.chain(label.map(key)).fold(0, |hash, cell| mix(hash ^ u64::from(cell)))
}

/// A step of SplitMix64. It only draws rows, and hides nothing.
fn mix(word: u64) -> u64 {
    let word = word.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}
