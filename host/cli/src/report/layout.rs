//! The frame of a page, and of each of its sections.

use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

use super::data::PageData;
use crate::results::document::RELEASE;

/// How each page begins.
pub const OPENING: &str = r#"<!DOCTYPE html><html lang="en" data-generator="rdt-host">"#;
const STYLE: &str = include_str!("page.css");

pub fn page(title: &str, data: &PageData, body: &Markup) -> Markup {
    let style = BASE64_STANDARD.encode(Sha256::digest(STYLE));
    let policy = format!("default-src 'none'; style-src 'sha256-{style}'; base-uri 'none'; form-action 'none'");
    html! {
        (PreEscaped(OPENING))
        head {
            meta charset="utf-8";
            meta http-equiv="Content-Security-Policy" content=(policy);
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (title) ": " (data.status) @if data.simulated { " (simulated)" } }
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
pub fn section(id: &str, title: &str, data: &PageData, body: Markup) -> Markup {
    html! {
        section id=(id) {
            h2 { (title) @if data.simulated { " " span.badge.simulated { "simulated" } } }
            (body)
        }
    }
}
