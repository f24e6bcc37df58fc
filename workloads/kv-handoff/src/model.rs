//! What a model keeps in its KV cache for each token, and how tensor parallelism divides that. It follows vLLM.

use model_config::Config;
use rdt::{Dtype, Error, Result};

pub const CACHE_DTYPES: [Dtype; 5] = [Dtype::F32, Dtype::BF16, Dtype::F16, Dtype::F8E4M3, Dtype::F8E5M2];
pub const MOST_RANKS: u64 = 256;
const MOST_LAYERS: u64 = 1024;
/// In one token's keys of one layer.
const MOST_ELEMENTS: u64 = 1 << 18;
/// A window changes what a layer reads, and not what a block of it holds.
const ATTENTION_LAYERS: [&str; 4] = ["full_attention", "sliding_attention", "chunked_attention", "attention"];
/// Each of these means that some layers keep a state, a second cache, or a cache of another size.
const IRREGULAR_KEYS: [&str; 9] = [
    "attn_layer_period",
    "block_configs",
    "compress_ratios",
    "full_attention_interval",
    "global_head_dim",
    "hybrid_override_pattern",
    "index_head_dim",
    "linear_attn_config",
    "mamba_d_state",
];
const SUPPORTED: &str = "choose a model whose layers all have the same multi-head, grouped-query or latent attention";

pub struct Model {
    pub layers: u64,
    /// Keys and values, or one latent vector that stands for both.
    pub planes_per_layer: u64,
    pub kv_heads: u64,
    query_heads: u64,
    head_size: u64,
    element_bytes: u64,
}

impl Model {
    /// That of the input `config`, or else Llama 3 8B.
    pub fn new(config: Option<Config>, dtype: Option<Dtype>) -> Result<Self> {
        let Some(config) = config else {
            let element_bytes = dtype.unwrap_or(Dtype::BF16).bits() / 8;
            return Ok(Self {
                layers: 32,
                planes_per_layer: 2,
                kv_heads: 8,
                query_heads: 32,
                head_size: 128,
                element_bytes,
            });
        };
        require_equal_layers(&config)?;
        let layers = config.size("num_hidden_layers")?;
        let query_heads = config.size("num_attention_heads")?;
        let (planes_per_layer, kv_heads, head_size) = if config.has("kv_lora_rank") {
            (1, 1, config.size("kv_lora_rank")? + config.size("qk_rope_head_dim")?)
        } else {
            (2, kv_heads(&config)?, head_size(&config)?)
        };
        if layers > MOST_LAYERS {
            return Err(config.bad(format_args!("its {layers} layers are past the limit of {MOST_LAYERS}")));
        }
        if !query_heads.is_multiple_of(kv_heads) {
            return Err(
                config.bad(format_args!("its {kv_heads} KV heads do not divide its {query_heads} attention heads"))
            );
        }
        if kv_heads * head_size > MOST_ELEMENTS {
            return Err(config.bad(format_args!(
                "its {kv_heads} KV heads of {head_size} elements are past the limit of {MOST_ELEMENTS} elements"
            )));
        }
        let element_bytes = match dtype {
            Some(dtype) => dtype.bits() / 8,
            None => config.dtype()?.bits() / 8,
        };
        Ok(Self { layers, planes_per_layer, kv_heads, query_heads, head_size, element_bytes })
    }

    /// What one token takes in one plane.
    pub fn plane_bytes(&self) -> u64 {
        self.kv_heads * self.head_size * self.element_bytes
    }

    pub fn token_bytes(&self) -> u64 {
        self.layers * self.planes_per_layer * self.plane_bytes()
    }

    /// Refuses a tensor-parallel size that vLLM would.
    pub fn require_divisible(&self, flag: &str, ranks: u64) -> Result<()> {
        let Self { query_heads, kv_heads, .. } = *self;
        let fits = |&ranks: &u64| {
            query_heads.is_multiple_of(ranks) && (kv_heads.is_multiple_of(ranks) || ranks.is_multiple_of(kv_heads))
        };
        if fits(&ranks) {
            return Ok(());
        }
        let choices = Vec::from_iter((1..=MOST_RANKS).filter(fits).map(|ranks| ranks.to_string())).join(", ");
        Err(Error::usage(format!(
            "{flag} {ranks} does not fit the model's heads, {query_heads} for queries and {kv_heads} for the KV cache; \
             choose from {choices}"
        )))
    }
}

fn require_equal_layers(config: &Config) -> Result<()> {
    if let Some(key) = IRREGULAR_KEYS.into_iter().find(|key| config.has(key)) {
        return Err(config.bad(format_args!("a model with {key} has a cache of another form; {SUPPORTED}")));
    }
    if config.number("num_kv_shared_layers")?.is_some_and(|layers| layers > 0) {
        return Err(config.bad(format_args!("its num_kv_shared_layers have no cache of their own; {SUPPORTED}")));
    }
    match config.texts("layer_types")?.into_iter().find(|kind| !ATTENTION_LAYERS.contains(kind)) {
        Some(kind) => Err(config.bad(format_args!("its layer_types include {kind:?}; {SUPPORTED}"))),
        None => Ok(()),
    }
}

fn kv_heads(config: &Config) -> Result<u64> {
    // In the first Falcons and in StarCoder, this flag overrules the count.
    if config.flag("multi_query")? && !config.flag("new_decoder_architecture")? {
        return Ok(1);
    }
    config.size("num_key_value_heads")
}

fn head_size(config: &Config) -> Result<u64> {
    // Gemma's files leave it out where it has the family's default.
    let is_gemma = config.model_types().0.is_some_and(|family| family.contains("gemma"));
    let size = if is_gemma && !config.has("head_dim") { 256 } else { config.size("head_dim")? };
    match config.number("v_head_dim")? {
        Some(values) if values != size => {
            Err(config.bad(format_args!("its v_head_dim is {values}, and must equal its head_dim of {size}")))
        }
        _ => Ok(size),
    }
}
