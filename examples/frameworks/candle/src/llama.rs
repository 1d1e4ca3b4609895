//! Llama for one sequence, with a key-value cache and the embedding as its output layer.
//!
//! No annotation names a stream: each function gets it from its tensor.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::kv_cache::ConcatKvCache;
use candle_nn::{
    Embedding, Linear, RmsNorm, VarBuilder, linear_no_bias, ops, rms_norm, rotary_emb,
};
use gpu_timed::gpu_timed;

/// The model's `config.json`.
#[derive(serde::Deserialize)]
pub struct Config {
    pub eos_token_id: u32,
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    num_key_value_heads: usize,
    rms_norm_eps: f64,
    rope_theta: f32,
    vocab_size: usize,
}

impl Config {
    fn head_size(&self) -> usize {
        self.hidden_size / self.num_attention_heads
    }
}

/// What every layer needs to know about where the new tokens stand.
struct Positions {
    cos: Tensor,
    sin: Tensor,
    /// Minus infinity where a token would see a later one.
    mask: Tensor,
}

impl Positions {
    fn new(frequencies: &Tensor, seen: usize, new: usize, device: &Device) -> Result<Self> {
        let all = seen + new;
        let positions = Tensor::arange(seen as u32, all as u32, device)?.to_dtype(DType::F32)?;
        let angles = positions.unsqueeze(1)?.broadcast_mul(frequencies)?;
        let mask = (seen..all).flat_map(|query| {
            (0..all).map(move |key| if key > query { f32::NEG_INFINITY } else { 0.0 })
        });
        Ok(Self {
            cos: angles.cos()?,
            sin: angles.sin()?,
            mask: Tensor::from_iter(mask, device)?.reshape((new, all))?,
        })
    }
}

struct Attention {
    norm: RmsNorm,
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    head_size: usize,
    cache: ConcatKvCache,
}

impl Attention {
    fn load(config: &Config, layer: &VarBuilder) -> Result<Self> {
        let (hidden, head_size) = (config.hidden_size, config.head_size());
        let linear = |name, size| linear_no_bias(hidden, size, layer.pp("self_attn").pp(name));
        Ok(Self {
            norm: rms_norm(hidden, config.rms_norm_eps, layer.pp("input_layernorm"))?,
            query: linear("q_proj", hidden)?,
            key: linear("k_proj", config.num_key_value_heads * head_size)?,
            value: linear("v_proj", config.num_key_value_heads * head_size)?,
            output: linear("o_proj", hidden)?,
            head_size,
            cache: ConcatKvCache::new(2),
        })
    }

    #[gpu_timed]
    fn forward(&mut self, x: &Tensor, positions: &Positions) -> Result<Tensor> {
        let (x, tokens, size) = (self.norm.forward(x)?, x.dim(0)?, self.head_size);
        let heads = |linear: &Linear| {
            let by_token = linear.forward(&x)?.reshape((1, tokens, (), size))?;
            by_token.transpose(1, 2)?.contiguous()
        };
        let rotate = |x| rotary_emb::rope(&x, &positions.cos, &positions.sin);
        let queries = rotate(heads(&self.query)?)?;
        let (keys, values) = (rotate(heads(&self.key)?)?, heads(&self.value)?);
        let (keys, values) = self.cache.append(&keys, &values)?;

        // Several query heads share each key and value head, so they are stacked as more rows.
        let (groups, all) = (keys.dim(1)?, keys.dim(2)?);
        let scores = queries.reshape((1, groups, (), size))?.matmul(&keys.t()?)?;
        let scores = (scores.reshape(((), tokens, all))? / (size as f64).sqrt())?;
        let weights = ops::softmax_last_dim(&scores.broadcast_add(&positions.mask)?)?;
        let mixed = weights.reshape((1, groups, (), all))?.matmul(&values)?;
        let by_token = mixed.reshape(((), tokens, size))?.transpose(0, 1)?;
        self.output.forward(&by_token.reshape((tokens, ()))?)
    }
}

struct Mlp {
    norm: RmsNorm,
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl Mlp {
    fn load(config: &Config, layer: &VarBuilder) -> Result<Self> {
        let (hidden, wide) = (config.hidden_size, config.intermediate_size);
        let norm = layer.pp("post_attention_layernorm");
        Ok(Self {
            norm: rms_norm(hidden, config.rms_norm_eps, norm)?,
            gate: linear_no_bias(hidden, wide, layer.pp("mlp.gate_proj"))?,
            up: linear_no_bias(hidden, wide, layer.pp("mlp.up_proj"))?,
            down: linear_no_bias(wide, hidden, layer.pp("mlp.down_proj"))?,
        })
    }

    #[gpu_timed]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.norm.forward(x)?;
        let gated = self.gate.forward(&x)?.silu()? * self.up.forward(&x)?;
        self.down.forward(&gated?)
    }
}

pub struct Llama {
    embedding: Embedding,
    layers: Vec<(Attention, Mlp)>,
    norm: RmsNorm,
    frequencies: Tensor,
    seen: usize,
}

impl Llama {
    pub fn load(config: &Config, weights: VarBuilder) -> Result<Self> {
        let (model, hidden, size) = (weights.pp("model"), config.hidden_size, config.head_size());
        let layers = (0..config.num_hidden_layers).map(|index| {
            let layer = model.pp("layers").pp(index);
            Ok((Attention::load(config, &layer)?, Mlp::load(config, &layer)?))
        });
        let frequency = |pair| config.rope_theta.powf(-2.0 * pair as f32 / size as f32);
        Ok(Self {
            embedding: candle_nn::embedding(config.vocab_size, hidden, model.pp("embed_tokens"))?,
            layers: layers.collect::<Result<_>>()?,
            norm: rms_norm(hidden, config.rms_norm_eps, model.pp("norm"))?,
            frequencies: Tensor::from_iter((0..size / 2).map(frequency), model.device())?,
            seen: 0,
        })
    }

    /// Reads `tokens` after those that it has seen, and scores each token that could follow.
    pub fn logits(&mut self, tokens: &Tensor) -> Result<Tensor> {
        let new = tokens.elem_count();
        let positions = Positions::new(&self.frequencies, self.seen, new, tokens.device())?;
        self.seen += new;

        let mut x = self.embedding.forward(tokens)?;
        for (attention, mlp) in &mut self.layers {
            x = (attention.forward(&x, &positions)? + x)?;
            x = (mlp.forward(&x)? + x)?;
        }
        self.head(&x.narrow(0, new - 1, 1)?)
    }

    #[gpu_timed]
    fn head(&self, x: &Tensor) -> Result<Tensor> {
        let vocabulary = self.embedding.embeddings().t()?;
        self.norm.forward(x)?.matmul(&vocabulary)
    }
}
