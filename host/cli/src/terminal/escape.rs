//! Making text from a guest or a file safe to show.

use std::ffi::OsStr;

/// Replaces each character that a terminal would obey.
fn escaped(text: &str, escape: fn(char) -> String) -> String {
    let obeyed = |c: char| {
        c.is_control() && !matches!(c, '\n' | '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let mut clean = String::with_capacity(text.len());
    for character in text.chars() {
        if obeyed(character) { clean += &escape(character) } else { clean.push(character) }
    }
    clean
}

/// Text from a guest or a file, made fit for a terminal.
pub fn sanitize(text: &str) -> String {
    escaped(text, |character| character.escape_default().collect())
}

/// The same for JSON, whose own rules escape only some of them. It parses as before.
pub fn sanitize_json(json: &str) -> String {
    escaped(json, |character| format!("\\u{:04x}", u32::from(character)))
}

/// At most this many characters of a guest's text, with none that would hide or reorder the others.
pub fn clipped(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or_else(|| sanitize(text), |(end, _)| sanitize(&text[..end]) + "…")
}

/// A word as it would be typed in a shell.
pub fn quoted(word: &OsStr) -> String {
    shlex::try_quote(&word.to_string_lossy()).expect("an argument holds no NUL").into()
}
