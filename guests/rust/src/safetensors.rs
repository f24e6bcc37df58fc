//! The safetensors format.

use std::collections::BTreeMap;

use crate::bindings::safetensors;
use crate::{Dtype, Error, Input, OutputFile, Result, Tensor};

/// The checked headers of a safetensors model.
#[derive(Debug)]
pub struct Model(safetensors::Model);

/// What a model's headers say of one tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ModelEntry {
    /// The tensor's name.
    pub name: String,
    /// The type of its elements.
    pub dtype: Dtype,
    /// The length of each axis.
    pub shape: Vec<u64>,
}

impl Model {
    /// Opens a `.safetensors` file, a `.safetensors.index.json` file with its shards beside it,
    /// or a folder that holds one model in either form. A damaged one is a `bad-input` error.
    pub fn open(source: &Input) -> Result<Self> {
        Ok(Self(safetensors::Model::open(&source.0)?))
    }

    /// Every tensor, sorted by name. A dtype that is newer than this SDK is a `bad-input` error.
    pub fn entries(&self) -> Result<Vec<ModelEntry>> {
        let entry = |(name, dtype, shape): (String, String, _)| match dtype.parse() {
            Ok(dtype) => Ok(ModelEntry { name, dtype, shape }),
            Err(error) => Err(Error::bad_input(format!("tensor {name}: {error}"))),
        };
        self.0.entries().into_iter().map(entry).collect()
    }

    /// The headers' free-form `__metadata__`.
    pub fn metadata(&self) -> BTreeMap<String, String> {
        self.0.metadata().into_iter().collect()
    }

    /// Fills a view with the named tensor's bytes, from `offset` bytes into that tensor, and waits for them.
    /// The view must have the tensor's dtype. It may be smaller, as when it takes only some rows.
    pub fn load(&self, name: &str, offset: u64, view: &Tensor) -> Result<()> {
        Ok(self.0.load(name, offset, &view.0)?)
    }

    /// What [`load`](Self::load) does for each name, offset and view, with one call to the host.
    pub fn load_each<'a>(&self, loads: impl IntoIterator<Item = (impl Into<String>, u64, &'a Tensor)>) -> Result<()> {
        let loads = loads.into_iter().map(|(name, offset, view)| (name.into(), offset, &*view.0));
        Ok(self.0.load_each(&Vec::from_iter(loads))?)
    }

    /// Loads every tensor straight into device memory.
    pub fn load_all(&self) -> Result<BTreeMap<String, Tensor>> {
        let mut tensors = BTreeMap::new();
        for entry in self.entries()? {
            tensors.insert(entry.name, Tensor::zeros(entry.dtype, &entry.shape)?);
        }
        self.load_each(tensors.iter().map(|(name, tensor)| (name, 0, tensor)))?;
        Ok(tensors)
    }
}

/// Loads the whole model given as `--input name=PATH`. Without that input, it is a `usage` error.
pub fn load_safetensors(name: &str) -> Result<BTreeMap<String, Tensor>> {
    let input = Input::open(name)?.ok_or_else(|| Error::usage(format!("this workload needs --input {name}=PATH")))?;
    Model::open(&input)?.load_all()
}

/// Writes named tensors as a safetensors file, and finishes the file.
pub fn save_safetensors<'a>(
    file: OutputFile,
    tensors: impl IntoIterator<Item = (impl Into<String>, &'a Tensor)>,
    metadata: &BTreeMap<String, String>,
) -> Result<()> {
    let (names, tensors): (Vec<_>, Vec<_>) =
        tensors.into_iter().map(|(name, tensor)| (name.into(), &*tensor.0)).unzip();
    let metadata: Vec<_> = metadata.clone().into_iter().collect();
    Ok(safetensors::save(&file.0, &names, &tensors, &metadata)?)
}
