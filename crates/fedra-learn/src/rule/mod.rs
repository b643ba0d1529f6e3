//! How a round's deltas become one.

mod krum;
mod trimmed_mean;

use fedra_core::Flat;

/// All but the mean need every delta at once, and give each the same say.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    Mean,
    Median,
    /// Without this share of the values at each end.
    TrimmedMean(f64),
    /// The one delta that lies closest to its neighbours, if so many may be hostile.
    Krum(usize),
    /// The mean of all but that many, by the same score.
    MultiKrum(usize),
}

impl Rule {
    /// As a job spells it.
    pub fn name(self) -> &'static str {
        match self {
            Rule::Mean => "mean",
            Rule::Median => "median",
            Rule::TrimmedMean(_) => "trimmed-mean",
            Rule::Krum(_) => "krum",
            Rule::MultiKrum(_) => "multi-krum",
        }
    }

    /// The deltas without which the rule gives no protection.
    pub fn min_deltas(self) -> usize {
        if let Rule::Krum(byzantine) | Rule::MultiKrum(byzantine) = self { 2 * byzantine + 3 } else { 0 }
    }

    pub fn combine(self, deltas: &[Flat]) -> Flat {
        let (count, all) = (deltas.len(), || deltas.iter().collect());
        let best = |byzantine, kept: usize| {
            krum::rank(deltas, byzantine)[..kept.max(1)].iter().map(|&it| &deltas[it]).collect()
        };
        let (chosen, cut): (Vec<&Flat>, usize) = match self {
            Rule::Mean => (all(), 0),
            Rule::Median => (all(), (count - 1) / 2),
            // The nudge lets a share such as 0.29 of 100 mean 29.
            Rule::TrimmedMean(share) => {
                (all(), ((share * count as f64 + 1e-9) as usize).min((count - 1) / 2))
            }
            Rule::Krum(byzantine) => (best(byzantine, 1), 0),
            Rule::MultiKrum(byzantine) => (best(byzantine, count.saturating_sub(byzantine)), 0),
        };
        let (narrow, wide): (Vec<_>, Vec<_>) =
            chosen.iter().map(|delta| (&delta.narrow[..], &delta.wide[..])).unzip();
        Flat { narrow: trimmed_mean::of(&narrow, cut), wide: trimmed_mean::of(&wide, cut) }
    }
}
