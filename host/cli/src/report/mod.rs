//! `--report`: one HTML page with no script, which needs no other file.
//!
//! Text from guests and recordings reaches a page only through maud, which escapes it. The chart library is given
//! numbers alone. Every list and text has a bound, and the page says what it left out.

mod axis;
mod bench;
mod chart;
mod facts;
mod memory;
mod story;
mod tables;
mod timeline;
mod traffic;
mod verdict;
mod words;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{Markup, PreEscaped, html};
use rdt_core::Result;
use rdt_recording::overview::Overview;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use self::facts::Facts;
pub use self::story::Story;
use crate::STOPPER;
use crate::files::pending::Draft;
use crate::recording::artifacts::{Keep, unwritable};
use crate::recording::recorder::RELEASE;
use crate::results::document::Document;

/// How each page begins.
pub const OPENING: &str = r#"<!DOCTYPE html><html lang="en" data-generator="rdt-host">"#;
const STYLE: &str = include_str!("page.css");

/// The page of a run, which is written when the run has ended.
pub struct Report {
    pub path: PathBuf,
    /// With the workload's name first.
    pub arguments: Vec<String>,
    /// For a failure whose document has none.
    pub story: Option<Story>,
}

impl Report {
    pub fn write(self, document: Document, overview: Overview) -> Document {
        let mut overview = overview.close();
        write(&self.path, document, |facts| {
            let title = words::clipped(self.arguments.first().map_or("run", String::as_str), 80);
            let story = self.story.or_else(|| Story::told(facts));
            let body = html! {
                (verdict::heading(&title, self.arguments.get(1..).unwrap_or_default(), facts))
                (verdict::figures(facts))
                (verdict::trouble(facts, story.as_ref()))
                (timeline::section(&mut overview, facts))
                (traffic::section(&overview, facts))
                (memory::section(&mut overview, facts))
                (tables::metrics(facts))
                (tables::totals(&overview, facts))
                (tables::results(facts))
            };
            page(&title, facts, &body)
        })
    }
}

/// Checks the file, performs a `bench`, and writes its page.
pub fn of_bench(path: Option<PathBuf>, perform: impl FnOnce() -> Result<Document>) -> Result<Document> {
    let keep = Keep { report: path, ..Keep::default() };
    keep.check(std::iter::empty())?;
    let document = perform()?;
    let Some(path) = keep.report else { return Ok(document) };
    let _listener = STOPPER.listen();
    Ok(write(&path, document, |facts| {
        let body = html! {
            (verdict::heading("bench", &[], facts))
            (bench::figures(facts))
            (verdict::trouble(facts, None))
            (bench::sections(facts))
        };
        page("bench", facts, &body)
    }))
}

fn write(path: &Path, document: Document, draw: impl FnOnce(&Facts) -> Markup) -> Document {
    let facts = Facts::deserialize(document.to_json()).map_err(io::Error::from);
    let save = |facts| {
        let (page, (mut file, draft)) = (draw(&facts), Draft::of(path)?);
        file.write_all(page.0.as_bytes()).and_then(|()| draft.place())
    };
    match facts.and_then(save) {
        Ok(()) => document,
        Err(error) => document.also_failing(unwritable(path, &error)),
    }
}

fn page(title: &str, facts: &Facts, body: &Markup) -> Markup {
    let style = BASE64_STANDARD.encode(Sha256::digest(STYLE));
    let policy = format!("default-src 'none'; style-src 'sha256-{style}'; base-uri 'none'; form-action 'none'");
    html! {
        (PreEscaped(OPENING))
        head {
            meta charset="utf-8";
            meta http-equiv="Content-Security-Policy" content=(policy);
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (title) ": " (facts.status) @if facts.simulated { " (simulated)" } }
            style { (PreEscaped(STYLE)) }
        }
        body {
            main { (body) }
            footer { "Written by rdt-host " (RELEASE) "." }
        }
        (PreEscaped("</html>\n"))
    }
}

/// A part of the page. Each part of a simulated run says that it is, because people share screenshots.
fn section(id: &str, title: &str, facts: &Facts, body: Markup) -> Markup {
    html! {
        section id=(id) {
            h2 { (title) @if facts.simulated { " " span.badge.simulated { "simulated" } } }
            (body)
        }
    }
}
