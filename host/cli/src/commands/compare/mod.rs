//! `compare`: what changed between two result files, and whether that is a regression.

mod result_file;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use rdt_core::Finding;
use rdt_core::coordinator::Ending;
use rdt_core::{Error, Kind, Result, refuse};
use serde::Serialize;
use serde_json::json;

use crate::arguments::Compare;
use crate::commands::compare::result_file::Run;
use crate::results::document::Document;
use crate::results::verdict::Verdict;
use crate::terminal::text::{amount, cell, count, listed, table};

const REGRESSION: &str = "regression";
/// The rest are in `--json`.
const MOST_ROWS: usize = 100;
/// Fewer live runs in a file do not show how far runs differ by chance.
const FEWEST_RUNS: usize = 3;
const UNITS_OF_TIME: [&str; 5] = ["s", "ms", "us", "µs", "ns"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Judgement {
    Slower,
    Faster,
    /// Past the threshold, but the spread or the baseline accounts for it.
    Noise,
    /// Past the threshold, in too few runs to tell that from noise.
    Inconclusive,
    Same,
    /// Not a time, so neither direction is known to be worse.
    NotJudged,
}

#[derive(Debug, Serialize)]
struct Change<'a> {
    metric: &'a str,
    unit: &'a str,
    base: f64,
    new: f64,
    verdict: Judgement,
}

/// The keys of the document.
#[derive(Default, Serialize)]
struct Comparison<'a> {
    changes: Vec<Change<'a>>,
    differing_results: Vec<&'a str>,
    missing_results: Vec<&'a str>,
    missing_metrics: Vec<&'a str>,
    warnings: Vec<Finding>,
}

/// A metric over the runs of one file.
struct Spread {
    low: f64,
    median: f64,
    high: f64,
}

impl Spread {
    /// Of one run, its quartiles. Of several, the range of their medians.
    fn of(runs: &[Run], metric: &str, unit: &str) -> Option<Self> {
        let each = runs.iter().map(|run| run.metrics.get(metric).filter(|it| it.unit == unit));
        let mut each: Vec<_> = each.collect::<Option<_>>()?;
        each.sort_by(|a, b| a.p50.total_cmp(&b.p50));
        let median = median(each.iter().map(|it| it.p50).collect());
        Some(match each[..] {
            [only] => Self { low: only.p25, median, high: only.p75 },
            _ => Self { low: each[0].p50, median, high: each[each.len() - 1].p50 },
        })
    }
}

/// Of at least one number.
fn median(mut numbers: Vec<f64>) -> f64 {
    numbers.sort_by(f64::total_cmp);
    numbers[(numbers.len() - 1) / 2].midpoint(numbers[numbers.len() / 2])
}

/// Refuses a file whose runs are not repeats of one command.
fn require_repeats(path: &Path, runs: &[Run]) -> Result<()> {
    for (number, run) in (1..).zip(runs) {
        let other_metrics = || (!run.metrics.keys().eq(runs[0].metrics.keys())).then(|| "the metrics differ".into());
        if let Some(cause) = runs[0].differences(run).into_iter().next().or_else(other_metrics) {
            let path = path.display();
            refuse!(BadInput, "{path}: the runs in one file must be repeats of one command; in run {number}, {cause}");
        }
    }
    Ok(())
}

pub fn compare(arguments: &Compare) -> Result<Document> {
    let bases = result_file::read(&arguments.base)?;
    let news = result_file::read(&arguments.new)?;
    if let Some(cause) = bases.iter().find_map(Run::failure) {
        refuse!(BadInput, "{}: a run that did not pass is no base to compare with: {cause}", arguments.base.display());
    }
    if let Some(cause) = news.iter().find_map(Run::failure) {
        let error = Error::new(REGRESSION, format!("the new run did not pass: {cause}"));
        return Ok(document(Some(error), &Comparison::default()));
    }
    require_repeats(&arguments.base, &bases)?;
    require_repeats(&arguments.new, &news)?;
    let base = &bases[0];
    let new = &news[0];
    if base.simulated != new.simulated {
        refuse!(BadInput, "one run is simulated and the other is live, so their times cannot be compared");
    }
    let changes = changes(&bases, &news, 1.0 + arguments.threshold / 100.0);
    if changes.is_empty() && !base.results.keys().any(|key| new.results.contains_key(key)) {
        refuse!(BadInput, "the two runs have no metric and no result in common");
    }
    let differing_results = differing_results(&bases, &news);
    let mut warnings = warnings(base, new);
    if let Some((before, after)) = base.seed.zip(new.seed)
        && before != after
        && !differing_results.is_empty()
    {
        let message = format!("the seed was {before}, and is now {after}, which may be why results differ");
        warnings.push(Finding::of(&Error::new("runs-differ", message)));
    }
    let compared = BTreeSet::from_iter(changes.iter().map(|change| change.metric));
    let missing_metrics = base.metrics.keys().map(String::as_str).filter(|name| !compared.contains(name)).collect();
    let missing_results = missing_results(&bases, &news);
    let comparison = Comparison { changes, differing_results, missing_results, missing_metrics, warnings };
    Ok(document(comparison.failure(), &comparison))
}

impl Comparison<'_> {
    fn failure(&self) -> Option<Error> {
        let grown = |verdict| {
            let changes = self.changes.iter().filter(|it| it.verdict == verdict && it.new > it.base);
            Vec::from_iter(changes.map(|it| it.metric))
        };
        let causes = [
            ("slower", &grown(Judgement::Slower)),
            ("results that differ", &self.differing_results),
            ("results that are gone", &self.missing_results),
            ("metrics that are gone, or in another unit", &self.missing_metrics),
        ];
        let causes = causes.iter().filter(|(_, names)| !names.is_empty());
        let causes = Vec::from_iter(causes.map(|(what, names)| format!("{what}: {}", listed(names))));
        if !causes.is_empty() {
            return Some(Error::new(REGRESSION, causes.join("; ")));
        }
        let unclear = grown(Judgement::Inconclusive);
        (!unclear.is_empty()).then(|| {
            Kind::BadInput.error(format!(
                "there are too few runs to tell a change from noise in {}; \
                 give each file at least {FEWEST_RUNS} runs, and better 5, by appending them with >>",
                listed(&unclear)
            ))
        })
    }
}

fn result_keys(runs: &[Run]) -> BTreeSet<&str> {
    runs.iter().flat_map(|run| run.results.keys()).map(String::as_str).collect()
}

/// The keys for which a new run has a value that no base run had. A file may hold runs of several seeds.
fn differing_results<'a>(bases: &'a [Run], news: &[Run]) -> Vec<&'a str> {
    let differs = |key: &&str| {
        let known: HashSet<_> = bases.iter().filter_map(|run| run.results.get(*key)).collect();
        news.iter().filter_map(|run| run.results.get(*key)).any(|value| !known.contains(value))
    };
    result_keys(bases).into_iter().filter(differs).collect()
}

/// The keys that no new run has, and those that every base run had and some new run lacks.
fn missing_results<'a>(bases: &'a [Run], news: &[Run]) -> Vec<&'a str> {
    let is_missing = |key: &&str| {
        let has = |run: &Run| run.results.contains_key(*key);
        !news.iter().any(has) || bases.iter().all(has) && !news.iter().all(has)
    };
    result_keys(bases).into_iter().filter(is_missing).collect()
}

/// Whether the files show how far their times differ by chance. Those of one simulated seed do not differ at all.
fn shows_noise(bases: &[Run], news: &[Run]) -> bool {
    let seeds = |runs: &[Run]| BTreeSet::from_iter(runs.iter().map(|run| run.seed));
    bases.len().min(news.len()) >= FEWEST_RUNS || bases[0].simulated && seeds(bases) == seeds(news)
}

/// For each metric that both have, those of `bench` in order of size.
fn changes<'a>(bases: &'a [Run], news: &[Run], threshold: f64) -> Vec<Change<'a>> {
    let before = baselines(bases);
    let after = baselines(news);
    let size = |metric: &str| metric.rsplit_once('/')?.1.parse::<u64>().ok().filter(|bytes| before.contains_key(bytes));
    // Another transport or device has another baseline, which says nothing of the machine.
    let alike = bases[0].differences(&news[0]).is_empty();
    let is_conclusive = shows_noise(bases, news);
    let mut changes = Vec::from_iter(bases[0].metrics.iter().filter_map(|(metric, first)| {
        let unit = &first.unit;
        let base = Spread::of(bases, metric, unit)?;
        let new = Spread::of(news, metric, unit)?;
        let machine = size(metric).filter(|_| alike).and_then(|bytes| Some(before[&bytes] / after.get(&bytes)?));
        let verdict = match judge(&base, &new, threshold, machine.unwrap_or(1.0)) {
            _ if !UNITS_OF_TIME.contains(&unit.as_str()) => Judgement::NotJudged,
            Judgement::Slower | Judgement::Faster if !is_conclusive => Judgement::Inconclusive,
            verdict => verdict,
        };
        Some(Change { metric, unit, base: base.median, new: new.median, verdict })
    }));
    changes.sort_by_key(|change| size(change.metric));
    changes
}

/// The median rate of a plain copy, by size. A mean would let one disturbed run excuse all the others.
fn baselines(runs: &[Run]) -> BTreeMap<u64, f64> {
    let mut rates = BTreeMap::<_, Vec<_>>::new();
    for row in runs.iter().flat_map(|run| &run.rows) {
        rates.entry(row.bytes).or_default().push(row.baseline_gb_per_s);
    }
    rates.into_iter().map(|(bytes, rates)| (bytes, median(rates))).collect()
}

/// `machine` is how many times longer a plain copy took in the new runs.
fn judge(base: &Spread, new: &Spread, threshold: f64, machine: f64) -> Judgement {
    if new.low > base.high * threshold * machine.max(1.0) {
        Judgement::Slower
    } else if base.low > new.high * threshold / machine.min(1.0) {
        Judgement::Faster
    } else if new.median > base.median * threshold || base.median > new.median * threshold {
        Judgement::Noise
    } else {
        Judgement::Same
    }
}

fn warnings(base: &Run, new: &Run) -> Vec<Finding> {
    let metrics = new.metrics.keys().filter(|name| !base.metrics.contains_key(*name));
    let results = new.results.keys().filter(|key| !base.results.contains_key(*key));
    let added = Vec::from_iter(metrics.chain(results).map(String::as_str));
    let mut messages = base.differences(new);
    if !added.is_empty() {
        messages.push(format!("only the new run has {}", listed(&added)));
    }
    messages.into_iter().map(|message| Finding::of(&Error::new("runs-differ", message))).collect()
}

fn document(failure: Option<Error>, comparison: &Comparison) -> Document {
    let changes = &comparison.changes;
    let header = ["median of", "verdict", "base", "new", "change"].map(String::from).to_vec();
    // What fails the command is shown before anything is left out.
    let mut shown = Vec::from_iter(changes.iter().enumerate());
    shown.sort_by_key(|(_, change)| !matches!(change.verdict, Judgement::Slower | Judgement::Inconclusive));
    shown.truncate(MOST_ROWS);
    shown.sort_by_key(|&(position, _)| position);
    let rows = shown.into_iter().map(|(_, &Change { metric, unit, base, new, verdict })| {
        let change = (new - base) / base.abs() * 100.0;
        let change = if change.is_finite() { format!("{change:+.1}%") } else { String::new() };
        let verdict = json!(verdict).as_str().unwrap_or_default().into();
        vec![cell(metric), verdict, amount(base, unit), amount(new, unit), change]
    });
    let mut lines = Vec::new();
    if !changes.is_empty() {
        lines.push(table(std::iter::once(header).chain(rows), 2));
    }
    if let more @ 1.. = changes.len().saturating_sub(MOST_ROWS) {
        lines.push(format!("  and {}; see --json", count(more, "more metric")));
    }
    if failure.is_none() {
        lines.push("no regression".into());
    }
    let ending = failure.map_or(Ending::Passed, Ending::Failed);
    Document::new(Verdict::of(&ending), lines.join("\n")).with(json!(comparison))
}
