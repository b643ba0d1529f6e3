"""Jobs that between them use every algorithm, rule, compression and privacy mode, as `JOB key=value ...`."""

SECURE = "secure_aggregation.enabled=true"
RECORD = "privacy.unit=record privacy.epsilon=2"
CENTRAL = "privacy.epsilon=8"
LOCAL = f"{CENTRAL} privacy.noise=local"
DISTRIBUTED = f"{CENTRAL} privacy.noise=distributed {SECURE}"
PERSONAL = "model.personal=[2.*]"
HELD_OUT = "data.validation_fraction=0.2"

ALGORITHMS = [f"training.algorithm={name}" for name in ["fedavg", "fedprox", "scaffold", "fednova"]]
OPTIMIZERS = [f"aggregation.optimizer={name}" for name in ["momentum", "adam", "yogi", "adagrad"]]
RULES = [f"aggregation.rule={name}" for name in ["median", "trimmed-mean", "krum", "multi-krum"]]
ATTACKS = [f"simulation.attack.kind={name}" for name in ["sign-flip", "label-flip", "noise", "little-is-enough"]]
SKETCHES = [
    "compression.bits=4",
    "compression.keep=0.25",
    "compression.bits=2 compression.keep=0.5 compression.error_feedback=true",
    "compression.bits=8 compression.rotate=false",
    "compression.download_bits=6",
]
COMPRESSIONS = [*SKETCHES, "compression.top_k=0.1", "compression.top_k=50 compression.bits=8"]
FLEETS = [
    "federation.over_select=1.3",
    "federation.buffer=3",
    "federation.require=[idle] simulation.fleet.availability=0.6 simulation.fleet.dropout=0.1",
    "federation.sampling=diverse",
    "simulation.dropout=0.2",
]

# One feature each, to be tried in every pair.
FEATURES = [
    *ALGORITHMS[1:],
    OPTIMIZERS[1],
    RULES[0],
    "aggregation.max_norm=0.1",
    *COMPRESSIONS,
    *FLEETS,
    ATTACKS[2],
    SECURE,
    RECORD,
    CENTRAL,
    f"{CENTRAL} privacy.clip=adaptive privacy.noise_multiplier=0.4 privacy.epsilon=",
    f"{CENTRAL} privacy.max_participations=2",
    LOCAL,
    DISTRIBUTED,
    PERSONAL,
    "training.finetune_epochs=1",
    "training.steps=3 training.momentum=0.5",
    f"{HELD_OUT} evaluation.early_stopping.patience=1 evaluation.every=2",
    "federation.min_reports=6",
    "aggregation.weighting=examples",
]

SIMULATED = [
    "job",
    "private",
    "text",
    f"text {RECORD}",
    "images model.kind=cnn",
    "images training.algorithm=fedsgd training.batch_size=",
    "table data.task=regression data.positive= data.negative=",
    "table data.task=multiclass data.positive= data.negative= training.class_weight=balanced",
    "table evaluation.stop_at.auc=0.8",
    "table data.test_fraction=0",
    "table training.learning_rate=1e6",
    "table aggregation.max_examples=100 training.learning_rate_decay=0.9 training.weight_decay=0.01",
    "declared privacy.unit=record privacy.noise_multiplier=2 privacy.epsilon=3",
    f"declared {RECORD} privacy.share_metrics=true {HELD_OUT} evaluation.early_stopping.patience=1",
    f"table {SECURE} simulation.dropout=0.25",
    f"images {SECURE} simulation.cryptography=false secure_aggregation.neighbours=6",
    *(f"images {mode}" for mode in [*OPTIMIZERS, *RULES, *ATTACKS, *FEATURES]),
    *(f"images {attack} {other}" for attack in ATTACKS for other in [RULES[1], ALGORITHMS[2], PERSONAL]),
]

# These give a simulation's model bytes when they are deployed.
DEPLOYED = [
    "job",
    *(f"table {mode}" for mode in [*ALGORITHMS, OPTIMIZERS[1], RULES[0], *COMPRESSIONS, PERSONAL]),
    *(f"table {SECURE} {mode}" for mode in [*ALGORITHMS, SKETCHES[1], SKETCHES[2], PERSONAL]),
    f"table {HELD_OUT} evaluation.early_stopping.patience=2 training.finetune_epochs=1",
]

# These draw on the system's randomness or on the clock.
DEPLOYED_AT_RANDOM = [
    "private",
    "declared privacy.unit=record privacy.noise_multiplier=2",
    *(f"declared {mode}" for mode in [CENTRAL, LOCAL, DISTRIBUTED, f"{LOCAL} {SECURE}", f"{CENTRAL} {SECURE}"]),
    f"declared {CENTRAL} training.clients_per_round=2",
    f"table {SECURE} {SKETCHES[0]}",
    "table federation.buffer=2 evaluation.every=100",
]
