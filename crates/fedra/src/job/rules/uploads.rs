//! How an update travels: masked, compressed or both.

use super::{KEEP_ONE, Rules, UP_TO_ONE};
use crate::error::Result;
use crate::job::settings::Settings;

impl Rules<'_> {
    pub(super) fn secure_aggregation(&self) -> Result<()> {
        let Settings { secure_aggregation: secure, evaluation, compression, simulation, .. } = self.settings;
        if !secure.enabled {
            let off = "`secure_aggregation.enabled = false`";
            self.unused(simulation.cryptography.is_some(), "simulation.cryptography", off)?;
            return self.only_keys("secure_aggregation", secure, &["enabled"], off);
        }
        self.within(
            "secure_aggregation.corruption",
            secure.corruption.unwrap_or(0.0),
            0.0..1.0,
            "at least 0 and below 1",
        )?;
        self.within(
            "secure_aggregation.dropout",
            secure.dropout.unwrap_or(0.0),
            0.0..1.0,
            "at least 0 and below 1",
        )?;
        let is_given = secure.threshold.is_some() || secure.neighbours.is_some();
        self.unused(
            is_given && secure.dropout.is_some(),
            "secure_aggregation.dropout",
            "`neighbours` or `threshold` given",
        )?;
        let why = "needs each site's own figures, which secure aggregation hides";
        self.refuse(
            evaluation.per_site == Some(true),
            "evaluation.per_site",
            why,
            "remove it; each site sees its own",
        )?;
        let why = "picks other values at each client, so masked updates could not be added";
        self.refuse(
            compression.top_k.is_some(),
            "compression.top_k",
            why,
            "use `keep`, which picks the same ones for all",
        )
    }

    pub(super) fn compression(&self) -> Result<()> {
        let compression = &self.settings.compression;
        self.within("compression.bits", compression.bits.unwrap_or(1), 1..=16, "from 1 to 16")?;
        self.within(
            "compression.download_bits",
            compression.download_bits.unwrap_or(1),
            1..=16,
            "from 1 to 16",
        )?;
        self.within("compression.keep", compression.keep.unwrap_or(1.0), UP_TO_ONE, "above 0 and at most 1")?;
        let Some(top_k) = compression.top_k else {
            return match compression.bits.is_some() || compression.keep.is_some() {
                true => Ok(()),
                false => self.only_keys(
                    "compression",
                    compression,
                    &["download_bits"],
                    "none of `bits`, `keep` and `top_k`",
                ),
            };
        };
        let is_sound = top_k > 0.0 && (top_k < 1.0 || top_k.fract() == 0.0);
        self.refuse(
            !is_sound,
            "compression.top_k",
            "is out of range",
            "give a share below 1, or a whole number of values",
        )?;
        self.refuse(compression.keep.is_some(), "compression.top_k", "and `keep` are both set", KEEP_ONE)?;
        let why = "would even out the magnitudes that `top_k` picks by";
        self.refuse(compression.rotate == Some(true), "compression.rotate", why, "remove it")
    }
}
