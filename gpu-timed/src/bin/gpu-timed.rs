//! Shows, merges and compares saved reports.

fn main() -> std::process::ExitCode {
    gpu_timed::__command_line()
}
