//! The `pimc` program.

fn main() -> std::process::ExitCode {
    pimc::cli::main(std::env::args_os(), Default::default()).into()
}
