//! The rules of a family of models: its tensors, and how engines and Megatron hold them.

use std::collections::BTreeMap;

use model_config::Config;
use rdt::{Error, Input, Result};
use serde::Deserialize;

use crate::shards::SCALES;

const BUILT_IN: [(&str, &str); 4] = [
    ("llama", include_str!("../../rules/llama.toml")),
    ("qwen2", include_str!("../../rules/qwen2.toml")),
    ("qwen3", include_str!("../../rules/qwen3.toml")),
    ("qwen3_moe", include_str!("../../rules/qwen3_moe.toml")),
];
/// Each is compared with the others.
const MOST_RULES: usize = 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    model_types: Vec<String>,
    extends: Option<String>,
    /// The ends of names of the extended family's tensors, which this one lacks.
    #[serde(default)]
    remove: Vec<String>,
    /// The ends of names that checkpoints may have, and that nobody holds.
    #[serde(default)]
    pub ignore: Vec<String>,
    #[serde(default)]
    defaults: BTreeMap<String, DefaultValue>,
    #[serde(default, rename = "tensor")]
    pub tensors: Vec<Rule>,
}

/// The value of a key that a config leaves out.
#[derive(Clone, Copy, Deserialize)]
#[serde(untagged, expecting = "a default must be a whole number, true or false")]
enum DefaultValue {
    Number(u64),
    Flag(bool),
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// As in checkpoints, with `{layer}` and `{expert}` for numbers.
    pub name: String,
    pub shape: Vec<String>,
    pub split: Option<Cut>,
    /// Tensors with one such name are joined, in the order of their rules.
    pub engine: Option<String>,
    pub megatron: Option<String>,
    pub layers: Option<Layers>,
    /// A key of the config that must be true.
    pub when: Option<String>,
    /// The tensor that stands for this one if the config ties the embeddings.
    pub tied_to: Option<String>,
    #[serde(default)]
    pub first_stage: bool,
    #[serde(default)]
    pub quantize: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cut {
    Rows,
    Columns,
    /// Rows, with zeros after the last.
    Vocabulary,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layers {
    Dense,
    Sparse,
}

fn built_in(name: &str) -> Option<&'static str> {
    BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}

fn built_in_names() -> String {
    BUILT_IN.map(|(name, _)| name).join(", ")
}

impl Rules {
    /// Those of the input `rules`, or else the built-in ones for the config. It gives the config their defaults.
    pub fn open(config: &mut Config) -> Result<Self> {
        let (Some(model_type), of_text) = config.model_types() else {
            return Err(config.bad("it has no model_type, which names the model's family"));
        };
        let rules = if let Some(input) = Input::open("rules")? {
            let bad = |cause| Error::bad_input(format!("{}: {cause}", input.path()));
            let rules = Self::parse(&model_config::read_text(&input)?).map_err(bad)?;
            if !rules.model_types.iter().any(|known| known == model_type) {
                let known = &rules.model_types;
                return Err(bad(format!("its model_types are {known:?}, and {} has {model_type:?}", config.path())));
            }
            rules
        } else if let Some(text) = built_in(model_type) {
            Self::parse(text).map_err(Error::failed)?
        } else {
            let known = built_in_names();
            let or_text = of_text.filter(|name| built_in(name).is_some()).map_or(String::new(), |name| {
                format!(", or sync only its language model, of type {name}, by giving its text_config as the config")
            });
            return Err(config.bad(format_args!(
                "there are no rules for the model_type {model_type:?}, only for {known}; give yours with \
                 --input rules=FILE{or_text}"
            )));
        };
        for (key, &value) in &rules.defaults {
            match value {
                DefaultValue::Number(number) => config.set_default(key, number.into()),
                DefaultValue::Flag(flag) => config.set_default(key, flag.into()),
            }
        }
        Ok(rules)
    }

    /// A family takes the tensors of the one that it extends, and not its defaults.
    fn parse(text: &str) -> Result<Self, String> {
        let mut rules: Self = toml::from_str(text).map_err(|error| error.to_string().trim_end().to_owned())?;
        if rules.tensors.len().max(rules.ignore.len()) > MOST_RULES {
            return Err(format!("its tensors or ignored names are past the limit of {MOST_RULES}"));
        }
        if let Some(name) = &rules.extends {
            let text =
                built_in(name).ok_or_else(|| format!("it extends {name:?}; choose from {}", built_in_names()))?;
            let mut base = Self::parse(text)?;
            if let Some(end) =
                rules.remove.iter().find(|end| !base.tensors.iter().any(|rule| rule.name.ends_with(*end)))
            {
                return Err(format!("it removes {end:?}, and no tensor of {name} has a name that ends so"));
            }
            base.tensors.retain(|rule| !rules.remove.iter().any(|end| rule.name.ends_with(end)));
            rules.tensors.splice(..0, base.tensors);
            rules.ignore.extend(base.ignore);
        }
        if rules.tensors.is_empty() {
            return Err("it has no [[tensor]], and extends no family".into());
        }
        for (number, rule) in rules.tensors.iter().enumerate() {
            if let Some(fault) = rule.fault(&rules.tensors[..number]) {
                return Err(format!("tensor {:?} {fault}", rule.name));
            }
        }
        Ok(rules)
    }
}

impl Rule {
    pub fn has_layers(&self) -> bool {
        self.name.contains("{layer}")
    }

    pub fn has_experts(&self) -> bool {
        self.name.contains("{expert}")
    }

    /// The axis of one tensor that ranks share.
    pub fn split_axis(&self) -> Option<usize> {
        self.split.map(|cut| if cut == Cut::Columns { self.shape.len() - 1 } else { 0 })
    }

    /// Whether the two could name one tensor, as `layers.{layer}.w` and `layers.0.w` do.
    fn shares_a_name(&self, other: &Self) -> bool {
        let stands_for = |one: &str, other: &str| one.starts_with('{') && other.parse::<u64>().is_ok();
        let [own, others] = [self, other].map(|rule| rule.name.split('.'));
        own.clone().count() == others.clone().count()
            && own.zip(others).all(|(one, other)| one == other || stands_for(one, other) || stands_for(other, one))
    }

    /// Continues a sentence that has named it.
    fn fault(&self, earlier: &[Self]) -> Option<&'static str> {
        let shares_layers =
            |other: &Self| self.layers.is_none() || other.layers.is_none() || self.layers == other.layers;
        let other_names = || self.engine.iter().chain(&self.megatron);
        let is_a_factor =
            |text: &str| !text.trim().is_empty() && text.trim().chars().all(|it| it.is_alphanumeric() || it == '_');
        let has_sum = |axis: usize| self.shape[axis].contains('+');
        Some(if earlier.iter().any(|other| self.shares_a_name(other) && shares_layers(other)) {
            "has two rules; `remove` takes out that of the extended family"
        } else if self.shape.is_empty() || self.shape.len() > 8 {
            "needs a shape of 1 to 8 axes"
        } else if !self.shape.iter().flat_map(|axis| axis.split(['+', '*'])).all(is_a_factor) {
            "has a shape that is not sums of products of numbers and of a config's keys"
        } else if [&self.name].into_iter().chain(other_names()).any(|name| name.ends_with(SCALES)) {
            "has a name that is kept for the scales of another"
        } else if !self.has_layers() && (self.has_experts() || self.layers.is_some()) {
            "has experts or `layers`, and no {layer} in its name"
        } else if other_names().any(|name| name.contains("{layer}") != self.has_layers()) {
            "must have {layer} in all its names or in none"
        } else if !self.has_experts() && other_names().any(|name| name.contains("{expert}")) {
            "has {expert} only in its other names"
        } else if self.quantize && (self.shape.len() != 2 || self.split == Some(Cut::Vocabulary)) {
            "can be quantised only if it is a matrix that is not padded"
        } else if self.split == Some(Cut::Columns) && (self.shape.len() < 2 || has_sum(self.shape.len() - 1)) {
            "can be split by columns only if it has two axes, and the last is no sum"
        } else if self.tied_to.as_ref().is_some_and(|name| {
            self.has_layers() || !earlier.iter().any(|other| other.name == *name && !other.has_layers())
        }) {
            "can be tied only to a tensor with an earlier rule, and neither may be of a layer"
        } else {
            return None;
        })
    }
}
