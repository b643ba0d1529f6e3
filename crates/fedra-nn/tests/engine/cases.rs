//! Small seeded problems with awkward sizes.

use fedra_nn::{Architecture, Engine, Examples, Inputs, InstructionSet, Network, Objective, Sgd};

pub const PLAIN: Sgd = Sgd { learning_rate: 0.1, momentum: 0.0, weight_decay: 0.0 };
/// Enough for two whole chunks and part of a third.
pub const ROWS: u32 = 70;

pub struct Case {
    pub architecture: Architecture,
    pub network: Network,
    pub parameters: Vec<f32>,
    pub inputs: Vec<f32>,
    pub targets: Vec<f32>,
    pub class_weights: Option<Vec<f32>>,
}

/// Every kind of layer in every position, under every objective.
pub fn all() -> Vec<Case> {
    let cnn = |channels, height, width, hidden: &[usize]| Architecture::Cnn {
        channels,
        height,
        width,
        hidden: hidden.to_vec(),
    };
    let objectives = [Objective::Binary, Objective::Multiclass { classes: 3 }, Objective::Regression];
    let architectures = [
        dense(1, &[]),
        dense(211, &[]),
        dense(13, &[7]),
        dense(37, &[213, 19]),
        cnn(1, 4, 4, &[]),
        cnn(3, 9, 7, &[5]),
    ];
    let mut cases = Vec::new();
    for (i, architecture) in architectures.iter().enumerate() {
        for (j, &objective) in objectives.iter().enumerate() {
            let mut case = Case::new(architecture.clone(), objective);
            case.class_weights = ((i + j) % 2 == 0).then(|| vec![0.5, 3.0, 1.25]);
            cases.push(case);
        }
    }
    cases.push(Case::new(dense(5, &[40]), Objective::Multiclass { classes: 37 }));
    cases.push(Case::new(cnn(43, 4, 9, &[3, 4]), Objective::Binary));
    cases
}

pub fn dense(inputs: usize, hidden: &[usize]) -> Architecture {
    Architecture::Dense { inputs, hidden: hidden.to_vec() }
}

impl Case {
    pub fn new(architecture: Architecture, objective: Objective) -> Self {
        let network = Network::new(architecture.clone(), objective).unwrap();
        let mut random = Random(network.parameters() as u64);
        let parameters = network.initialise(|| random.uniform());
        let inputs = (0..ROWS as usize * network.inputs())
            .map(|_| if random.uniform() < 0.3 { 0.0 } else { 3.0 * random.uniform() - 1.0 })
            .collect();
        let targets = (0..ROWS).map(|_| match objective {
            Objective::Binary => (2.0 * random.uniform()).floor(),
            Objective::Multiclass { classes } => (classes as f32 * random.uniform()).floor(),
            Objective::Regression => 4.0 * random.uniform() - 2.0,
        });
        Self { architecture, network, parameters, inputs, targets: targets.collect(), class_weights: None }
    }

    pub fn examples(&self) -> Examples<'_> {
        let class_weights = self.class_weights.as_deref();
        Examples { inputs: Inputs::Floats(&self.inputs), targets: &self.targets, class_weights }
    }

    /// A loaded engine for each instruction set, with a label for failures.
    pub fn engines(&self) -> impl Iterator<Item = (Engine, String)> {
        InstructionSet::available().into_iter().map(|set| {
            let mut engine = Engine::with_instruction_set(&self.network, set);
            engine.load(&self.parameters);
            (
                engine,
                format!("{:?}, {:?}, {} lanes", self.architecture, self.network.objective(), set.lanes()),
            )
        })
    }
}

pub fn every_row() -> Vec<u32> {
    (0..ROWS).collect()
}

pub fn gradient(engine: &mut Engine, examples: Examples, rows: &[u32]) -> (f64, Vec<f32>) {
    let mut gradient = vec![f32::NAN; engine.network().parameters()];
    (engine.gradient(examples, rows, &mut gradient), gradient)
}

pub fn stored(engine: &Engine) -> Vec<f32> {
    let mut parameters = vec![f32::NAN; engine.network().parameters()];
    engine.store(&mut parameters);
    parameters
}

pub fn predictions(engine: &mut Engine, inputs: Inputs, rows: &[u32]) -> Vec<f32> {
    let mut outputs = vec![f32::NAN];
    engine.predict(inputs, rows, &mut outputs);
    outputs
}

pub fn widen(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&value| f64::from(value)).collect()
}

#[track_caller]
pub fn assert_close(actual: impl Into<f64>, expected: impl Into<f64>, label: &str) {
    let (actual, expected) = (actual.into(), expected.into());
    assert!((actual - expected).abs() <= 2e-6 + 2e-5 * expected.abs(), "{actual} is not {expected}: {label}");
}

#[track_caller]
pub fn assert_all_close(actual: &[f32], expected: &[impl Into<f64> + Copy], label: &str) {
    assert_eq!(actual.len(), expected.len(), "{label}");
    for (&actual, &expected) in actual.iter().zip(expected) {
        assert_close(actual, expected, label);
    }
}

pub struct Random(pub u64);

impl Random {
    pub fn uniform(&mut self) -> f32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 40) as f32 / (1 << 24) as f32
    }
}
