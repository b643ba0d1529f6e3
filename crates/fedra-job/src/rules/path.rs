//! `[federation]`, `[secure_aggregation]`, `[compression]` and `[privacy]`.

use fedra_core::rules::{Verdict, refuse, unused};
use fedra_privacy::correlated;

use super::{BELOW_ONE, KEEP_ONE, POSITIVE, UP_TO_ONE, at_least_one, is_site_name, only_keys, within};
use crate::settings::{Algorithm, Compression, Format, Noise, Privacy, Sampling, Settings, Task, Unit};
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

fn check_privacy(privacy: &Privacy, settings @ Settings { data, training, .. }: &Settings) -> Verdict {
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
    let why = "is central, but the coordinator never has one person's gradient to protect";
    refuse(
        unit == Unit::Record && noise == Some(Noise::Central),
        "privacy.noise",
        why,
        "use local or distributed",
    )?;
    let own = settings.sites.iter().map(|(name, site)| (format!("sites.{name}.config"), &site.config));
    for (table, config) in own.chain([("config".into(), &settings.config)]) {
        let is_stray = unit == Unit::Record && config.contains_key("learning_rate");
        unused(
            is_stray,
            &format!("{table}.learning_rate"),
            "record-level privacy, where Fedra takes the steps",
        )?;
    }
    check_shared_noise(privacy, settings)?;
    check_noisy_metrics(privacy, settings)?;
    at_least_one("privacy.min_separation", privacy.min_separation)?;
    let (is_correlated, help) =
        (privacy.correlated == Some(true), "give the fewest rounds from one turn of a device to its next");
    refuse(is_correlated && privacy.min_separation.is_none(), "privacy.min_separation", "is missing", help)?;
    within(
        "training.rounds",
        is_correlated.then_some(training.rounds),
        (..=correlated::MAX_ROUNDS, "at most 100,000 with correlated noise"),
    )
}

fn check_shared_noise(privacy: &Privacy, Settings { training, aggregation, .. }: &Settings) -> Verdict {
    if !privacy.shares_noise() {
        let under = "any privacy but `unit = \"record\"` with `noise = \"distributed\"`";
        return unused(privacy.sampling_rate.is_some(), "privacy.sampling_rate", under);
    }
    within("privacy.sampling_rate", privacy.sampling_rate, UP_TO_ONE)?;
    let keys = [
        ("training.batch_size", training.batch_size.is_some()),
        ("training.epochs", training.epochs.is_some()),
        ("training.steps", training.steps.is_some_and(|steps| steps > 1)),
        ("training.momentum", training.momentum != 0.0),
        ("training.algorithm", training.algorithm != Algorithm::Fedavg),
        ("aggregation.weighting", aggregation.weighting == Some(fedra_core::Weighting::Uniform)),
        ("aggregation.max_examples", aggregation.max_examples.is_some()),
    ];
    let under =
        "shared noise, whose rounds are one step each on all sites' people at `privacy.sampling_rate`";
    keys.into_iter().try_for_each(|(key, is_set)| unused(is_set, key, under))
}

fn check_noisy_metrics(privacy: &Privacy, Settings { data, .. }: &Settings) -> Verdict {
    let has_range = data
        .ranges
        .keys()
        .any(|name| data.label.iter().any(|label| label.trim().eq_ignore_ascii_case(name.trim())));
    let flaws = [
        (
            privacy.unit != Unit::Record,
            "needs held-out people who are not trained on",
            "set `privacy.unit = \"record\"`",
        ),
        (privacy.epsilon.is_none(), "takes its noise from the budget", "give `privacy.epsilon`"),
        (
            data.format != Some(Format::Table),
            "needs a built-in model of a table",
            "remove it; each site sees its own scores",
        ),
        (data.test_fraction == Some(0.0), "needs held-out rows", "raise `data.test_fraction`"),
        (
            data.task == Some(Task::Regression) && !has_range,
            "needs bounds on the label",
            "give them in `data.ranges`",
        ),
    ];
    let flaw = flaws.into_iter().find(|(is_broken, ..)| *is_broken && privacy.metrics.is_some());
    flaw.map_or(Ok(()), |(_, why, help)| {
        refuse(true, "privacy.metrics", &format!("is noisy, which {why}"), help)
    })
}
