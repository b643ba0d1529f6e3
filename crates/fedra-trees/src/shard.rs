//! Some of a site's rows as slots, few enough to stay in the processor's cache while a level is worked on.

use std::cell::Cell;
use std::ops::Range;

use crate::bins::{Bins, MAX_SLOTS, Slotter};
use crate::gradient::{Pair, plus};
use crate::tree::Split;

pub const MAX_SHARD_ROWS: usize = 1 << 15;
/// A row's slots for so many features lie together, and their histograms fit the first-level cache.
const LANES: usize = 8;

/// Which features lie together. Those whose slots fit a byte are apart from the others.
pub struct Packing {
    /// Whether each group is wide, and its features.
    groups: Vec<(bool, Vec<usize>)>,
    /// Each feature's group and lane.
    places: Vec<(usize, usize)>,
}

impl Packing {
    pub fn new(bins: &[Bins]) -> Packing {
        let (mut groups, mut places) = (Vec::new(), vec![(0, 0); bins.len()]);
        for is_wide in [false, true] {
            let features = Vec::from_iter((0..bins.len()).filter(|&it| (bins[it].slots() > 256) == is_wide));
            for features in features.chunks(LANES) {
                features
                    .iter()
                    .enumerate()
                    .for_each(|(lane, &feature)| places[feature] = (groups.len(), lane));
                groups.push((is_wide, features.to_vec()));
            }
        }
        Packing { groups, places }
    }

    pub fn fork(&self, split: &Split, bins: &[Bins]) -> Fork {
        let (feature, (group, lane)) = (split.feature as usize, self.places[split.feature as usize]);
        let mut sides = split.rule.sides(&bins[feature]);
        sides.resize(if self.groups[group].0 { MAX_SLOTS } else { 256 }, false);
        Fork { node: split.node as usize, group, lane, sides }
    }

    /// For each group with one of `features`, where each lane's histogram begins among those of a node.
    pub fn offsets(&self, features: &[u32], bins: &[Bins]) -> Vec<(usize, Vec<Option<usize>>)> {
        let mut all =
            Vec::from_iter(self.groups.iter().map(|(_, features)| vec![None; features.len()]).enumerate());
        features.iter().map(|&feature| feature as usize).fold(0, |offset, feature| {
            let (group, lane) = self.places[feature];
            all[group].1[lane] = Some(offset);
            offset + bins[feature].slots()
        });
        all.retain(|(_, lanes)| lanes.iter().any(Option::is_some));
        all
    }
}

/// A split as a shard applies it.
pub struct Fork {
    node: usize,
    group: usize,
    lane: usize,
    /// Whether each slot goes right. It is as long as a lane's type can count, so that no index needs a check.
    sides: Vec<bool>,
}

enum Group {
    Narrow(Vec<[u8; LANES]>),
    Wide(Vec<[u16; LANES]>),
}

pub struct Shard {
    groups: Vec<Group>,
    len: usize,
}

/// The rows of a shard, sorted by the nodes of one tree.
#[derive(Clone, Default)]
pub struct Sorting {
    rows: Vec<u16>,
    /// Each node's part of them.
    nodes: Vec<Range<usize>>,
    spare: Vec<u16>,
}

impl Sorting {
    pub fn rows_of(&self, node: usize) -> &[u16] {
        &self.rows[self.nodes[node].clone()]
    }
}

impl Shard {
    pub fn new(packing: &Packing, columns: &[Slotter], rows: &[u32]) -> Shard {
        fn pack<S: Copy + Default>(
            columns: Vec<&Slotter>,
            rows: &[u32],
            cast: impl Fn(usize) -> S,
        ) -> Vec<[S; LANES]> {
            let mut packed = vec![[S::default(); LANES]; rows.len()];
            for (lane, column) in columns.into_iter().enumerate() {
                packed.iter_mut().zip(rows).for_each(|(slots, &row)| slots[lane] = cast(column.get(row)));
            }
            packed
        }
        let groups = packing.groups.iter().map(|(is_wide, features)| {
            let columns = features.iter().map(|&feature| &columns[feature]).collect();
            match is_wide {
                false => Group::Narrow(pack(columns, rows, |slot| slot as u8)),
                true => Group::Wide(pack(columns, rows, |slot| slot as u16)),
            }
        });
        Shard { groups: groups.collect(), len: rows.len() }
    }

    /// Applies `forks`, which in their tree follow the `done` that the rows are sorted by.
    pub fn sort(&self, sorting: &mut Sorting, done: usize, forks: &[Fork]) {
        let Sorting { rows, nodes, spare } = sorting;
        if done == 0 {
            rows.clear();
            rows.extend(0..self.len as u16);
            spare.resize(self.len, 0);
            nodes.clear();
            nodes.push(0..self.len);
        }
        for fork in forks {
            let Range { start, end } = nodes[fork.node];
            let left = match &self.groups[fork.group] {
                Group::Narrow(slots) => part::<_, 256>(slots, fork, &mut rows[start..end], spare),
                Group::Wide(slots) => part::<_, MAX_SLOTS>(slots, fork, &mut rows[start..end], spare),
            };
            nodes.extend([start..start + left, start + left..end]);
        }
    }

    /// Adds the `pairs` of `rows` to a group's histograms, each of which begins at its place in `cells`. There must be
    /// [`MAX_SLOTS`] cells from each.
    pub fn accumulate(
        &self,
        group: usize,
        rows: &[u16],
        pairs: &[Pair],
        cells: &mut [Pair],
        starts: &[usize],
    ) {
        macro_rules! by_lanes {
            ($($lanes:literal)*) => {
                match (&self.groups[group], starts.len()) {
                    $((Group::Narrow(slots), $lanes) => add::<_, 256, $lanes>(slots, rows, pairs, cells, starts),
                    (Group::Wide(slots), $lanes) => add::<_, MAX_SLOTS, $lanes>(slots, rows, pairs, cells, starts),)*
                    _ => unreachable!("a group has one to eight features"),
                }
            };
        }
        by_lanes!(1 2 3 4 5 6 7 8)
    }
}

/// Moves the rows that go right to the end, keeps the order on each side, and returns how many go left.
fn part<S: Copy + Into<usize>, const SLOTS: usize>(
    slots: &[[S; LANES]],
    fork: &Fork,
    rows: &mut [u16],
    spare: &mut [u16],
) -> usize {
    let (sides, lane) = (fork.sides.first_chunk::<SLOTS>().expect("it is as long"), fork.lane % LANES);
    let (spare, mut right) = (&mut spare[..rows.len()], 0);
    for at in 0..rows.len() {
        let row = rows[at];
        // Both sides are written, since a branch here could not be predicted.
        (rows[at - right], spare[right]) = (row, row);
        right += usize::from(sides[slots[usize::from(row)][lane].into() % SLOTS]);
    }
    let left = rows.len() - right;
    rows[left..].copy_from_slice(&spare[..right]);
    left
}

fn add<S: Copy + Into<usize>, const SLOTS: usize, const USED: usize>(
    slots: &[[S; LANES]],
    rows: &[u16],
    pairs: &[Pair],
    cells: &mut [Pair],
    starts: &[usize],
) {
    // The views overlap, so that each can be as long as any slot, and no index needs a check.
    let (cells, pairs) = (Cell::from_mut(cells).as_slice_of_cells(), &pairs[..slots.len()]);
    let histograms: [&[Cell<Pair>; SLOTS]; USED] =
        std::array::from_fn(|lane| cells[starts[lane]..].first_chunk().expect("the cells are padded"));
    for &row in rows {
        let (slots, pair) = (&slots[usize::from(row)], pairs[usize::from(row)]);
        for (histogram, &slot) in histograms.iter().zip(slots) {
            let cell = &histogram[slot.into() % SLOTS];
            cell.set(plus(cell.get(), pair));
        }
    }
}
