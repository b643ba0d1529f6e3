//! `fedra export`.

use std::path::PathBuf;

use fedra_core::{Result, error};
use fedra_export::Saved;
use fedra_store::files;

use super::output;

const SIGNATURE_BYTES: usize = 9;

#[derive(clap::Args)]
pub struct Options {
    /// A run's folder, or its model.safetensors
    run: PathBuf,
    /// The format; xgboost is for trees
    #[arg(long)]
    format: Format,
    /// The file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// In a study, the glm to export
    #[arg(long, value_name = "NAME")]
    analysis: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Onnx,
    Xgboost,
}

pub fn run(Options { run, format, out, analysis }: Options) -> Result<()> {
    let saved = Saved::open(&run, analysis.as_deref())?;
    let (bytes, warnings) = match format {
        Format::Onnx => (fedra_export::onnx(&saved)?, Vec::new()),
        Format::Xgboost => fedra_export::xgboost(&saved)?,
    };
    // Both formats begin with what no other file of the user's does, so only an earlier export is replaced.
    if std::fs::read(&out).is_ok_and(|old| !old.is_empty() && !old.starts_with(&bytes[..SIGNATURE_BYTES])) {
        return Err(
            error!("{} exists, and is not such an export", out.display()).help("choose another --out")
        );
    }
    files::write(&out, bytes)?;
    warnings.iter().for_each(output::warn);
    output::tell(format!("The model is {}", out.display()));
    Ok(())
}
