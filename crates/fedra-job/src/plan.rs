//! A job's checked settings, as the path and the training take them.

use std::sync::Arc;

use fedra_core::{Choices, Cohort, Compression, Fleet, Mechanism, Patience, Privacy, Secure, Seed, Weighing};
use fedra_learn::{
    Effort, EvaluationRules, FedAvg, FedNova, FedProx, LocalTraining, Personal, Rule, Scaffold, Training,
};
use fedra_privacy::correlated::{Strategy, Turns};
use fedra_privacy::masking::GraphRule;

use crate::settings;
use crate::settings::{Noise, Settings, Unit};
use crate::values::{BatchSize, Clip, Folds};

/// The most rounds that a study may ask of a site. A fit takes about ten, and one that diverges fifty.
const STUDY_ROUNDS: u32 = 80;
/// Trees take this many steps to find their bins. A round has fewer beside its levels, even if it starts again.
const QUESTIONS_BESIDE_LEVELS: u32 = 7;

pub fn choices(settings: &Settings) -> Choices {
    let Settings { seed, training, aggregation, federation, compression, .. } = settings;
    let settings::SecureAggregation {
        enabled,
        cohort,
        allow_two_sites,
        corruption,
        dropout,
        neighbours,
        threshold,
    } = settings.secure_aggregation;
    Choices {
        secure: enabled.then_some(Secure {
            rule: GraphRule { neighbours, threshold, corruption, dropout },
            min_clients: if allow_two_sites == Some(true) { 2 } else { 3 },
        }),
        compression: Compression {
            bits: compression.bits,
            keep: compression.keep,
            rotate: compression.rotate == Some(true),
            top_k: compression.top_k,
            error_feedback: compression.error_feedback == Some(true),
            download_bits: compression.download_bits,
        },
        privacy: settings.privacy.as_ref().map(|keys| privacy(keys, settings)),
        seed: Seed(*seed),
        has_fixed_cohort: settings.is_study()
            || settings.has_trees()
            || cohort == Some(settings::SecureCohort::Fixed),
        rounds: if settings.is_study() { STUDY_ROUNDS } else { training.rounds },
        earlier_rounds: settings.earlier_rounds(),
        further_questions: settings.model.depth.map_or(0, |depth| 2 * depth + QUESTIONS_BESIDE_LEVELS),
        further_rounds: match settings.evaluation.folds.filter(|_| !settings.is_study()) {
            Some(Folds::Count(count)) => count * training.rounds,
            Some(Folds::Sites) => Folds::MAX * training.rounds,
            None => 0,
        },
        cohort: (training.clients_per_round.map(Cohort::Count))
            .or(training.fraction.map(Cohort::Fraction))
            .unwrap_or(Cohort::Everyone),
        fleet: Fleet {
            require: federation.require.clone(),
            over_select: Some(federation.over_select).filter(|&times| times > 1.0),
            buffer: federation.buffer,
        },
        is_diverse: federation.sampling == settings::Sampling::Diverse,
        weighing: Weighing {
            weighting: aggregation.weighting.unwrap_or_default(),
            max_examples: aggregation.max_examples,
        },
        max_norm: aggregation.max_norm,
        patience: Patience {
            min_clients: federation.min_clients,
            min_reports: federation.min_reports,
            round_timeout: federation.round_timeout.0,
        },
        ..Choices::default()
    }
}

fn privacy(keys: &settings::Privacy, settings @ Settings { federation, .. }: &Settings) -> Privacy {
    let rounds = settings.training.rounds.saturating_sub(settings.earlier_rounds());
    let turns = keys.min_separation.map(|separation| {
        let most = rounds.div_ceil(separation).min(keys.max_participations.unwrap_or(u32::MAX));
        Turns { rounds, separation, most }
    });
    Privacy {
        mechanism: match (keys.unit, keys.noise.unwrap_or_default()) {
            (Unit::Record, _) => Mechanism::Record,
            (Unit::Client, Noise::Central) => Mechanism::Central,
            (Unit::Client, Noise::Local) => Mechanism::Local,
            (Unit::Client, Noise::Distributed) => Mechanism::Distributed,
        },
        epsilon: keys.epsilon,
        noise_multiplier: keys.noise_multiplier,
        delta: keys.delta,
        clip: if let Clip::Norm(norm) = keys.clip { Some(norm) } else { None },
        // A buffer may ask several times for one step, so it is the clients' turns that are counted.
        max_participations: turns
            .map(|it| it.most)
            .or(keys.max_participations)
            .or(federation.buffer.map(|_| rounds)),
        min_separation: keys.min_separation,
        correlation: turns.filter(|_| keys.correlated == Some(true)).map(Strategy::tuned),
        shared_rate: keys.sampling_rate,
        has_noisy_metrics: keys.metrics.is_some(),
        shares_metrics: keys.share_metrics,
        accounts: Arc::default(),
    }
}

pub fn training(settings: &Settings) -> Training {
    let Settings { training, aggregation, evaluation, .. } = settings;
    Training {
        personal: Personal {
            tensors: settings.model.personal.0.clone(),
            finetune_epochs: training.finetune_epochs,
        },
        variant: match training.algorithm {
            settings::Algorithm::Fedavg | settings::Algorithm::Fedsgd => Arc::new(FedAvg),
            settings::Algorithm::Fedprox => {
                Arc::new(FedProx { mu: training.proximal_mu.unwrap_or_default() })
            }
            settings::Algorithm::Scaffold => Arc::new(Scaffold),
            settings::Algorithm::Fednova => Arc::new(FedNova),
        },
        local: LocalTraining {
            effort: training.steps.map_or(Effort::Epochs(training.epochs.unwrap_or(1)), Effort::Steps),
            batch_size: match training.batch_size {
                Some(BatchSize::Rows(rows)) => Some(rows as usize),
                _ => None,
            },
            learning_rate: training.learning_rate.unwrap_or_default(),
            learning_rate_decay: training.learning_rate_decay,
            schedule: fedra_learn::RateSchedule {
                curve: training.schedule.clone(),
                warmup: training.warmup.unwrap_or(0),
                rounds: training.rounds,
            },
            momentum: training.momentum,
            weight_decay: training.weight_decay,
        },
        rule: match aggregation.rule {
            settings::Rule::Mean => Rule::Mean,
            settings::Rule::Median => Rule::Median,
            settings::Rule::TrimmedMean => Rule::TrimmedMean(aggregation.trim.unwrap_or_default()),
            settings::Rule::Krum => Rule::Krum(aggregation.byzantine.unwrap_or_default()),
            settings::Rule::MultiKrum => Rule::MultiKrum(aggregation.byzantine.unwrap_or_default()),
        },
        has_custom_rule: false,
        has_warned_of_frozen: Default::default(),
        optimizer: aggregation.optimizer,
        server_learning_rate: aggregation.learning_rate,
        evaluation: EvaluationRules {
            every: evaluation.every,
            clients: evaluation.clients,
            per_site: evaluation.per_site == Some(true),
            stop_at: evaluation.stop_at.clone(),
            early_stopping: evaluation.early_stopping.clone(),
            direction: evaluation.direction.clone(),
        },
        is_external: settings.model.kind == settings::ModelKind::External,
    }
}
