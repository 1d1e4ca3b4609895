use gpu_timed::gpu_timed;

#[gpu_timed]
async fn kernel() -> u8 {
    "text"
}

fn main() {}
