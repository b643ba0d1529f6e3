//! A column's pooled quantiles, from summed counts on a public grid.
//!
//! The grid is that of the leading bits of a float. Each step divides the fullest stretches of it more finely.

use serde::{Deserialize, Serialize};

use crate::bins::{Finder, MAX_SLOTS, key, value_at};

/// The first step goes by a number's sign and exponent.
const FIRST_BITS: u32 = 9;
const FEWEST_BITS: u32 = 4;
const MOST_BITS: u32 = 13;
/// More than a step ever asks of one column.
const MAX_PIECES: usize = 1 << 16;

/// The 2^`bits` keys from `start` on, to be counted in 2^`finer` equal pieces.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "[u32; 3]", into = "[u32; 3]")]
pub struct Window {
    start: u32,
    bits: u32,
    finer: u32,
}

impl From<[u32; 3]> for Window {
    fn from([start, bits, finer]: [u32; 3]) -> Window {
        Window { start, bits: bits.min(32), finer: finer.min(bits).min(MOST_BITS) }
    }
}

impl From<Window> for [u32; 3] {
    fn from(Window { start, bits, finer }: Window) -> [u32; 3] {
        [start, bits, finer]
    }
}

impl Window {
    pub fn pieces(self) -> usize {
        1 << self.finer
    }
}

/// How many of the `rows` of a column fall in each piece of each window. `None` if no honest search asks for those.
pub fn count_on_grid(numbers: &[f64], rows: &[u32], windows: &[Window]) -> Option<Vec<i64>> {
    let firsts = windows.iter().scan(0, |next, it| Some(std::mem::replace(next, *next + it.pieces())));
    let (firsts, pieces) = (Vec::from_iter(firsts), windows.iter().map(|it| it.pieces()).sum());
    (windows.len() <= MAX_SLOTS && pieces <= MAX_PIECES && windows.is_sorted_by_key(|it| it.start))
        .then_some(())?;
    let (finder, mut counts) = (Finder::new(windows.iter().map(|it| it.start).collect()), vec![0; pieces]);
    let rows = if windows.is_empty() { &[] } else { rows };
    for &number in rows.iter().filter_map(|&row| numbers.get(row as usize)).filter(|it| !it.is_nan()) {
        let key = key(number as f32);
        let Some(at) = finder.reached(key).checked_sub(1) else { continue };
        let Window { start, bits, finer } = windows[at];
        let piece = u64::from(key - start) >> (bits - finer);
        if piece >> finer == 0 {
            counts[firsts[at] + piece as usize] += 1;
        }
    }
    Some(counts)
}

/// The 2^`bits` keys from `start` on, which hold so many rows.
#[derive(Clone, Copy)]
struct Stretch {
    start: u32,
    bits: u32,
    rows: u64,
}

impl Stretch {
    fn ends(self) -> [f32; 2] {
        [self.start, self.start | ((1u64 << self.bits) - 1) as u32].map(value_at)
    }
}

/// The coordinator's search in one column.
pub struct Quantiles {
    bins: usize,
    min_count: u64,
    /// Those that hold a row, in ascending order.
    stretches: Vec<Stretch>,
    windows: Vec<Window>,
    steps: u32,
}

impl Quantiles {
    pub const MAX_STEPS: u32 = 1 + (32 - FIRST_BITS).div_ceil(FEWEST_BITS);

    /// A search for at most so many `bins`, each of at least `min_count` rows.
    pub fn new(bins: usize, min_count: u32) -> Quantiles {
        let windows = vec![Window { start: 0, bits: 32, finer: FIRST_BITS }];
        Quantiles { bins, min_count: min_count.into(), stretches: Vec::new(), windows, steps: 0 }
    }

    /// What to count next. There is nothing once the search is over.
    pub fn windows(&self) -> &[Window] {
        &self.windows
    }

    /// Takes the totals of its windows from the front of `totals`.
    pub fn narrow(&mut self, totals: &mut impl Iterator<Item = i64>) {
        if self.windows.is_empty() {
            return;
        }
        self.stretches
            .retain(|it| self.windows.binary_search_by_key(&it.start, |window| window.start).is_err());
        for &Window { start, bits, finer } in &self.windows {
            let pieces = (0..1 << finer).zip(&mut *totals).map(|(piece, rows): (u32, _)| Stretch {
                start: start + (piece << (bits - finer)),
                bits: bits - finer,
                rows: rows.clamp(0, 1 << 40) as u64,
            });
            self.stretches
                .extend(pieces.filter(|it| it.rows > 0 && it.ends().iter().all(|end| end.is_finite())));
        }
        self.stretches.sort_unstable_by_key(|it| it.start);
        self.steps += 1;
        self.windows = if self.steps < Self::MAX_STEPS { self.next_windows() } else { Vec::new() };
    }

    fn rows(&self) -> u64 {
        self.stretches.iter().map(|it| it.rows).sum()
    }

    fn next_windows(&self) -> Vec<Window> {
        let (rows, bins) = (self.rows(), self.bins as u64);
        let mut full =
            Vec::from_iter(self.stretches.iter().filter(|it| it.bits > 0 && it.rows >= 2 * self.min_count));
        full.sort_by_key(|it| std::cmp::Reverse(it.rows));
        let is_fine =
            self.stretches.len() >= 2 * self.bins && full.first().is_none_or(|it| 2 * bins * it.rows <= rows);
        full.truncate(if is_fine { 0 } else { self.bins });
        full.sort_by_key(|it| it.start);
        let window = |&Stretch { start, bits, rows: own }: &Stretch| {
            let pieces = (8 * bins * own / rows).min(own / self.min_count).next_power_of_two();
            Window::from([start, bits, pieces.ilog2().max(FEWEST_BITS)])
        };
        full.into_iter().map(window).collect()
    }

    /// Each lies halfway between two stretches, and so is no row's own value.
    pub fn edges(&self) -> Vec<f32> {
        // Bins are as small as their number allows. A value that many rows share takes only one.
        let (mut low, mut high) = (self.min_count, self.rows().max(self.min_count));
        while low < high {
            let size = low.midpoint(high);
            if self.cuts(size).len() < self.bins { high = size } else { low = size + 1 }
        }
        let edges = self.cuts(high).into_iter().map(|cut| {
            let ([_, below], [above, _]) = (self.stretches[cut - 1].ends(), self.stretches[cut].ends());
            Some(below / 2.0 + above / 2.0)
                .filter(|&middle| below < middle && middle < above)
                .unwrap_or(above)
        });
        let mut edges = Vec::from_iter(edges.filter(|edge| edge.abs() < f32::MAX));
        edges.dedup();
        edges
    }

    /// The stretches that begin a bin, if one is full with `size` rows.
    fn cuts(&self, size: u64) -> Vec<usize> {
        let (mut cuts, mut open, mut left) = (Vec::new(), 0, self.rows());
        for (place, &Stretch { rows, .. }) in self.stretches.iter().enumerate() {
            if open.max(rows) >= size && open.min(left) >= self.min_count {
                cuts.push(place);
                open = 0;
            }
            (open, left) = (open + rows, left - rows);
        }
        cuts
    }

    /// The mean and the deviation as far as the grid tells them, if there is any row. A constant has deviation 1.
    pub fn scale(&self) -> Option<(f64, f64)> {
        let mean_of = |term: &dyn Fn(f64) -> f64| {
            let middle = |it: &Stretch| it.ends().map(f64::from).iter().sum::<f64>() / 2.0;
            self.stretches.iter().map(|it| it.rows as f64 * term(middle(it))).sum::<f64>()
                / self.rows() as f64
        };
        let mean = mean_of(&|value| value);
        let deviation = mean_of(&|value| (value - mean) * (value - mean)).sqrt();
        (self.rows() > 0)
            .then_some((mean, if self.stretches.len() > 1 && deviation > 0.0 { deviation } else { 1.0 }))
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;

    fn search(values: &[f64], bins: usize, min_count: u32) -> Vec<f32> {
        let (mut search, rows) = (Quantiles::new(bins, min_count), Vec::from_iter(0..values.len() as u32));
        while !search.windows().is_empty() {
            let counts = count_on_grid(values, &rows, search.windows()).unwrap();
            search.narrow(&mut counts.into_iter());
        }
        search.edges()
    }

    #[test]
    fn bins_are_even_at_any_scale_and_no_edge_is_a_value() {
        let random = &mut fedra_core::Seed(1).stream("", "", 0);
        let shapes: [fn(f64) -> f64; 4] =
            [|it| it - 0.5, |it| 1.7e9 + 3e6 * it, |it| (30.0 * it).exp(), |it| -1e-20 * it];
        for shape in shapes {
            let values = Vec::from_iter((0..20_000).map(|_| shape(random.random())));
            let (edges, mut counts) = (search(&values, 100, 5), [0; 100]);
            values.iter().for_each(|&value| counts[edges.partition_point(|&edge| edge <= value as f32)] += 1);
            assert!(counts[..98].iter().all(|count| (150..300).contains(count)), "{counts:?}");
            assert!(values.iter().all(|&value| edges.iter().all(|&edge| f64::from(edge) != value)));
        }
    }

    #[test]
    fn neighbouring_whole_numbers_part_halfway_and_a_rare_one_joins_the_next() {
        let values =
            [[2013.0; 50].as_slice(), &[2014.0; 50], &[2015.0; 2], &[f64::NAN; 9], &[0.0; 5000]].concat();
        assert_eq!(search(&values, 255, 5), [1006.5, 2013.5]);
    }
}
