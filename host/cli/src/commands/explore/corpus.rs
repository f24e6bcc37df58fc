//! `explore --corpus`: a text file of seeds that have failed, one a line, with comments after `#`.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use rdt_core::{Kind, Result, refuse};

use crate::arguments::SEEDS;

/// Far more seeds than could be tried before the fresh ones.
const LARGEST: u64 = 16 << 20;

pub struct Corpus {
    path: PathBuf,
    pub seeds: Vec<u64>,
    /// What a new line must start with.
    separator: &'static str,
}

impl Corpus {
    /// A file that does not exist yet is an empty corpus.
    pub fn open(path: PathBuf) -> Result<Self> {
        let shown = path.display();
        if path.metadata().is_ok_and(|file| file.len() > LARGEST || !file.is_file()) {
            refuse!(BadInput, "{shown}: a corpus is a text file of at most {} MiB", LARGEST >> 20);
        }
        let text = match fs::read_to_string(&path) {
            Ok(text) => text,
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            Err(error) => refuse!(BadInput, "{shown}: {error}; a corpus is UTF-8 text"),
        };
        let mut seeds = Vec::new();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let word = line.split('#').next().unwrap_or_default().trim();
            match word.parse() {
                Ok(seed) if seed < SEEDS => seeds.push(seed),
                _ if word.is_empty() => {}
                _ => {
                    let word = format!("{word:.40}");
                    refuse!(BadInput, "{shown}, line {number}: {word:?} is not a seed, a whole number below 2^53")
                }
            }
        }
        let separator = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        Ok(Self { path, seeds, separator })
    }

    /// `kind` is that of its failure.
    pub fn add(&self, seed: u64, kind: &str) -> Result<()> {
        if self.seeds.contains(&seed) {
            return Ok(());
        }
        let line = format!("{}{seed}  # {}\n", self.separator, kind.escape_debug());
        let file = File::options().append(true).create(true).open(&self.path);
        file.and_then(|mut file| file.write_all(line.as_bytes()))
            .map_err(|error| Kind::Io.error(format!("cannot write {}: {error}", self.path.display())))
    }
}
