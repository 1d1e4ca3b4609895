use gpu_timed::gpu_timed;

#[gpu_timed]
fn kernel() -> u8 {
    "text"
}

fn main() {}
