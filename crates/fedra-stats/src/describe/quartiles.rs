//! Exact quartiles from counts alone. Each trip asks how many values lie below and at some thresholds.
//!
//! The first thresholds are short decimals, which most measurements are. Later ones are spread over the bits of a
//! float, which ends the search whatever the values.

use serde::{Deserialize, Serialize};

use crate::sums::Sums;

const DECIMAL_TRIPS: u32 = 5;
const MOST_THRESHOLDS: usize = 63;
/// Beyond any value that a table may hold.
const FAR: f64 = 2e15;

/// An open interval that holds a wanted value.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Bracket {
    low: f64,
    high: f64,
    is_decimal: bool,
}

impl Bracket {
    pub const MOST_COUNTS: usize = 2 * MOST_THRESHOLDS;

    /// For each threshold, how many of the `sorted` values are below it, and how many are at most it.
    pub fn count(&self, sorted: &[f64], sums: &mut Sums) {
        for threshold in self.thresholds() {
            let below = sorted.partition_point(|&value| value < threshold);
            sums.counts.extend([below as f64, sorted.partition_point(|&value| value <= threshold) as f64]);
        }
    }

    fn thresholds(&self) -> Vec<f64> {
        let mut all = self.decimals().filter(|all| !all.is_empty()).unwrap_or_else(|| {
            let (low, high) = (i128::from(order(self.low)), i128::from(order(self.high)));
            let places = (1..=MOST_THRESHOLDS as i128)
                .map(|at| low + (high - low) * at / (MOST_THRESHOLDS as i128 + 1));
            places.map(|place| value_at(place as i64)).collect()
        });
        all.dedup();
        all
    }

    /// The multiples, inside it, of the finest step of 1, 2 or 5 times a power of ten that gives few enough.
    fn decimals(&self) -> Option<Vec<f64>> {
        let least = (self.high - self.low) / (MOST_THRESHOLDS - 1) as f64;
        (self.is_decimal
            && least > 1e-14 * self.low.abs().max(self.high.abs())
            && (1e-100..FAR).contains(&least))
        .then_some(())?;
        // The digits of a number's text are the same on every machine, which a logarithm's are not.
        let exponent: i32 = format!("{least:e}").split_once('e')?.1.parse().ok()?;
        let decimal = |digits: i64| format!("{digits}e{exponent}").parse::<f64>().unwrap_or(f64::NAN);
        let digits = [1, 2, 5, 10].into_iter().find(|&digits| decimal(digits) >= least)?;
        let first = (self.low / decimal(digits)).floor() as i64;
        let all = (first..=first + MOST_THRESHOLDS as i64 + 1).map(|multiple| decimal(multiple * digits));
        Some(all.filter(|&it| self.low < it && it < self.high).take(MOST_THRESHOLDS).collect())
    }
}

/// A float's place among all floats. Both zeros have the same.
fn order(value: f64) -> i64 {
    value.abs().to_bits() as i64 * value.signum() as i64
}

fn value_at(place: i64) -> f64 {
    f64::from_bits(place.unsigned_abs()) * if place < 0 { -1.0 } else { 1.0 }
}

/// The coordinator's search for the values that the quartiles of one set lie between.
#[derive(Serialize, Deserialize)]
pub struct Search {
    count: f64,
    trips: u32,
    /// Where the first trip looks.
    guess: [f64; 2],
    targets: Vec<Target>,
}

/// The value with `rank` others before it. It is found once the ends of its interval meet.
#[derive(Serialize, Deserialize)]
struct Target {
    rank: f64,
    low: f64,
    high: f64,
}

impl Search {
    pub fn new(count: f64) -> Search {
        let mut ranks =
            Vec::from_iter(places(count).into_iter().flat_map(|place| [place.floor(), place.ceil()]));
        ranks.sort_by(f64::total_cmp);
        ranks.dedup();
        let targets = ranks.into_iter().map(|rank| Target { rank, low: -FAR, high: FAR }).collect();
        Search { count, trips: 0, guess: [-FAR, FAR], targets }
    }

    /// By Cantelli's inequality, no quartile is further than √3 deviations from the mean.
    pub fn begin(&mut self, mean: f64, deviation: f64) {
        let reach = 1.75 * deviation + 1e-6 * mean.abs() + 1e-30;
        self.guess = [mean - reach, mean + reach];
    }

    pub fn brackets(&self) -> Vec<Bracket> {
        let open = self.targets.iter().filter(|target| target.low < target.high);
        let ends = open.map(|target| if self.trips == 0 { self.guess } else { [target.low, target.high] });
        let mut all = Vec::from_iter(ends.map(|[low, high]| Bracket {
            low,
            high,
            is_decimal: self.trips < DECIMAL_TRIPS,
        }));
        all.dedup();
        all
    }

    /// Takes in the counts for its [brackets](Search::brackets).
    pub fn narrow(&mut self, totals: &mut Sums) {
        for threshold in self.brackets().iter().flat_map(Bracket::thresholds) {
            let (below, up_to) = (totals.counts.pop(), totals.counts.pop());
            for Target { rank, low, high } in &mut self.targets {
                if *rank >= below {
                    *low = low.max(threshold);
                }
                if *rank < up_to {
                    *high = high.min(threshold);
                }
            }
        }
        self.trips += 1;
    }

    /// As R's default type has them, once every target is found.
    pub fn quartiles(&self) -> Option<[f64; 3]> {
        let value =
            |rank: f64| self.targets.iter().find(|it| it.rank == rank && it.low >= it.high).map(|it| it.low);
        let [first, median, third] = places(self.count).map(|place| {
            let (low, high) = (value(place.floor())?, value(place.ceil())?);
            Some(if low == high { low } else { (1.0 - place.fract()) * low + place.fract() * high })
        });
        Some([first?, median?, third?])
    }
}

fn places(count: f64) -> [f64; 3] {
    [0.25, 0.5, 0.75].map(|share| (count - 1.0) * share)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_ends_on_the_exact_values_whatever_they_are() {
        let awkward: [&[f64]; 6] = [
            &[7.0],
            &[0.0, 0.0, 0.0, 0.0],
            &[-1e15, -1e-300, 5e-324, 0.1 + 0.2, 1e15],
            &[1.7e9 + 0.001, 1.7e9 + 0.002, 1.7e9 + 0.004],
            &[-3.0, -2.0, -1.0 / 3.0, 1.0 / 7.0, 1.0 / 3.0, 2.0 / 3.0, 1e9, 1e12, 1e14],
            &[1.0, 1.0f64.next_up(), 1.0f64.next_up().next_up(), 2.0, 2.0],
        ];
        for values in awkward {
            let count = values.len() as f64;
            let (mut search, mean) = (Search::new(count), values.iter().sum::<f64>() / count);
            search.begin(mean, (values.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / count).sqrt());
            while search.quartiles().is_none() {
                let mut sums = Sums::default();
                search.brackets().iter().for_each(|bracket| bracket.count(values, &mut sums));
                search.narrow(&mut sums);
                assert!(search.trips <= DECIMAL_TRIPS + 11, "{values:?}");
            }
            assert!(search.targets.iter().all(|it| it.low == values[it.rank as usize]), "{values:?}");
        }
    }
}
