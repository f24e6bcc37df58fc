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
