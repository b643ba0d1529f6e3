use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

pub const HOSPITALS: [&str; 4] = ["cleveland", "hungary", "long-beach", "switzerland"];

pub const FEDRA: &str = env!("CARGO_BIN_EXE_fedra");

pub const SECURE: &str = "--set secure_aggregation.enabled=true";

/// A scratch folder in which to run the command.
pub struct Desk(tempfile::TempDir);

pub struct Outcome {
    pub stdout: String,
    pub stderr: String,
    pub code: Option<i32>,
}

impl Desk {
    pub fn new() -> Desk {
        Desk(tempfile::tempdir().unwrap())
    }

    /// With the example's four files, and its job without secure aggregation.
    pub fn with_hospitals() -> Desk {
        let desk = Desk::new();
        let example = in_project("examples/hospitals");
        for name in HOSPITALS
            .map(|name| format!("{name}.csv"))
            .iter()
            .chain(&["job.toml", "private.toml", "study.toml"].map(String::from))
        {
            fs::copy(example.join(name), desk.path(name)).unwrap();
        }
        desk.edit("job.toml", |job| job.replace("enabled = true", "enabled = false"));
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// Copies a folder's files, for their owner alone as keys must be.
    pub fn copy_in(&self, folder: &Path, name: &str) {
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let name = Path::new(name).join(entry.file_name()).to_str().unwrap().to_owned();
            if entry.path().is_dir() {
                self.copy_in(&entry.path(), &name);
            } else {
                self.write(&name, fs::read(entry.path()).unwrap());
                #[cfg(unix)]
                fs::set_permissions(self.path(&name), std::os::unix::fs::PermissionsExt::from_mode(0o600))
                    .unwrap();
            }
        }
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|cause| panic!("{name}: {cause}"))
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(String) -> String) {
        let before = self.read(name);
        let after = change(before.clone());
        assert_ne!(before, after, "the edit of {name} changed nothing");
        self.write(name, after);
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// The whole lines of a file of JSON lines, which may not exist yet.
    pub fn lines(&self, name: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.path(name)).unwrap_or_default();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The rows of a CSV file without quotes, each by its columns' names.
    pub fn csv(&self, name: &str) -> Vec<std::collections::BTreeMap<String, String>> {
        let text = self.read(name);
        let mut lines = text.lines().map(|line| line.split(',').map(String::from));
        let header = lines.next().unwrap();
        lines.map(|cells| header.clone().zip(cells).collect()).collect()
    }

    pub fn rounds(&self, run: &str) -> Vec<Value> {
        self.lines(&format!("{run}/rounds.jsonl"))
    }

    pub fn model(&self, run: &str) -> Vec<u8> {
        fs::read(self.path(run).join("model.safetensors")).unwrap()
    }

    /// An f32 tensor of a run's model, read without Fedra.
    pub fn tensor(&self, run: &str, name: &str) -> Vec<f32> {
        let bytes = self.model(run);
        bytemuck::pod_collect_to_vec(
            safetensors::SafeTensors::deserialize(&bytes).unwrap().tensor(name).unwrap().data(),
        )
    }

    /// The command with these arguments, which are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        self.command_of(FEDRA, arguments)
    }

    /// The same with another copy of the program.
    pub fn command_of(&self, program: &str, arguments: &str) -> Command {
        let words = invocation(program);
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args(arguments.split_whitespace()).current_dir(self.0.path());
        command
    }

    pub fn ok(&self, arguments: &str) -> Outcome {
        let outcome = Outcome::from(self.command(arguments).output().unwrap());
        assert_eq!(outcome.code, Some(0), "fedra {arguments}\n{}", outcome.stderr);
        outcome
    }

    /// Expects a failure whose message has all these parts.
    pub fn fails(&self, arguments: &str, parts: &[&str]) {
        let outcome = Outcome::from(self.command(arguments).output().unwrap());
        assert_eq!((outcome.code, &*outcome.stdout), (Some(1), ""), "fedra {arguments}\n{}", outcome.stderr);
        assert_has(&outcome.stderr, parts);
    }

    /// Simulates `job.toml` into the folder `run`, and returns the summary.
    pub fn simulate(&self, run: &str, arguments: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("simulate job.toml --json --out {run} {arguments}")).stdout)
            .unwrap()
    }

    /// An IDX folder of noisy 8 × 8 images, in each of which the row of its class is bright.
    pub fn write_images(&self, folder: &str, classes: u8, train: u32) {
        let mut random = random(5);
        for (prefix, count) in [("train", train), ("t10k", 200)] {
            let labels: Vec<u8> = (0..count).map(|_| random.random_range(0..classes)).collect();
            let pixels =
                labels.iter().flat_map(|&label| (0..64).map(move |pixel| u8::from(pixel / 8 == label) * 150));
            let pixels: Vec<u8> = pixels.map(|base| base + random.random_range(0..100)).collect();
            let header = |sizes: &[u32]| sizes.iter().flat_map(|size| size.to_be_bytes()).collect::<Vec<_>>();
            self.write(
                &format!("{folder}/{prefix}-images-idx3-ubyte"),
                [header(&[0x803, count, 8, 8]), pixels].concat(),
            );
            self.write(
                &format!("{folder}/{prefix}-labels-idx1-ubyte"),
                [header(&[0x801, count]), labels].concat(),
            );
        }
    }
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Outcome {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outcome { stdout: text(output.stdout), stderr: text(output.stderr), code: output.status.code() }
    }
}

/// The words that start `program`. An emulator that runs these tests must run it too.
pub fn invocation(program: &str) -> Vec<String> {
    let runner = std::env::var("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER").unwrap_or_default();
    let runner = runner.split_whitespace().filter(|_| cfg!(target_arch = "aarch64"));
    let mut words = Vec::from_iter(runner.chain([program]).map(String::from));
    // Looked up now, since a test may give the program another PATH.
    let folders = std::env::var_os("PATH").unwrap_or_default();
    if let Some(path) = std::env::split_paths(&folders).map(|it| it.join(&words[0])).find(|it| it.exists()) {
        words[0] = path.display().to_string();
    }
    words
}

pub fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

pub fn random(seed: u64) -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::seed_from_u64(seed)
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}

#[track_caller]
pub fn assert_near(actual: impl Into<f64>, expected: f64, tolerance: f64) {
    let actual = actual.into();
    assert!((actual - expected).abs() <= tolerance, "{actual} is not within {tolerance} of {expected}");
}

/// Waits for something that must happen. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn eventually(mut happened: impl FnMut() -> bool) {
    let began = Instant::now();
    loop {
        let asked = Instant::now();
        if happened() {
            return;
        }
        assert!(began.elapsed() < Duration::from_secs(120), "it never happened");
        // Under an emulator, asking is slow enough to starve what is awaited.
        std::thread::sleep((8 * asked.elapsed()).clamp(Duration::from_millis(2), Duration::from_millis(30)));
    }
}

#[cfg(unix)]
pub fn signal(process: &std::process::Child, name: &str) {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -{name} {}", process.id())])
            .status()
            .unwrap()
            .success()
    );
}
