//! Lists in messages.

const MOST_NAMES: usize = 5;

/// The first few names, and how many more there are.
pub fn listed(names: &[&str]) -> String {
    let first = names[..names.len().min(MOST_NAMES)].join(", ");
    if names.len() > MOST_NAMES { format!("{first} and {} more", names.len() - MOST_NAMES) } else { first }
}
