use std::collections::BTreeMap;
use std::path::Path;

use rdt_core::Finding;
use rdt_core::coordinator::Ending;
use rdt_core::{Error, Result, refuse};
use serde::Serialize;
use serde_json::json;

use crate::arguments::Compare;
use crate::document::{Document, Verdict};
use crate::result_file::{self, Run};
use crate::summary::{amount, cell, count, table};

/// The rest are in `--json`.
const MOST_ROWS: usize = 100;
const MOST_NAMES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Judgement {
    Slower,
    Faster,
    /// Past the threshold, but the spread or the baseline accounts for it.
    Noise,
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
    let (bases, news) = (result_file::read(&arguments.base)?, result_file::read(&arguments.new)?);
    if let Some(cause) = bases.iter().find_map(Run::failure) {
        refuse!(BadInput, "{}: a run that did not pass is no base to compare with: {cause}", arguments.base.display());
    }
    if let Some(cause) = news.iter().find_map(Run::failure) {
        return Ok(document(Some(format!("the new run did not pass: {cause}")), &[], &[], Vec::new()));
    }
    require_repeats(&arguments.base, &bases).and(require_repeats(&arguments.new, &news))?;
    let (base, new) = (&bases[0], &news[0]);
    if base.simulated != new.simulated {
        refuse!(BadInput, "one run is simulated and the other is live, so their times cannot be compared");
    }
    let changes = changes(&bases, &news, 1.0 + arguments.threshold / 100.0);
    if changes.is_empty() && !base.results.keys().any(|key| new.results.contains_key(key)) {
        refuse!(BadInput, "the two runs have no metric and no result in common");
    }
    let differing = differing_results(&bases, &news);
    let slower = Vec::from_iter(changes.iter().filter(|it| it.verdict == Judgement::Slower).map(|it| it.metric));
    let causes =
        [("slower", &slower), ("results that differ", &differing)].into_iter().filter(|(_, it)| !it.is_empty());
    let causes = Vec::from_iter(causes.map(|(what, names)| format!("{what}: {}", listed(names))));

    let mut warnings = warnings(base, new);
    if let Some((before, after)) = base.seed.zip(new.seed).filter(|seeds| seeds.0 != seeds.1 && !differing.is_empty()) {
        let message = format!("the seed was {before}, and is now {after}, which may be why results differ");
        warnings.push(Finding::of(&Error::new("runs-differ", message)));
    }
    if !slower.is_empty() && !base.simulated && bases.len().min(news.len()) == 1 {
        let advice = "one run does not show how runs differ from each other; append five to each file with >>";
        warnings.push(Finding::of(&Error::new("single-run", advice)));
    }
    Ok(document((!causes.is_empty()).then(|| causes.join("; ")), &changes, &differing, warnings))
}

/// The keys for which a new run has a value that no base run had. A file may hold runs of several seeds.
fn differing_results<'a>(bases: &'a [Run], news: &[Run]) -> Vec<&'a str> {
    let differs = |key: &&String| {
        let known: std::collections::HashSet<_> = bases.iter().filter_map(|run| run.results.get(*key)).collect();
        news.iter().filter_map(|run| run.results.get(*key)).any(|value| !known.contains(value))
    };
    bases[0].results.keys().filter(differs).map(String::as_str).collect()
}

/// For each metric that both have, those of `bench` in order of size.
fn changes<'a>(bases: &'a [Run], news: &[Run], threshold: f64) -> Vec<Change<'a>> {
    let (before, after) = (baselines(bases), baselines(news));
    let size = |metric: &str| metric.rsplit_once('/')?.1.parse::<u64>().ok().filter(|bytes| before.contains_key(bytes));
    // Another transport or device has another baseline, which says nothing of the machine.
    let alike = bases[0].differences(&news[0]).is_empty();
    let mut changes = Vec::from_iter(bases[0].metrics.iter().filter_map(|(metric, first)| {
        let unit = &first.unit;
        let (base, new) = (Spread::of(bases, metric, unit)?, Spread::of(news, metric, unit)?);
        let machine = size(metric).filter(|_| alike).and_then(|bytes| Some(before[&bytes] / after.get(&bytes)?));
        let verdict =
            if unit == "s" { judge(&base, &new, threshold, machine.unwrap_or(1.0)) } else { Judgement::NotJudged };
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
    match () {
        () if new.low > base.high * threshold * machine.max(1.0) => Judgement::Slower,
        () if base.low > new.high * threshold / machine.min(1.0) => Judgement::Faster,
        () if new.median > base.median * threshold || base.median > new.median * threshold => Judgement::Noise,
        () => Judgement::Same,
    }
}

fn warnings(base: &Run, new: &Run) -> Vec<Finding> {
    let lone = [("base", base, new), ("new", new, base)].into_iter().filter_map(|(which, this, other)| {
        let metrics =
            this.metrics.iter().filter(|(name, it)| other.metrics.get(*name).is_none_or(|o| o.unit != it.unit));
        let results = this.results.keys().filter(|key| !other.results.contains_key(*key));
        let names = Vec::from_iter(metrics.map(|(name, _)| name).chain(results).map(String::as_str));
        (!names.is_empty()).then(|| format!("only the {which} run has {}", listed(&names)))
    });
    base.differences(new)
        .into_iter()
        .chain(lone)
        .map(|message| Finding::of(&Error::new("runs-differ", message)))
        .collect()
}

fn listed(names: &[&str]) -> String {
    let more = names.len().checked_sub(MOST_NAMES + 1).map(|more| format!(" and {} more", more + 1));
    names[..names.len().min(MOST_NAMES)].join(", ") + &more.unwrap_or_default()
}

fn document(regression: Option<String>, changes: &[Change], differing: &[&str], warnings: Vec<Finding>) -> Document {
    let header = ["median of", "verdict", "base", "new", "change"].map(String::from).to_vec();
    // What fails the command is shown before anything is left out.
    let mut shown = Vec::from_iter(changes.iter().enumerate());
    shown.sort_by_key(|(_, change)| change.verdict != Judgement::Slower);
    shown.truncate(MOST_ROWS);
    shown.sort_by_key(|&(position, _)| position);
    let rows = shown.into_iter().map(|(_, &Change { metric, unit, base, new, verdict })| {
        let change = (new - base) / base.abs() * 100.0;
        let change = if change.is_finite() { format!("{change:+.1}%") } else { String::new() };
        let verdict = json!(verdict).as_str().unwrap_or_default().into();
        vec![cell(metric), verdict, amount(base, unit), amount(new, unit), change]
    });
    let mut lines = Vec::from_iter((!changes.is_empty()).then(|| table(std::iter::once(header).chain(rows), 2)));
    if let more @ 1.. = changes.len().saturating_sub(MOST_ROWS) {
        lines.push(format!("  and {}; see --json", count(more, "more metric")));
    }
    lines.extend(regression.is_none().then(|| "no regression".into()));
    let ending = regression.map_or(Ending::Passed, |cause| Ending::Failed(Error::new("regression", cause)));
    Document::new(Verdict::of(&ending), lines.join("\n"))
        .with(json!({"changes": changes, "differing_results": differing, "warnings": warnings}))
}
