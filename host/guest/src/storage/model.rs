//! A model: one safetensors file, or shards with an index.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rdt_core::tensor::Layout;
use rdt_core::work::FileSpan;
use rdt_core::{Result, refuse};
use serde::Deserialize;

use super::{Input, folder, header, refuse_lfs_pointer};

/// Several times the index of the largest public model.
const LONGEST_INDEX: u64 = 256 << 20;

#[derive(Debug)]
struct Entry {
    layout: Layout,
    file: usize,
    offset: u64,
}

#[derive(Debug, Default)]
pub struct Model {
    files: Vec<Input>,
    entries: BTreeMap<String, Entry>,
    pub metadata: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub(super) struct Index {
    /// The shard of each tensor.
    pub weight_map: BTreeMap<String, String>,
}

impl Index {
    pub fn read(file: &Input) -> Result<Self> {
        let size = file.file_size()?;
        if size > LONGEST_INDEX {
            return Err(file.bad(format!("an index of {size} bytes is past the limit of {LONGEST_INDEX}")));
        }
        let text = file.read(0, size)?;
        refuse_lfs_pointer(&text).map_err(|error| error.about(file.shown()))?;
        serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text)).map_err(|error| {
            let what =
                if error.is_eof() { "this index is cut off" } else { "this is not a safetensors index in UTF-8" };
            file.bad(format!("{what}: {error}"))
        })
    }
}

impl Input {
    fn is_json(&self) -> bool {
        self.path().extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
    }
}

/// The files beside this one that it lists, if it is an index.
pub(super) fn shards_of(file: &Input) -> BTreeSet<PathBuf> {
    let index = file.is_json().then(|| Index::read(file).ok()).flatten();
    index
        .iter()
        .flat_map(|index| index.weight_map.values())
        .flat_map(|name| super::inside(name))
        .map(Into::into)
        .collect()
}

impl Model {
    pub fn open(source: &Input) -> Result<Self> {
        let mut model = Self::default();
        if source.size().is_none() {
            return Self::open(&folder::model_in(source)?);
        } else if source.is_json() {
            model.add_shards(source)?;
        } else {
            model.add_file(source.clone())?;
        }
        Ok(model)
    }

    fn add_shards(&mut self, source: &Input) -> Result<()> {
        let index = Index::read(source)?;
        let folder = source.path().parent().unwrap_or(Path::new(""));
        let mut shards = BTreeMap::new();
        for shard in index.weight_map.values().collect::<BTreeSet<_>>() {
            let name = super::inside(shard).map_err(|error| source.bad(error.message()))?;
            let file = Input::open(&folder.join(name));
            shards.insert(shard, self.files.len());
            self.add_file(file.map_err(|error| source.bad(format!("a shard is missing: {error}")))?)?;
        }
        let misplaced =
            |(name, shard): &(&String, &String)| self.entries.get(*name).is_none_or(|it| it.file != shards[shard]);
        match index.weight_map.iter().find(misplaced) {
            Some((name, shard)) => {
                Err(source.bad(format!("it puts tensor {name:?} in {shard}, which does not hold it")))
            }
            None => Ok(()),
        }
    }

    fn add_file(&mut self, file: Input) -> Result<()> {
        let (header, data) = header::read(&file)?;
        for (name, info) in header.tensors().into_iter().collect::<BTreeMap<_, _>>() {
            let shape: Vec<u64> = info.shape.iter().map(|&len| len as u64).collect();
            let layout = info.dtype.to_string().parse().and_then(|dtype| Layout::contiguous(dtype, &shape));
            let layout = layout.map_err(|error| file.bad(format!("tensor {name:?}: {error}")))?;
            if let Some(other) = self.entries.get(&name) {
                return Err(file.bad(format!("tensor {name:?} is also in {}", self.files[other.file].shown())));
            }
            self.entries
                .insert(name, Entry { layout, file: self.files.len(), offset: data + info.data_offsets.0 as u64 });
        }
        self.metadata.extend(header.metadata().clone().unwrap_or_default());
        self.files.push(file);
        Ok(())
    }

    /// Each tensor, by name.
    pub fn layouts(&self) -> impl Iterator<Item = (&str, &Layout)> {
        self.entries.iter().map(|(name, entry)| (name.as_str(), &entry.layout))
    }

    /// Where the bytes for `view` lie, `offset` bytes into the named tensor.
    pub fn span(&self, name: &str, offset: u64, view: &Layout) -> Result<FileSpan> {
        let Some(Entry { layout, file, offset: start }) = self.entries.get(name) else {
            refuse!(Invalid, "the model has no tensor {name:?}");
        };
        if view.dtype() != layout.dtype() {
            refuse!(Mismatch, "tensor {name:?} is a {layout}, and cannot be loaded into a {view}");
        }
        if offset.checked_add(view.bytes()).is_none_or(|end| end > layout.bytes()) {
            refuse!(OutOfBounds, "a {view} from byte {offset} on reaches past tensor {name:?}, a {layout}");
        }
        self.files[*file].span(start + offset, view.bytes())
    }
}
