//! Profiles prefill and decode of a small Llama model, on CUDA if candle was built for it.
//!
//! ```sh
//! hf download HuggingFaceTB/SmolLM2-135M-Instruct config.json tokenizer.json model.safetensors --local-dir target/smol
//! cargo run --release -p candle-example -- target/smol "What is the capital of France?"
//! ```

mod llama;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use gpu_timed::gpu_timed;
use tokenizers::Tokenizer;

use llama::{Config, Llama};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const MAX_NEW_TOKENS: usize = 32;

/// Reads the whole prompt at once.
#[gpu_timed(items = prompt.elem_count())]
fn prefill(model: &mut Llama, prompt: &Tensor) -> Result<Tensor> {
    Ok(model.logits(prompt)?.argmax(1)?)
}

/// Reads one more token.
#[gpu_timed(items = 1)]
fn decode(model: &mut Llama, token: &Tensor) -> Result<Tensor> {
    Ok(model.logits(token)?.argmax(1)?)
}

fn answer(folder: &Path, question: &str) -> Result<String> {
    let read = |name| {
        let path = folder.join(name);
        fs::read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))
    };
    let device = Device::cuda_if_available(0)?;
    let config: Config = serde_json::from_slice(&read("config.json")?)?;
    let tokenizer = Tokenizer::from_bytes(read("tokenizer.json")?)?;
    let weights = read("model.safetensors")?;
    let weights = VarBuilder::from_buffered_safetensors(weights, DType::F32, &device)?;
    let mut model = Llama::load(&config, weights)?;

    let chat = format!("<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n");
    let prompt = Tensor::new(tokenizer.encode(chat, false)?.get_ids(), &device)?;

    let mut tokens = Vec::new();
    let mut next = prefill(&mut model, &prompt)?;
    loop {
        // This copy waits for the device, so it stays outside the timed functions.
        let token = next.to_vec1::<u32>()?[0];
        tokens.push(token);
        if token == config.eos_token_id || tokens.len() == MAX_NEW_TOKENS {
            return tokenizer.decode(&tokens, true);
        }
        next = decode(&mut model, &next)?;
    }
}

fn main() -> ExitCode {
    let mut arguments = env::args_os().skip(1);
    let Some(folder) = arguments.next().map(PathBuf::from) else {
        eprintln!("usage: candle-example MODEL_FOLDER [QUESTION]");
        return ExitCode::from(2);
    };
    let words: Vec<_> = arguments.collect();
    let question = if words.is_empty() {
        "What is the capital of France?".into()
    } else {
        words.join(" ".as_ref())
    };
    match answer(&folder, &question.to_string_lossy()) {
        Ok(answer) => {
            println!("{answer}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("candle-example: {error}");
            ExitCode::FAILURE
        }
    }
}
