//! Tables, counts, lists and amounts in plain text.

use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};

use crate::terminal::escape::{clipped, sanitize};

const WIDEST_VALUE: usize = 100;
const MOST_NAMES: usize = 5;

/// The first few names, and how many more there are.
pub fn listed(names: &[&str]) -> String {
    let first = names[..names.len().min(MOST_NAMES)].join(", ");
    if names.len() > MOST_NAMES { format!("{first} and {} more", names.len() - MOST_NAMES) } else { first }
}

/// Sorted by name, with the numbers in names compared as numbers: `rank-2` comes before `rank-10`.
pub fn in_natural_order<'a, T>(named: impl IntoIterator<Item = (&'a String, T)>) -> Vec<(&'a str, T)> {
    let mut named = Vec::from_iter(named.into_iter().map(|(name, value)| (name.as_str(), value)));
    named.sort_by_cached_key(|(name, _)| natural_key(name));
    named
}

/// Each number becomes a `0`, its length and its digits, so that the shorter one comes first.
fn natural_key(name: &str) -> Vec<u8> {
    let mut key = Vec::new();
    for part in name.as_bytes().chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit()) {
        if part[0].is_ascii_digit() {
            let digits = &part[part.iter().take_while(|&&digit| digit == b'0').count()..];
            key.extend([b'0', u8::try_from(digits.len()).unwrap_or(u8::MAX)]);
            key.extend(digits);
        } else {
            key.extend(part);
        }
    }
    key
}

/// Plain columns. Those from `numeric` on are aligned to the right.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>, numeric: usize) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| sanitize(cell)).collect::<Vec<_>>()));
    for (position, column) in table.column_iter_mut().enumerate() {
        column.set_padding((2, 0));
        if position >= numeric {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

pub fn count(number: impl TryInto<u64>, thing: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

pub fn span(time: Duration) -> String {
    match time.as_secs() {
        ..100 => format!("{time:.1?}"),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}

pub fn amount(amount: f64, unit: &str) -> String {
    match Duration::try_from_secs_f64(amount) {
        Ok(time) if unit == "s" => span(time),
        _ => format!("{} {}", amount as f32, cell(unit)),
    }
}

/// A guest's text as one short line, since a table pads each line of a cell to its column's width.
pub fn cell(text: &str) -> String {
    clipped(text, WIDEST_VALUE).replace('\n', "\\n")
}
