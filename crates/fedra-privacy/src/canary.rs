//! What an attack's right guesses prove: Steinke, Nasr and Jagielski, "Privacy Auditing with One (1)
//! Training Run", 2023.

use crate::accountant::numeric::least;

/// No audit has the guesses to prove more than this.
const MAX_EPSILON: f64 = 30.0;

/// The outcome of guessing which canaries a run included, each having had an even chance.
#[derive(Clone, Copy, Debug)]
pub struct Guesses {
    /// The number of canaries, included or not.
    pub canaries: usize,
    /// The number of guesses, which must be fixed before the run.
    pub made: usize,
    pub right: usize,
}

impl Guesses {
    /// The largest epsilon that these guesses refute at this `delta`, wrongly with probability `risk`.
    pub fn lower_bound(self, delta: f64, risk: f64) -> f64 {
        let is_plausible = |epsilon| self.p_value(epsilon, delta) > risk;
        if is_plausible(0.0) { 0.0 } else { least(0.0, MAX_EPSILON, is_plausible) }
    }

    /// At most the probability of doing this well against an (`epsilon`, `delta`)-private run.
    pub fn p_value(self, epsilon: f64, delta: f64) -> f64 {
        let (right, chance) = (self.right.min(self.made), 1.0 / (1.0 + (-epsilon).exp()));
        let (mut just_below, mut steepest) = (0.0, 0f64);
        for gap in 1..=right {
            just_below += binomial(self.made, chance, right - gap);
            steepest = steepest.max(just_below / gap as f64);
        }
        (binomial_tail(self.made, chance, right) + 2.0 * self.canaries as f64 * delta * steepest).min(1.0)
    }
}

/// The probability of at least `successes` in independent `trials`, each with this `chance`.
pub fn binomial_tail(trials: usize, chance: f64, successes: usize) -> f64 {
    (successes..=trials).map(|count| binomial(trials, chance, count)).sum::<f64>().min(1.0)
}

fn binomial(trials: usize, chance: f64, successes: usize) -> f64 {
    let ln_factorial = |count: usize| libm::lgamma(count as f64 + 1.0);
    let ln_power = |base: f64, count: usize| if count == 0 { 0.0 } else { count as f64 * base.ln() };
    let failures = trials - successes;
    let ln_ways = ln_factorial(trials) - ln_factorial(successes) - ln_factorial(failures);
    (ln_ways + ln_power(chance, successes) + ln_power(1.0 - chance, failures)).exp()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bound(made: usize, right: usize, delta: f64) -> f64 {
        Guesses { canaries: 1000, made, right }.lower_bound(delta, 0.05)
    }

    #[test]
    fn the_bound_matches_the_reference_value() {
        assert!((bound(100, 90, 1e-5) - 1.626).abs() < 5e-4);
    }

    #[test]
    fn a_perfect_score_has_a_closed_form() {
        let chance = 0.05f64.powf(1.0 / 100.0);
        assert!((bound(100, 100, 0.0) - (chance / (1.0 - chance)).ln()).abs() < 1e-9);
    }

    #[test]
    fn luck_proves_nothing() {
        assert_eq!([bound(100, 55, 1e-5), bound(100, 0, 1e-5), bound(0, 0, 1e-5)], [0.0; 3]);
    }

    #[test]
    fn the_tail_counts_coin_tosses() {
        assert!((binomial_tail(10, 0.5, 8) - (45.0 + 10.0 + 1.0) / 1024.0).abs() < 1e-12);
        assert_eq!([binomial_tail(5, 1.0, 5), binomial_tail(5, 0.0, 1)], [1.0, 0.0]);
    }
}
