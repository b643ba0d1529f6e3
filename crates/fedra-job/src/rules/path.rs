//! `[federation]`, `[secure_aggregation]`, `[compression]` and `[privacy]`.

use fedra_core::rules::{Verdict, refuse, unused};

use super::{BELOW_ONE, KEEP_ONE, POSITIVE, UP_TO_ONE, at_least_one, is_site_name, only_keys, within};
use crate::settings::{Compression, Format, Privacy, Sampling, Settings, Unit};
use crate::values::{ClassWeight, Clip, Texts};

pub fn check(settings: &Settings) -> Verdict {
    check_federation(settings)?;
    check_secure_aggregation(settings)?;
    check_compression(&settings.compression)?;
    let under = "no [privacy], since the survey counts them";
    unused(settings.privacy.is_none() && settings.data.classes.is_some(), "data.classes", under)?;
    settings.privacy.iter().try_for_each(|privacy| check_privacy(privacy, settings))
}

fn check_federation(Settings { federation, training, .. }: &Settings) -> Verdict {
    let is_named = |sites: &Texts| !sites.0.is_empty() && sites.0.iter().all(|name| is_site_name(name));
    refuse(
        !federation.sites.iter().all(is_named),
        "federation.sites",
        "is not a list of sites",
        "name those that the job asks",
    )?;
    at_least_one("federation.min_clients", federation.min_clients)?;
    at_least_one("federation.min_reports", federation.min_reports)?;
    at_least_one("federation.buffer", federation.buffer)?;
    let is_too_many =
        federation.min_reports.zip(training.clients_per_round).is_some_and(|(need, ask)| need > ask);
    refuse(is_too_many, "federation.min_reports", "is more than `clients_per_round`", "lower it")?;
    within("federation.over_select", federation.over_select, (1.0..=10.0, "from 1 to 10"))?;
    if training.clients_per_round.is_none() && training.fraction.is_none() {
        unused(
            federation.sampling != Sampling::Uniform,
            "federation.sampling",
            "every client in every round",
        )?;
        unused(federation.over_select > 1.0, "federation.over_select", "every client in every round")?;
    }
    Ok(())
}

fn check_secure_aggregation(Settings { secure_aggregation: secure, simulation, .. }: &Settings) -> Verdict {
    if !secure.enabled {
        let off = "`secure_aggregation.enabled = false`";
        unused(simulation.cryptography.is_some(), "simulation.cryptography", off)?;
        return only_keys("secure_aggregation", secure, &["enabled"], off);
    }
    within("secure_aggregation.corruption", secure.corruption, BELOW_ONE)?;
    within("secure_aggregation.dropout", secure.dropout, BELOW_ONE)?;
    let is_given = secure.threshold.is_some() || secure.neighbours.is_some();
    unused(
        is_given && secure.dropout.is_some(),
        "secure_aggregation.dropout",
        "`neighbours` or `threshold` given",
    )
}

fn check_compression(compression: &Compression) -> Verdict {
    let &Compression { bits, keep, rotate, top_k, download_bits, .. } = compression;
    within("compression.bits", bits, (1..=16, "from 1 to 16"))?;
    within("compression.download_bits", download_bits, (1..=16, "from 1 to 16"))?;
    within("compression.keep", keep, UP_TO_ONE)?;
    if bits.is_none() && keep.is_none() && top_k.is_none() {
        return only_keys(
            "compression",
            compression,
            &["download_bits"],
            "none of `bits`, `keep` and `top_k`",
        );
    }
    let Some(top_k) = top_k else { return Ok(()) };
    let is_sound = top_k > 0.0 && (top_k < 1.0 || top_k.fract() == 0.0);
    refuse(
        !is_sound,
        "compression.top_k",
        "is out of range",
        "give a share below 1, or a whole number of values",
    )?;
    refuse(keep.is_some(), "compression.top_k", "and `keep` are both set", KEEP_ONE)?;
    let why = "would even out the magnitudes that `top_k` picks by";
    refuse(rotate == Some(true), "compression.rotate", why, "remove it")
}

fn check_privacy(privacy: &Privacy, Settings { data, training, .. }: &Settings) -> Verdict {
    let &Privacy { unit, noise, epsilon, noise_multiplier, delta, clip, max_participations, .. } = privacy;
    let help = "give the budget, such as `epsilon = 2`";
    refuse(epsilon.is_none() && noise_multiplier.is_none(), "privacy.epsilon", "is missing", help)?;
    within("privacy.epsilon", epsilon, POSITIVE)?;
    within("privacy.noise_multiplier", noise_multiplier, (1e-3..=1e7, "from 0.001 to 1e7"))?;
    within("privacy.delta", delta, (1e-30..=0.01, "from 1e-30 to 0.01, and is usually 1e-5 or less"))?;
    if let Clip::Norm(norm) = clip {
        within("privacy.clip", norm, (fedra_core::Task::CLIPS, "from 1e-9 to 1e6, or \"adaptive\""))?;
    }
    at_least_one("privacy.max_participations", max_participations)?;
    unused(training.rounds == 0, "privacy", "`rounds = 0`, since evaluations are not noised")?;
    unused(data.classes.is_some() && data.format != Some(Format::Idx), "data.classes", "a table")?;
    unused(!data.commonest.is_empty(), "data.commonest", "[privacy], which needs `levels`")?;
    let is_derived = data
        .split
        .iter()
        .any(|split| data.derive.keys().any(|name| name.trim().eq_ignore_ascii_case(split.trim())));
    refuse(
        is_derived,
        "data.split",
        "is derived, so a private job could aim it at one person",
        "use `test_fraction`",
    )?;
    within("data.classes", data.classes, (2..=256, "from 2 to 256"))?;
    let why = "is \"balanced\", which needs counts of the classes that a private job does not collect";
    let is_balanced = training.class_weight == Some(ClassWeight::Balanced);
    refuse(is_balanced, "training.class_weight", why, "give the weights, such as { yes = 5 }")?;
    let under = "`unit = \"record\"`, where each site adds all the noise";
    unused(unit == Unit::Record && noise.is_some(), "privacy.noise", under)
}
