//! `fedra serve` as a process of its own on loopback, and what can be read off it (Linux).

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use fedra::Round;
use safetensors::tensor::TensorView;

const ADDRESS: &str = "127.0.0.1:17443";

fn fedra(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fedra"));
    command.args(arguments.split_whitespace()).current_dir(folder).stderr(Stdio::null());
    command
}

pub fn start(folder: &Path, arguments: &str) -> Child {
    fedra(folder, arguments).stdout(Stdio::null()).spawn().unwrap()
}

/// The invitations for these names and flags.
pub fn invite(folder: &Path, arguments: &str) -> Vec<String> {
    let printed = fedra(folder, &format!("invite {arguments} --home home --url {ADDRESS}")).output().unwrap();
    String::from_utf8(printed.stdout).unwrap().lines().map(Into::into).collect()
}

/// `job` is its file and any flags.
pub fn serve(folder: &Path, job: &str) -> Child {
    start(folder, &format!("serve {job} --home home --out run --listen {ADDRESS}"))
}

/// Writes `job.toml` for an external model of one tensor, `w`.
pub fn write_job(folder: &Path, first: &[f32], settings: &str) {
    let view =
        TensorView::new(safetensors::Dtype::F32, vec![first.len()], bytemuck::cast_slice(first)).unwrap();
    safetensors::serialize_to_file([("w", view)], None, &folder.join("first.safetensors")).unwrap();
    let job = format!("model = {{ kind = 'external', initial = 'first.safetensors' }}\n{settings}");
    fs::write(folder.join("job.toml"), job).unwrap();
}

pub fn memory_mib(process: &Child, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().next()?;
    Some(kib.parse::<f64>().ok()? / 1024.0)
}

pub fn rounds(folder: &Path) -> Vec<Round> {
    let log = fs::read_to_string(folder.join("run/rounds.jsonl")).unwrap_or_default();
    log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[(values.len() as f64 * share) as usize]
}

pub fn median_seconds(rounds: &[Round]) -> f64 {
    quantile(rounds.iter().map(|round| round.seconds), 0.5)
}
