//! Which model a folder stands for: the one that `from_pretrained` of `transformers` or `diffusers` would load, or
//! else its only one.

use std::collections::{BTreeMap, BTreeSet};

use rdt_core::Result;
use serde::Deserialize;

use super::Input;
use super::model::Index;

const LONGEST_CONFIG: u64 = 16 << 20;
const MOST_LISTED: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Library {
    Transformers,
    Diffusers,
}

/// A name that a library looks for.
struct Standard<'a> {
    library: Library,
    /// Such as `fp16`.
    variant: Option<&'a str>,
    is_index: bool,
}

impl<'a> Standard<'a> {
    fn of(name: &'a str) -> Option<Self> {
        let (library, rest) = match name.split_once('.')? {
            ("model", rest) => (Library::Transformers, rest),
            ("diffusion_pytorch_model", rest) => (Library::Diffusers, rest),
            _ => return None,
        };
        let (variant, is_index) = match Vec::from_iter(rest.split('.'))[..] {
            ["safetensors"] => (None, false),
            ["safetensors", "index", "json"] => (None, true),
            [variant, "safetensors"] if shard_count(name).is_none() => (Some(variant), false),
            // The second is how older releases of `diffusers` wrote it.
            ["safetensors", "index", variant, "json"] | ["safetensors", variant, "index", "json"] => {
                (Some(variant), true)
            }
            _ => return None,
        };
        Some(Self { library, variant, is_index })
    }

    /// Of a whole file and an index, `transformers` takes the file, and `diffusers` the index.
    fn is_second_choice(&self) -> bool {
        self.is_index == (self.library == Library::Transformers)
    }
}

fn is_index(name: &str) -> bool {
    name.ends_with(".json") && name.split_once(".safetensors.").is_some_and(|(_, end)| end.contains("index."))
}

/// The 3 of `model-00001-of-00003.safetensors`.
fn shard_count(name: &str) -> Option<u64> {
    let (before, after) = name.rsplit_once("-of-")?;
    let digits = after.split(|character: char| !character.is_ascii_digit()).next()?;
    digits.parse().ok().filter(|_| before.ends_with(|character: char| character.is_ascii_digit()))
}

/// The names in a folder. Hidden ones include the `._` twins that macOS leaves on shared drives.
fn visible(folder: &Input) -> Result<Vec<String>> {
    Ok(folder.entries()?.into_iter().filter(|name| !name.starts_with('.')).collect())
}

pub(super) fn model_in(folder: &Input) -> Result<Input> {
    if let Some(name) = configured(folder) {
        let file = folder.child(&name).and_then(|file| file.file_size().map(|_| file));
        return file.map_err(|error| folder.bad(format!("transformers_weights in config.json: {}", error.message())));
    }
    let (subfolders, files): (Vec<_>, Vec<_>) =
        visible(folder)?.into_iter().partition(|name| folder.path().join(name).is_dir());
    let standard = standard_models(folder, &files);
    if let [only] = standard[..] {
        return folder.child(only);
    }

    let (mut models, stray_shard) = all_models(folder, &files)?;
    if let Some(shard) = stray_shard.filter(|_| !files.iter().any(|name| is_index(name))) {
        let others =
            if models.is_empty() { String::new() } else { format!("; or give the path of {}", listed(&models)) };
        return Err(folder.bad(format!("{shard} is a shard, and its .safetensors.index.json file is missing{others}")));
    }
    // A pipeline of `diffusers` has a model in each of its parts.
    let is_pipeline = files.iter().any(|name| name == "model_index.json");
    let own = models.len();
    if is_pipeline || own == 0 {
        models.extend(subfolders.iter().filter(|name| holds_weights(folder, name)).map(|name| format!("{name}/")));
    }
    match &models[..] {
        [] if files.iter().any(|name| name.ends_with("model.bin") || name.ends_with(".bin.index.json")) => {
            Err(folder.bad("this folder holds no .safetensors file; its PyTorch checkpoint must be converted first"))
        }
        [] => Err(folder.bad("this folder holds no .safetensors file")),
        [only] if own == 1 => folder.child(only),
        [only] => Err(folder.bad(format!("this folder holds no .safetensors file, and {only} does; give its path"))),
        _ => {
            Err(folder.bad(format!("this folder holds {} models; give the path of {}", models.len(), listed(&models))))
        }
    }
}

/// The file that `config.json` names. Most name none, and Python writes some that are not JSON, as with `Infinity`.
fn configured(folder: &Input) -> Option<String> {
    #[derive(Deserialize)]
    struct Config {
        transformers_weights: String,
    }
    let file = folder.child("config.json").ok()?;
    let text = file.read(0, file.size().filter(|&size| size <= LONGEST_CONFIG)?).ok()?;
    let config: Config = serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text)).ok()?;
    Some(config.transformers_weights)
}

/// What each library would load if it were asked for no variant or, where that is nothing, for each variant.
fn standard_models<'a>(folder: &Input, files: &'a [String]) -> Vec<&'a str> {
    let mut choices = BTreeMap::new();
    for name in files {
        let Some(standard) = Standard::of(name) else { continue };
        // The libraries pass over a link whose file has not been downloaded.
        let choice = (!folder.path().join(name).exists(), standard.is_second_choice(), name.as_str());
        let best = choices.entry((standard.variant, standard.library)).or_insert(choice);
        *best = choice.min(*best);
    }
    if choices.keys().any(|(variant, _)| variant.is_none()) {
        choices.retain(|(variant, _), _| variant.is_none());
    }
    choices.into_values().map(|(.., name)| name).collect()
}

/// Each index and each whole file, and the first shard that no index lists.
fn all_models<'a>(folder: &Input, files: &'a [String]) -> Result<(Vec<String>, Option<&'a str>)> {
    let mut listed = BTreeSet::new();
    for index in files.iter().filter(|name| is_index(name)) {
        listed.extend(Index::read(&folder.child(index)?)?.weight_map.into_values());
    }
    let (mut models, mut stray_shard) = (Vec::new(), None);
    for name in files {
        let is_unlisted = name.ends_with(".safetensors") && !listed.contains(name);
        if is_unlisted && shard_count(name).is_some_and(|count| count > 1) {
            stray_shard.get_or_insert(name.as_str());
        } else if is_unlisted || is_index(name) {
            models.push(name.clone());
        }
    }
    Ok((models, stray_shard))
}

fn holds_weights(folder: &Input, subfolder: &str) -> bool {
    let names = folder.child(subfolder).and_then(|subfolder| visible(&subfolder));
    names.is_ok_and(|names| names.iter().any(|name| name.ends_with(".safetensors")))
}

fn listed(models: &[String]) -> String {
    match models {
        [only] => only.clone(),
        _ if models.len() <= MOST_LISTED => format!("one: {}", models.join(", ")),
        _ => format!("one: {}, and {} more", models[..MOST_LISTED].join(", "), models.len() - MOST_LISTED),
    }
}
