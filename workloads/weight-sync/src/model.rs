//! Where the weights come from: a safetensors model, or the pattern.

use rdt::{Error, Input, Model, Result};

use crate::made_up;
use crate::sharding::{Sharding, Weight};

pub struct Source {
    pub weights: Vec<Weight>,
    pub file: Option<(Input, Model)>,
}

impl Source {
    /// The `model` input or, without one, a made-up model of `size` bytes.
    pub fn open(size: u64) -> Result<Self> {
        let Some(input) = Input::open("model")? else {
            return Ok(Self { weights: made_up::transformer(size), file: None });
        };
        let model = Model::open(&input)?;
        let entries = model.entries()?.into_iter();
        let weights = entries.map(|entry| Weight { name: entry.name, dtype: entry.dtype, shape: entry.shape });
        Ok(Self { weights: weights.collect(), file: Some((input, model)) })
    }

    pub fn is_made_up(&self) -> bool {
        self.file.is_none()
    }

    /// Devices move whole bytes, and some dtypes are narrower.
    pub fn require_whole_bytes(&self, sharding: Sharding) -> Result<()> {
        let Some((input, _)) = &self.file else { return Ok(()) };
        match self.weights.iter().find(|weight| sharding.cuts_a_byte(weight)) {
            None => Ok(()),
            Some(Weight { name, dtype, shape }) => Err(Error::bad_input(format!(
                "{}: splitting tensor {name} ({dtype}{shape:?}) would cut a byte in two; \
                 choose other --trainers, --rollouts or --split",
                input.path()
            ))),
        }
    }
}
