//! Times, lists and guests' texts, as a story writes them.

use rdt_core::Error;

const LONGEST_ERROR: usize = 400;
const MOST_LISTED: usize = 3;

/// To four digits, or in its two largest units from two minutes on.
pub fn readable_time(nanoseconds: u64) -> String {
    let seconds = nanoseconds / 1_000_000_000;
    let (scale, unit) = match nanoseconds {
        _ if seconds >= 2 * 86_400 => return in_two_units((seconds / 86_400, "d"), (seconds / 3600 % 24, "h")),
        _ if seconds >= 3600 => return in_two_units((seconds / 3600, "h"), (seconds / 60 % 60, "m")),
        _ if seconds >= 120 => return in_two_units((seconds / 60, "m"), (seconds % 60, "s")),
        0 => return "0s".into(),
        1..1000 => return format!("{nanoseconds}ns"),
        // These bounds keep rounding from giving 1000 of a unit.
        1000..999_950 => (1e3, "µs"),
        999_950..999_950_000 => (1e6, "ms"),
        _ => (1e9, "s"),
    };
    let amount = nanoseconds as f64 / scale;
    let decimals = 3 - (amount.max(1.0) as u64).ilog10() as usize;
    format!("{}{unit}", format!("{amount:.decimals$}").trim_end_matches('0').trim_end_matches('.'))
}

fn in_two_units((large, unit): (u64, &str), (small, small_unit): (u64, &str)) -> String {
    if small == 0 { format!("{large}{unit}") } else { format!("{large}{unit} {small}{small_unit}") }
}

/// At most this many characters of a guest's text, on one line, with none that a terminal would obey.
pub fn clipped(text: &str, most: usize) -> String {
    let mut line = String::new();
    for (count, character) in text.chars().enumerate() {
        if count == most {
            line.push('…');
            break;
        }
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

/// An error's message without its backtrace.
pub fn first_line(error: &Error) -> String {
    clipped(error.message().lines().next().unwrap_or_default(), LONGEST_ERROR)
}

/// The first few of `count` items, as in "a, b and c".
pub fn listed(items: impl Iterator<Item = String>, count: usize) -> String {
    let mut items = Vec::from_iter(items.take(MOST_LISTED));
    if count > MOST_LISTED {
        items.push(format!("{} more", count - MOST_LISTED));
    }
    match items.split_last() {
        Some((last, rest @ [_, ..])) => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_read_well_from_nanoseconds_to_days() {
        let times = [
            (0, "0s"),
            (999, "999ns"),
            (5_597, "5.597µs"),
            (100_000, "100µs"),
            (999_960, "1ms"),
            (20_000_000, "20ms"),
            (1_002_100_000, "1.002s"),
            (119_000_000_000, "119s"),
            (125_000_000_000, "2m 5s"),
            (3_600_000_000_000, "1h"),
            (12_000_000_000_000, "3h 20m"),
            (u64::MAX, "213503d 23h"),
        ];
        for (nanoseconds, text) in times {
            assert_eq!(readable_time(nanoseconds), text);
        }
    }

    #[test]
    fn a_guests_text_stays_on_one_short_line() {
        assert_eq!(clipped("a\n\u{1b}[2J\u{202e}é", 10), r"a\n\u{1b}[2J\u{202e}é");
        assert_eq!(clipped("ééé", 2), "éé…");
    }
}
