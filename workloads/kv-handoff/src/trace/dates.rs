//! A column of dates with times of day. `01/02/2024` is read as the rest of its column shows that it must be.

use jiff::civil::{Date, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use super::Fault;

/// Dates that mean the same in every country.
const PLAIN: [&str; 10] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d-%b-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%d-%b-%y",
];
/// The others, with the day, the month or the year first.
const ORDERS: [&[&str]; 3] = [
    &["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y", "%d.%m.%y"],
    &["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y"],
    &["%y/%m/%d", "%y-%m-%d"],
];
const CLOCKS: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

/// The seconds since 1970 in each of the [`ORDERS`].
type Readings = [Option<f64>; 3];

pub struct Dates {
    /// The orders that the column allows.
    possible: [bool; 3],
    first: Option<Readings>,
}

impl Dates {
    pub fn of(column: impl Iterator<Item = String>) -> Self {
        let mut possible = [true; 3];
        for text in column.filter(|text| text.contains(':')) {
            let readings = readings(&text);
            let left: [bool; 3] = std::array::from_fn(|order| possible[order] && readings[order].is_some());
            // A date that fits no order is reported when its row is read.
            if left.contains(&true) {
                possible = left;
            }
            if possible.iter().filter(|&&is_possible| is_possible).count() == 1 {
                break;
            }
        }
        Self { possible, first: None }
    }

    /// The seconds since the first date. Only they matter, so an unknown order does no harm within one day.
    /// The error continues a sentence that has named the text.
    pub fn since_first(&mut self, text: &str) -> Result<f64, Fault> {
        let readings = readings(text);
        if readings == [None; 3] {
            return Err("not a time like 2024-05-10 18:15:46.68".into());
        }
        let first = *self.first.get_or_insert(readings);
        let orders = (0..ORDERS.len()).filter(|&order| self.possible[order]);
        let mut spans = orders.filter_map(|order| Some(readings[order]? - first[order]?));
        let span = spans.next().ok_or("which has its day and month in another order than the dates above")?;
        if spans.any(|other| (other - span).abs() > 1.0) {
            let cause = "and no row shows which number is the day; write the dates as in 2024-05-10";
            return Err(Fault::Undecided(cause.into()));
        }
        Ok(span)
    }
}

fn readings(text: &str) -> Readings {
    let by = |formats: &[&str]| formats.iter().find_map(|format| by_format(format, text));
    match iso(text).or_else(|| by(&PLAIN)) {
        Some(seconds) => [Some(seconds); 3],
        None => ORDERS.map(by),
    }
}

fn iso(text: &str) -> Option<f64> {
    let pieces = Pieces::parse(text).ok()?;
    seconds(pieces.date(), pieces.time()?, pieces.to_numeric_offset().unwrap_or(Offset::UTC))
}

fn by_format(format: &str, text: &str) -> Option<f64> {
    let (date, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
    // `%Y` takes two digits too.
    let date = date.to_date().ok().filter(|date| date.year() >= 1000)?;
    let clock = text[length..].strip_prefix([' ', ',', 'T'])?.trim_start();
    let (time, length) = CLOCKS.iter().find_map(|format| BrokenDownTime::parse_prefix(format, clock).ok())?;
    let offset = match clock[length..].trim_start() {
        "" | "Z" | "UTC" | "GMT" => Offset::UTC,
        zone => ["%:z", "%z"].iter().find_map(|format| BrokenDownTime::parse(format, zone).ok())?.offset()?,
    };
    seconds(date, time.to_time().ok()?, offset)
}

fn seconds(date: Date, time: Time, offset: Offset) -> Option<f64> {
    Some(offset.to_timestamp(date.to_datetime(time)).ok()?.as_duration().as_secs_f64())
}
