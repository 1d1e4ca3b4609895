//! The `gpu-timed` command with wgpu, for `check wgpu`. It shares this package's build of wgpu.

fn main() -> std::process::ExitCode {
    gpu_timed::__command_line()
}
