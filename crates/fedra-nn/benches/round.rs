//! Times one core's share of a federated round of each MNIST workload.
//!
//! `cargo bench -p fedra-nn -- [2nn|many|cnn]... [FOLDER] [--all]`
//!
//! `FOLDER` holds MNIST's unzipped training files. Without it, the images are random strokes with as
//! many zeros as MNIST has. `--all` adds the slower instruction sets. Each figure is the best of
//! several runs.

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use fedra_nn::{Architecture, Engine, Examples, Inputs, InstructionSet, Network, Objective, Sgd};

const SIDE: usize = 28;
const IMAGES: usize = 6_000;
const SGD: Sgd = Sgd { learning_rate: 0.1, momentum: 0.0, weight_decay: 0.0 };
/// Rows to time predictions on; a round has 5,000 per core.
const PREDICTED: usize = 320;

struct Workload {
    name: &'static str,
    architecture: Architecture,
    /// Per core and round.
    clients: usize,
    /// Per client.
    rows: usize,
    runs: usize,
}

fn main() -> std::io::Result<()> {
    let dense = |hidden| Architecture::Dense { inputs: SIDE * SIDE, hidden };
    let cnn = Architecture::Cnn { channels: 1, height: SIDE, width: SIDE, hidden: vec![512] };
    let workloads = [
        Workload { name: "2nn", architecture: dense(vec![200, 200]), clients: 5, rows: 600, runs: 40 },
        Workload { name: "many", architecture: dense(vec![]), clients: 500, rows: 6, runs: 500 },
        Workload { name: "cnn", architecture: cnn, clients: 5, rows: 600, runs: 2 },
    ];
    let (names, folders): (Vec<_>, Vec<_>) = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .partition(|argument| workloads.iter().any(|workload| workload.name == argument));
    let (pixels, targets) = match folders.first() {
        Some(folder) => read_mnist(Path::new(folder))?,
        None => draw_strokes(),
    };
    let examples = Examples { inputs: Inputs::Pixels(&pixels), targets: &targets, class_weights: None };

    let every_set = std::env::args().any(|argument| argument == "--all");
    let sets = if every_set { InstructionSet::available() } else { vec![InstructionSet::best()] };

    println!("workload  lanes   client µs  prediction µs   round ms");
    for workload in workloads.iter().filter(|w| names.is_empty() || names.iter().any(|name| name == w.name)) {
        for &set in &sets {
            let (client, prediction) = measure(workload, set, examples);
            let round = client * workload.clients as f64 + prediction * 5_000.0;
            let (name, lanes) = (workload.name, set.lanes());
            println!(
                "{name:8} {lanes:6} {:11.1} {:14.2} {:10.1}",
                client * 1e6,
                prediction * 1e6,
                round * 1e3
            );
        }
    }
    Ok(())
}

/// Seconds per client and per predicted row.
fn measure(workload: &Workload, set: InstructionSet, examples: Examples) -> (f64, f64) {
    let network = Network::new(workload.architecture.clone(), Objective::Multiclass { classes: 10 })
        .expect("the workloads are valid");
    let mut random = Random(1);
    let mut model = network.initialise(|| random.below(1 << 24) as f32 / (1 << 24) as f32);
    let mut engine = Engine::with_instruction_set(&network, set);
    let mut pick = |count| (0..count).map(|_| random.below(IMAGES) as u32).collect::<Vec<_>>();
    let (mut client, mut prediction) = (f64::INFINITY, f64::INFINITY);
    let mut outputs = Vec::new();
    for _ in 0..workload.runs {
        let rows = pick(workload.rows);
        let start = Instant::now();
        engine.load(&model);
        for batch in rows.chunks(10) {
            engine.step(examples, batch, SGD);
        }
        black_box(engine.delta(&model));
        client = client.min(start.elapsed().as_secs_f64());
        engine.store(&mut model);

        let rows = pick(PREDICTED);
        let start = Instant::now();
        engine.predict(examples.inputs, &rows, black_box(&mut outputs));
        prediction = prediction.min(start.elapsed().as_secs_f64() / PREDICTED as f64);
    }
    (client, prediction)
}

fn read_mnist(folder: &Path) -> std::io::Result<(Vec<u8>, Vec<f32>)> {
    let pixels = std::fs::read(folder.join("train-images-idx3-ubyte"))?;
    let labels = std::fs::read(folder.join("train-labels-idx1-ubyte"))?;
    Ok((pixels[16..].to_vec(), labels[8..].iter().map(|&label| f32::from(label)).collect()))
}

/// Each image is 24 blots of 3×3 pixels near the centre. The first blot's place gives away the class.
fn draw_strokes() -> (Vec<u8>, Vec<f32>) {
    let mut random = Random(2);
    let mut pixels = vec![0; IMAGES * SIDE * SIDE];
    let targets = pixels.chunks_exact_mut(SIDE * SIDE).map(|image| {
        let class = random.below(10);
        for blot in 0..24 {
            let (y, x) =
                if blot == 0 { (2, 3 + 2 * class) } else { (5 + random.below(17), 5 + random.below(15)) };
            for pixel in 0..9 {
                image[(y + pixel / 3) * SIDE + x + pixel % 3] = 64 + random.below(192) as u8;
            }
        }
        class as f32
    });
    let targets = targets.collect();
    (pixels, targets)
}

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }
}
