//! A model: one safetensors file, or shards with an index.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rdt_core::tensor::Layout;
use rdt_core::work::FileSpan;
use rdt_core::{Result, refuse};
use serde::Deserialize;

use super::header::Stored;
use super::{Input, header, model_folder, refuse_lfs_pointer};

/// Several times the index of the largest public model.
const LONGEST_INDEX: u64 = 256 << 20;

#[derive(Debug, Default)]
pub struct Model {
    files: Vec<Input>,
    /// In the order of their names, each with the position of its file.
    entries: Vec<(Stored, usize)>,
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
            return Self::open(&model_folder::model_in(source)?);
        } else if source.is_json() {
            model.add_shards(source)?;
        } else {
            model.add_file(source.clone())?;
            model.sort()?;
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
        self.sort()?;
        let misplaced = |(name, shard): &(&String, &String)| self.find(name).is_none_or(|it| it.1 != shards[shard]);
        match index.weight_map.iter().find(misplaced) {
            Some((name, shard)) => {
                Err(source.bad(format!("it puts tensor {name:?} in {shard}, which does not hold it")))
            }
            None => Ok(()),
        }
    }

    fn add_file(&mut self, file: Input) -> Result<()> {
        let header = header::read(&file)?;
        self.entries.extend(header.tensors.into_iter().map(|tensor| (tensor, self.files.len())));
        self.metadata.extend(header.metadata);
        self.files.push(file);
        Ok(())
    }

    /// Refuses a name that comes twice.
    fn sort(&mut self) -> Result<()> {
        self.entries.sort_unstable_by(|one, other| (&one.0.name, one.1).cmp(&(&other.0.name, other.1)));
        match self.entries.array_windows().find(|[one, other]| one.0.name == other.0.name) {
            Some([(Stored { name, .. }, first), (_, second)]) => {
                Err(self.files[*second].bad(format!("tensor {name:?} is also in {}", self.files[*first].shown())))
            }
            None => Ok(()),
        }
    }

    fn find(&self, name: &str) -> Option<&(Stored, usize)> {
        let position = self.entries.binary_search_by(|(tensor, _)| (*tensor.name).cmp(name)).ok()?;
        Some(&self.entries[position])
    }

    /// Each tensor, by name.
    pub fn layouts(&self) -> impl Iterator<Item = (&str, &Layout)> {
        self.entries.iter().map(|(tensor, _)| (&*tensor.name, &tensor.layout))
    }

    /// Where the bytes for `view` lie, `offset` bytes into the named tensor.
    pub fn span(&self, name: &str, offset: u64, view: &Layout) -> Result<FileSpan> {
        let Some((Stored { layout, offset: start, .. }, file)) = self.find(name) else {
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
