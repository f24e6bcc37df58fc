//! The Markdown of `README.md` and `docs/`, taken apart.

use std::collections::BTreeSet;
use std::fs;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::artifacts::ROOT;

pub struct Piece {
    /// `file:line`
    pub place: String,
    pub text: String,
}

#[derive(Default)]
pub struct Page {
    /// Its path in the checkout.
    pub name: String,
    /// Each with its language.
    pub blocks: Vec<(String, Piece)>,
    /// The code within lines.
    pub spans: Vec<Piece>,
    pub links: Vec<Piece>,
    pub anchors: BTreeSet<String>,
}

impl Page {
    pub fn all() -> Vec<Self> {
        let mut pages = vec![Self::read("README.md")];
        let mut folders = vec![ROOT.join("docs")];
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    folders.push(path);
                } else if path.extension().is_some_and(|it| it == "md") {
                    pages.push(Self::read(path.strip_prefix(&*ROOT).unwrap().to_str().unwrap()));
                }
            }
        }
        pages
    }

    pub fn read(name: &str) -> Self {
        Self::parse(name, &fs::read_to_string(ROOT.join(name)).unwrap())
    }

    pub fn parse(name: &str, markdown: &str) -> Self {
        let mut page = Self { name: name.into(), ..Self::default() };
        // The text since the last heading or block began.
        let mut text = String::new();
        let mut language = String::new();
        for (event, range) in Parser::new_ext(markdown, Options::ENABLE_TABLES).into_offset_iter() {
            let piece = |text: &str| {
                let line = markdown[..range.start].matches('\n').count() + 1;
                Piece { place: format!("{name}:{line}"), text: text.into() }
            };
            match event {
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    language = if let CodeBlockKind::Fenced(info) = kind { info.into_string() } else { String::new() };
                }
                Event::Text(more) => text.push_str(&more),
                Event::Code(code) => {
                    text.push_str(&code);
                    page.spans.push(piece(&code));
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(piece(&dest_url));
                }
                Event::End(TagEnd::Heading(_)) => page.add_anchor(&text),
                Event::End(TagEnd::CodeBlock) => page.blocks.push((language.clone(), piece(&text))),
                _ => {}
            }
        }
        page
    }

    pub fn first_block(&self, language: &str) -> &str {
        &self.blocks.iter().find(|(it, _)| it == language).unwrap().1.text
    }

    /// As GitHub names it.
    fn add_anchor(&mut self, heading: &str) {
        let is_kept = |letter: char| letter.is_alphanumeric() || " -_".contains(letter);
        let first = heading.to_lowercase().replace(|letter| !is_kept(letter), "").replace(' ', "-");
        let mut names = [first.clone()].into_iter().chain((1..).map(|number| format!("{first}-{number}")));
        self.anchors.insert(names.find(|name| !self.anchors.contains(name)).unwrap());
    }
}
