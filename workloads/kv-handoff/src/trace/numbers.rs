//! Numbers as spreadsheets and data frames write them.

/// Above it, a float stands for several whole numbers.
const LARGEST_EXACT: f64 = (1u64 << 53) as f64;
const GROUP_MARKS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

pub fn whole(number: f64) -> Option<i64> {
    (number.fract() == 0.0 && number.abs() < LARGEST_EXACT).then_some(number as i64)
}

/// A table's delimiter tells what commas and points mean: it is a semicolon where the comma is the decimal mark.
/// The error continues a sentence that has named the text.
pub fn parse(text: &str, delimiter: u8) -> Result<f64, &'static str> {
    let (integer, _) = text.split_once('.').unwrap_or((text, ""));
    let plain = if delimiter == b',' && is_grouped(integer, &[',']) {
        text.replace(',', "")
    } else if is_grouped(text, &[',']) || (delimiter == b';' && is_grouped(text, &['.'])) {
        return Err("whose mark may be a decimal one or part thousands; save the numbers without separators");
    } else if is_grouped(text.split(['.', ',']).next().unwrap_or(text), &GROUP_MARKS) {
        text.replace(GROUP_MARKS, "").replace(',', ".")
    } else {
        text.replace(',', ".")
    };
    plain.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("which is not a number")
}

/// Whether it is digits in two or more groups of thousands.
fn is_grouped(text: &str, marks: &[char]) -> bool {
    let Some((first, rest)) = text.split_once(marks) else { return false };
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let starts_well = (1..=3).contains(&first.len()) && is_digits(first) && !first.starts_with('0');
    starts_well && rest.split(marks).all(|group| group.len() == 3 && is_digits(group))
}
