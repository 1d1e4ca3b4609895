// Times softmax(A × B) on CUDA if there is a GPU, else on OpenCL, else on the CPU.
//
//     cargo run --release --example quickstart

mod cpu;
mod cuda;
mod opencl;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The matrices are `N` by `N`.
const N: usize = 256;
const ROUNDS: usize = 10;

fn main() -> Result<()> {
    if let Some(gpu) = cuda::find() {
        println!("Running on CUDA: {}", gpu.name()?);
        verify(N, |a, b| cuda::run(&gpu, a, b))?;
    } else if let Some(device) = opencl::find() {
        let name = device.name()?;
        println!("No CUDA GPU. Running on OpenCL: {name}");
        // A simulator would take minutes over the full size.
        let n = if name.contains("Simulator") { 32 } else { N };
        verify(n, |a, b| opencl::run(&device, n, a, b))?;
    } else {
        println!("No CUDA GPU and no OpenCL device. Running on the CPU.");
        verify(N, |a, b| Ok(cpu::run(a, b)))?;
    }
    println!("The result is right.");
    Ok(()) // The table appears at exit.
}

fn matrix(n: usize, seed: f64) -> Vec<f32> {
    (0..n * n)
        .map(|at| ((at * at) as f64 * seed).sin() as f32 / 2.0)
        .collect()
}

/// Gives `run` two `n` by `n` matrices, and works its result out again in double precision.
fn verify(n: usize, run: impl FnOnce(&[f32], &[f32]) -> Result<Vec<f32>>) -> Result<()> {
    let [a, b] = [0.37, 0.59].map(|seed| matrix(n, seed));
    let result = run(&a, &b)?;
    for row in 0..n {
        let term =
            |k: usize, column: usize| f64::from(a[row * n + k]) * f64::from(b[k * n + column]);
        let weights: Vec<_> = (0..n)
            .map(|column| (0..n).map(|k| term(k, column)).sum::<f64>().exp())
            .collect();
        let sum: f64 = weights.iter().sum();
        let agrees =
            |(weight, &got): (&f64, &f32)| (f64::from(got) * sum / weight - 1.0).abs() < 1e-3;
        if !weights.iter().zip(&result[row * n..]).all(agrees) {
            return Err(format!("row {row} of the result is wrong").into());
        }
    }
    Ok(())
}
