//! From a model's inputs back to cells, as far as the encoding allows.

use crate::cell::{Kind, date};
use crate::encoding::{Encoding, Feature};

impl Encoding {
    /// The names of the features, in the order of [`decode`](Self::decode).
    pub fn feature_names(&self) -> impl Iterator<Item = &str> {
        self.features.iter().map(|feature| feature.name.as_str())
    }

    /// The cells that come nearest to one row's `inputs`, in their columns' own units.
    ///
    /// A missing number was encoded as its column's mean, and so comes back as that.
    pub fn decode(&self, inputs: &[f32]) -> Vec<String> {
        let mut inputs = inputs.iter().copied();
        let cell = |feature: &Feature| feature.decode(inputs.by_ref().take(feature.width()));
        self.features.iter().map(cell).map(Option::unwrap_or_default).collect()
    }
}

impl Feature {
    fn decode(&self, mut inputs: impl Iterator<Item = f32>) -> Option<String> {
        if self.kind == Kind::Category {
            let (slot, _) = inputs.enumerate().max_by(|a, b| a.1.total_cmp(&b.1))?;
            let mut names = self.levels.iter().map(String::as_str).chain(["(missing)", "(other)"]);
            return names.nth(slot).map(str::to_owned);
        }
        let (input, scale) = (inputs.next()?, self.scale?);
        let value = scale.mean + scale.deviation * f64::from(input);
        if self.kind == Kind::Date {
            return date::text(value.round());
        }
        // Finer digits would show only the rounding of an f32.
        let places = (3.0 - scale.deviation.log10().floor()).clamp(0.0, 15.0) as usize;
        let rounded: f64 = format!("{value:.places$}").parse().ok()?;
        Some((rounded + 0.0).to_string())
    }
}
