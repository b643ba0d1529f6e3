//! The structured log of `serve` and `join`, on stderr.

#[derive(clap::Args)]
pub struct LogOptions {
    /// The format of the log on stderr
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl LogOptions {
    pub fn is_json(&self) -> bool {
        matches!(self.log, Format::Json)
    }

    pub fn start(&self) {
        let log = tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        // A host program that has its own subscriber keeps it.
        let _ = match self.log {
            Format::Text => log.try_init(),
            Format::Json => log.json().flatten_event(true).try_init(),
        };
    }
}
