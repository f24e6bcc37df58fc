//! The header of one safetensors file.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use rdt_core::tensor::Layout;
use rdt_core::{Result, refuse};
use safetensors::tensor::TensorInfo;
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde_json::json;
use smallvec::SmallVec;

use super::{Input, refuse_lfs_pointer};

/// The format's own limit.
const LONGEST_HEADER: u64 = 100_000_000;
const METADATA: &str = "__metadata__";

#[derive(Debug)]
pub(super) struct Stored {
    pub name: Box<str>,
    pub layout: Layout,
    /// From the start of the file, once the header has been read.
    pub offset: u64,
}

/// The crate's own `Metadata` holds each entry several times over as it reads, and every worker reads the header.
#[derive(Default)]
pub(super) struct Header {
    pub tensors: Vec<Stored>,
    pub metadata: BTreeMap<String, String>,
}

fn layout_of(info: &TensorInfo) -> Result<Layout> {
    let shape = SmallVec::<[u64; 4]>::from_iter(info.shape.iter().map(|&len| len as u64));
    let layout = Layout::contiguous(info.dtype.to_string().parse()?, &shape)?;
    let (start, end) = info.data_offsets;
    if end.checked_sub(start) != Some(layout.bytes() as usize) {
        refuse!(BadInput, "a {layout} has {} bytes, and its offsets are {start} and {end}", layout.bytes());
    }
    Ok(layout)
}

impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Header {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<Box<str>>()? {
            if &*name == METADATA {
                self.metadata = map.next_value::<Option<_>>()?.unwrap_or_default();
                continue;
            }
            let info: TensorInfo = map.next_value()?;
            let layout = layout_of(&info).map_err(|error| de::Error::custom(format!("tensor {name:?}: {error}")))?;
            self.tensors.push(Stored { name, layout, offset: info.data_offsets.0 as u64 });
        }
        Ok(self)
    }
}

/// The checked header of a file.
pub(super) fn read(file: &Input) -> Result<Header> {
    let size = file.file_size()?;
    let start = file.read(0, size.min(64))?;
    refuse_lfs_pointer(&start).map_err(|error| error.about(file.shown()))?;
    let cut_off = |needed: &str| {
        file.bad(format!("this file is cut off: it has {size} bytes, and needs {needed}; download or save it again"))
    };
    let Some((length, rest)) = start.split_first_chunk().filter(|(_, rest)| !rest.is_empty()) else {
        return Err(cut_off("more than that for a safetensors header"));
    };
    let length = u64::from_le_bytes(*length);
    if length > LONGEST_HEADER || rest.trim_ascii_start().first().is_some_and(|&first| first != b'{') {
        return Err(file.bad(format!("this is not a safetensors file{}", guess(&start))));
    }
    let data = 8 + length;
    if data > size {
        return Err(cut_off(&format!("{data} for its header alone")));
    }
    let damaged = |cause: String| file.bad(format!("its safetensors header is damaged: {cause}"));
    let mut header: Header = serde_json::from_slice(&file.read(8, length)?).map_err(|it| damaged(it.to_string()))?;
    header.tensors.sort_unstable_by_key(|tensor| (tensor.offset, tensor.layout.bytes()));
    let mut end = 0;
    for Stored { name, layout, offset } in &mut header.tensors {
        if *offset != end {
            return Err(damaged(format!("tensor {name:?} starts at byte {offset}, and those before it end at {end}")));
        }
        end += layout.bytes();
        *offset = offset.saturating_add(data);
    }
    match data.saturating_add(end) {
        needed if needed > size => Err(cut_off(&needed.to_string())),
        needed if needed < size => Err(file.bad(format!("it has {} bytes after its last tensor", size - needed))),
        _ => Ok(header),
    }
}

/// Names the formats that are often given by mistake.
fn guess(start: &[u8]) -> &'static str {
    match start {
        [b'P', b'K', ..] | [0x80, 2..=5, ..] => "; it looks like a PyTorch checkpoint, which must be converted first",
        [b'G', b'G', b'U', b'F', ..] => "; it is a GGUF file",
        _ if start.trim_ascii_start().starts_with(b"<") => "; it looks like a web page",
        _ => "",
    }
}

/// The start of a file that holds these tensors, and the offset of each one's bytes.
pub fn plan_safetensors(
    names: &[String],
    layouts: &[Layout],
    metadata: Vec<(String, String)>,
) -> Result<(Vec<u8>, Vec<u64>)> {
    if names.len() != layouts.len() {
        refuse!(Mismatch, "there are {} names for {} tensors", names.len(), layouts.len());
    }
    let mut taken = BTreeSet::from([METADATA]);
    if let Some(name) = names.iter().find(|name| !taken.insert(name)) {
        refuse!(Invalid, "the tensor name {name:?} is taken");
    }
    let mut header = BTreeMap::new();
    if !metadata.is_empty() {
        header.insert(METADATA, json!(BTreeMap::from_iter(metadata)));
    }
    // Widest first keeps every tensor aligned, although the format allows no gaps.
    let mut order: Vec<usize> = (0..names.len()).collect();
    order.sort_by_key(|&at| std::cmp::Reverse(layouts[at].dtype().bits()));
    let (mut offsets, mut end) = (vec![0; names.len()], 0u64);
    for at in order {
        let layout = &layouts[at];
        (offsets[at], end) = (end, end.saturating_add(layout.bytes()));
        let entry =
            json!({"dtype": layout.dtype().name(), "shape": layout.shape(), "data_offsets": [offsets[at], end]});
        header.insert(&names[at], entry);
    }
    let mut text = json!(header).to_string().into_bytes();
    text.resize(text.len().next_multiple_of(8), b' ');
    rdt_core::limits::check_fixed("bytes of safetensors header", text.len(), LONGEST_HEADER)?;
    let start = [&(text.len() as u64).to_le_bytes()[..], &text].concat();
    offsets.iter_mut().for_each(|offset| *offset = offset.saturating_add(start.len() as u64));
    Ok((start, offsets))
}
