//! The `fedra` command.

fn main() -> std::process::ExitCode {
    fedra::cli::run(std::env::args_os()).into()
}
