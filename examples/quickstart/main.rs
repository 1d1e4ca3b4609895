// Times softmax(A × B) on CUDA if there is a GPU, else on OpenCL, else on the CPU.
//
//     cargo run --release --example quickstart

mod cpu;
mod cuda;
mod opencl;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The matrices are `N` by `N`.
const N: usize = 256;
const BYTES: usize = N * N * size_of::<f32>();
const ROUNDS: usize = 10;

fn main() -> Result<()> {
    let [a, b] = [0.37, 0.59].map(matrix);
    let result = if let Some(gpu) = cuda::find() {
        println!("Running on CUDA: {}", gpu.name()?);
        cuda::run(&gpu, &a, &b)?
    } else if let Some(device) = opencl::find() {
        println!("No CUDA GPU. Running on OpenCL: {}", device.name()?);
        opencl::run(&device, &a, &b)?
    } else {
        println!("No CUDA GPU and no OpenCL device. Running on the CPU.");
        cpu::run(&a, &b)
    };
    verify(&a, &b, &result)?;
    println!("The result is right.");
    Ok(()) // The table appears at exit.
}

fn matrix(seed: f64) -> Vec<f32> {
    (0..N * N)
        .map(|at| ((at * at) as f64 * seed).sin() as f32 / 2.0)
        .collect()
}

/// Works the result out again in double precision.
fn verify(a: &[f32], b: &[f32], result: &[f32]) -> Result<()> {
    for row in 0..N {
        let term =
            |k: usize, column: usize| f64::from(a[row * N + k]) * f64::from(b[k * N + column]);
        let weights: Vec<_> = (0..N)
            .map(|column| (0..N).map(|k| term(k, column)).sum::<f64>().exp())
            .collect();
        let sum: f64 = weights.iter().sum();
        let agrees =
            |(weight, &got): (&f64, &f32)| (f64::from(got) * sum / weight - 1.0).abs() < 1e-3;
        if !weights.iter().zip(&result[row * N..]).all(agrees) {
            return Err(format!("row {row} of the result is wrong").into());
        }
    }
    Ok(())
}
