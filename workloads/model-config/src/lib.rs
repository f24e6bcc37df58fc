//! A Hugging Face `config.json`, as the bundled workloads read it, and the names of dtypes.

mod dtype;

use rdt::{Dtype, Error, Input, Result};
use serde_json::{Map, Value};

pub use crate::dtype::parse_dtype;
use crate::dtype::torch_name;

const FILE_NAME: &str = "config.json";
/// Some classifiers list tens of thousands of labels.
const MOST_BYTES: u64 = 16 << 20;
/// No size of a model is larger, and the product of two fits 64 bits.
const LARGEST: u64 = (1 << 31) - 1;
const NON_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];
const DTYPES: [Dtype; 4] = [Dtype::BF16, Dtype::F16, Dtype::F32, Dtype::F64];
/// The names that other families give to the keys of Llama and Qwen3-MoE.
const SYNONYMS: [(&str, &[&str]); 7] = [
    ("dtype", &["torch_dtype"]),
    ("hidden_size", &["n_embd", "d_model"]),
    ("num_attention_heads", &["n_head"]),
    ("num_experts", &["n_routed_experts", "num_local_experts", "moe_num_experts"]),
    ("num_experts_per_tok", &["experts_per_token", "num_experts_per_token", "top_k_experts", "moe_topk", "moe_k"]),
    ("num_hidden_layers", &["n_layer"]),
    ("num_key_value_heads", &["num_kv_heads", "n_head_kv", "multi_query_group_num", "num_attention_groups"]),
];

/// A key is looked for in `text_config` first, where a multimodal model describes its language model. One that is
/// `null` counts as missing.
pub struct Config {
    path: String,
    keys: Map<String, Value>,
}

/// The text of a file in UTF-8, or in UTF-16 with a byte-order mark.
pub fn read_text(file: &Input) -> Result<String> {
    if file.size() > MOST_BYTES {
        let (path, size) = (file.path(), file.size());
        return Err(Error::bad_input(format!("{path}: its {size} bytes are past the limit of {MOST_BYTES}")));
    }
    Ok(encoding_rs::UTF_8.decode(&file.read(0, file.size())?).0.into_owned())
}

/// Python, and so `transformers`, writes and reads these words as numbers, which JSON lacks. They become strings.
fn quote_non_finite(mut text: &str) -> String {
    let mut quoted = String::with_capacity(text.len());
    let mut in_string = false;
    let mut is_escaped = false;
    while let Some(character) = text.chars().next() {
        if !in_string && let Some(word) = NON_FINITE.into_iter().find(|word| text.starts_with(word)) {
            quoted.extend(["\"", word, "\""]);
            text = &text[word.len()..];
            continue;
        }
        if character == '"' && !is_escaped {
            in_string = !in_string;
        }
        is_escaped = character == '\\' && !is_escaped;
        quoted.push(character);
        text = &text[character.len_utf8()..];
    }
    quoted
}

/// The key, and then its synonyms.
fn names(key: &str) -> Vec<&str> {
    let synonyms = SYNONYMS.iter().filter(|(usual, _)| *usual == key).flat_map(|(_, others)| others.iter());
    Vec::from_iter([key].into_iter().chain(synonyms.copied()))
}

impl Config {
    /// The input `config`, if there is one.
    pub fn open() -> Result<Option<Self>> {
        Input::open("config")?.map(|input| Self::read(&input)).transpose()
    }

    /// Takes the file itself, or a model's folder.
    pub fn read(input: &Input) -> Result<Self> {
        if input.is_folder() {
            return Self::read(&input.child(FILE_NAME)?);
        }
        let path = input.path();
        match serde_json::from_str(&quote_non_finite(&read_text(input)?)) {
            Ok(keys) => Ok(Self { path, keys }),
            Err(error) => Err(Error::bad_input(format!("{path}: this is not a model's {FILE_NAME}: {error}"))),
        }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// An error that names the file.
    pub fn bad(&self, cause: impl std::fmt::Display) -> Error {
        Error::bad_input(format!("{}: {cause}", self.path))
    }

    /// That of the whole model, and that of its language model if it is multimodal.
    pub fn model_types(&self) -> (Option<&str>, Option<&str>) {
        let of_text = self.keys.get("text_config").and_then(|text| text.get("model_type"));
        (self.keys.get("model_type").and_then(Value::as_str), of_text.and_then(Value::as_str))
    }

    /// Gives a key the value that its family has when the file is silent.
    pub fn set_default(&mut self, key: &str, value: Value) {
        if self.get(key).is_none() {
            self.keys.insert(key.into(), value);
        }
    }

    fn get(&self, key: &str) -> Option<&Value> {
        let names = names(key);
        let scopes = self.keys.get("text_config").and_then(Value::as_object).into_iter().chain([&self.keys]);
        scopes.flat_map(|scope| names.iter().filter_map(|&name| scope.get(name))).find(|value| !value.is_null())
    }

    /// Whether the file gives the key a value.
    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    fn whole(&self, key: &str, value: &Value) -> Result<u64> {
        match value.as_f64() {
            Some(number) if number.fract() == 0.0 && (0.0..=LARGEST as f64).contains(&number) => Ok(number as u64),
            _ => Err(self.bad(format_args!("{key} is {value}, and must be a whole number from 0 to {LARGEST}"))),
        }
    }

    /// A whole number, which may be 0.
    pub fn number(&self, key: &str) -> Result<Option<u64>> {
        self.get(key).map(|value| self.whole(key, value)).transpose()
    }

    /// A whole number that is at least 1. `head_dim` and `num_key_value_heads` have the defaults of `transformers`.
    pub fn size(&self, key: &str) -> Result<u64> {
        let size = match (self.number(key)?, key) {
            (Some(size), _) => size,
            (None, "head_dim") => self.size("hidden_size")? / self.size("num_attention_heads")?,
            (None, "num_key_value_heads") => self.size("num_attention_heads")?,
            (None, _) => return Err(self.bad(format_args!("it has no {}", names(key).join(" or ")))),
        };
        if size == 0 { Err(self.bad(format_args!("{key} is 0, and must be at least 1"))) } else { Ok(size) }
    }

    /// A list of whole numbers, which is empty if it is missing.
    pub fn numbers(&self, key: &str) -> Result<Vec<u64>> {
        match self.get(key) {
            None => Ok(Vec::new()),
            Some(Value::Array(values)) => values.iter().map(|value| self.whole(key, value)).collect(),
            Some(value) => Err(self.bad(format_args!("{key} is {value}, and must be a list"))),
        }
    }

    /// A string, or a list of them. It is empty if it is missing.
    pub fn texts(&self, key: &str) -> Result<Vec<&str>> {
        let values = match self.get(key) {
            None => &[],
            Some(Value::Array(values)) => &values[..],
            Some(value) => std::slice::from_ref(value),
        };
        let wrong = |value| self.bad(format_args!("{key} has {value} where a string must be"));
        values.iter().map(|value| value.as_str().ok_or_else(|| wrong(value))).collect()
    }

    /// It is false if it is missing.
    pub fn flag(&self, key: &str) -> Result<bool> {
        match self.get(key) {
            None => Ok(false),
            Some(Value::Bool(flag)) => Ok(*flag),
            Some(value) => Err(self.bad(format_args!("{key} is {value}, and must be true or false"))),
        }
    }

    /// That of the weights. `transformers` takes `F32` if the file names none.
    pub fn dtype(&self) -> Result<Dtype> {
        let Some(value) = self.get("dtype") else { return Ok(Dtype::F32) };
        parse_dtype(value.as_str().unwrap_or_default(), &DTYPES).map_err(|_| {
            self.bad(format_args!("its dtype is {value}; choose from {}", DTYPES.map(torch_name).join(", ")))
        })
    }
}
