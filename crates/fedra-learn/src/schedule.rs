//! How the learning rate changes from round to round.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "toml::Value", rename_all = "lowercase")]
pub enum Curve {
    Cosine,
    Linear,
    /// The rate of each round.
    #[serde(untagged)]
    Rates(Vec<f64>),
}

impl TryFrom<toml::Value> for Curve {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Curve, Self::Error> {
        match value.as_str() {
            Some("cosine") => Ok(Curve::Cosine),
            Some("linear") => Ok(Curve::Linear),
            _ => value
                .try_into()
                .map(Curve::Rates)
                .map_err(|_| "expected \"cosine\", \"linear\" or a list of rates"),
        }
    }
}

/// The default keeps the rate as it is.
#[derive(Clone, Debug, Default)]
pub struct RateSchedule {
    pub curve: Option<Curve>,
    pub warmup: u32,
    pub rounds: u32,
}

impl RateSchedule {
    pub fn highest(&self, peak: f64) -> f64 {
        let Some(Curve::Rates(rates)) = &self.curve else { return peak };
        rates.iter().copied().fold(peak, f64::max)
    }

    /// A curve begins at the `peak` after the warm-up, and would reach zero in the round after the last.
    pub fn rate_in(&self, round: u32, peak: f64) -> f64 {
        let before = round.min(self.rounds).saturating_sub(1);
        let Some(past) = before.checked_sub(self.warmup) else {
            return peak * f64::from(before + 1) / f64::from(self.warmup + 1);
        };
        let done = f64::from(past) / f64::from(self.rounds.saturating_sub(self.warmup).max(1));
        match &self.curve {
            None => peak,
            Some(Curve::Cosine) => peak * (1.0 + (std::f64::consts::PI * done).cos()) / 2.0,
            Some(Curve::Linear) => peak * (1.0 - done),
            Some(Curve::Rates(rates)) => rates.get(before as usize).copied().unwrap_or(peak),
        }
    }
}
