use std::collections::BTreeMap;

use rdt_core::coordinator::{Ending, Finding};
use rdt_core::{Error, Result, refuse};
use serde::Serialize;
use serde_json::json;

use crate::arguments::Compare;
use crate::document::{Document, Verdict};
use crate::result_file::{ResultFile, Spread};
use crate::summary::{amount, count, table};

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

pub fn compare(arguments: &Compare) -> Result<Document> {
    let (base, new) = (ResultFile::read(&arguments.base)?, ResultFile::read(&arguments.new)?);
    if base.status != "passed" {
        refuse!(BadInput, "{}: a run that did not pass is no base to compare with", arguments.base.display());
    }
    if new.status != "passed" {
        let cause = new.error.map_or(new.status, |error| error.message);
        return Ok(document(Some(format!("the new run did not pass: {cause}")), &[], &[], Vec::new()));
    }
    if base.simulated != new.simulated {
        refuse!(BadInput, "one run is simulated and the other is live, so their times cannot be compared");
    }
    let changes = changes(&base, &new, 1.0 + arguments.threshold / 100.0);
    let shared =
        Vec::from_iter(base.results.iter().filter_map(|(key, value)| Some((key, value, new.results.get(key)?))));
    if changes.is_empty() && shared.is_empty() {
        refuse!(BadInput, "the two runs have no metric and no result in common");
    }
    let differing = Vec::from_iter(shared.iter().filter(|(_, base, new)| base != new).map(|(key, ..)| key.as_str()));
    let slower = Vec::from_iter(changes.iter().filter(|it| it.verdict == Judgement::Slower).map(|it| it.metric));
    let causes =
        [("slower", &slower), ("results that differ", &differing)].into_iter().filter(|(_, it)| !it.is_empty());
    let causes = Vec::from_iter(causes.map(|(what, names)| format!("{what}: {}", listed(names))));
    Ok(document((!causes.is_empty()).then(|| causes.join("; ")), &changes, &differing, warnings(&base, &new)))
}

/// For each metric that both have, those of `bench` in order of size.
fn changes<'a>(base: &'a ResultFile, new: &'a ResultFile, threshold: f64) -> Vec<Change<'a>> {
    let baselines =
        |file: &ResultFile| BTreeMap::from_iter(file.rows.iter().map(|it| (it.bytes, it.baseline_gb_per_s)));
    let (before, after) = (baselines(base), baselines(new));
    let size = |metric: &str| metric.rsplit_once('/')?.1.parse::<u64>().ok().filter(|bytes| before.contains_key(bytes));
    let mut changes = Vec::from_iter(base.metrics.iter().filter_map(|(metric, base)| {
        let new = new.metrics.get(metric).filter(|new| new.unit == base.unit)?;
        let machine = size(metric).and_then(|bytes| Some(before[&bytes] / after.get(&bytes)?)).unwrap_or(1.0);
        let verdict = judge(base, new, threshold, machine);
        Some(Change { metric, unit: &base.unit, base: base.p50, new: new.p50, verdict })
    }));
    changes.sort_by_key(|change| size(change.metric));
    changes
}

/// `machine` is how many times longer a plain copy took in the new run.
fn judge(base: &Spread, new: &Spread, threshold: f64, machine: f64) -> Judgement {
    let past = |long: &Spread, short: &Spread, excuse: f64| long.p50 > short.p50 * threshold * excuse;
    let clearly = |long: &Spread, short: &Spread, excuse: f64| past(long, short, excuse) && long.p25 > short.p75;
    match () {
        () if base.unit != "s" => Judgement::NotJudged,
        () if clearly(new, base, machine.max(1.0)) => Judgement::Slower,
        () if clearly(base, new, machine.recip().max(1.0)) => Judgement::Faster,
        () if past(new, base, 1.0) || past(base, new, 1.0) => Judgement::Noise,
        () => Judgement::Same,
    }
}

fn warnings(base: &ResultFile, new: &ResultFile) -> Vec<Finding> {
    let settings = base.setting().into_iter().zip(new.setting()).filter(|(base, new)| base != new);
    let settings = settings.map(|((what, base), (_, new))| format!("the {what} was {base:?}, and is now {new:?}"));
    let lone = [("base", base, new), ("new", new, base)].into_iter().filter_map(|(which, this, other)| {
        let metrics =
            this.metrics.iter().filter(|(name, it)| other.metrics.get(*name).is_none_or(|o| o.unit != it.unit));
        let results = this.results.keys().filter(|key| !other.results.contains_key(*key));
        let names = Vec::from_iter(metrics.map(|(name, _)| name).chain(results).map(String::as_str));
        (!names.is_empty()).then(|| format!("only the {which} run has {}", listed(&names)))
    });
    settings.chain(lone).map(|message| Finding::of(&Error::new("runs-differ", message))).collect()
}

fn listed(names: &[&str]) -> String {
    let more = names.len().checked_sub(MOST_NAMES + 1).map(|more| format!(" and {} more", more + 1));
    names[..names.len().min(MOST_NAMES)].join(", ") + &more.unwrap_or_default()
}

fn document(regression: Option<String>, changes: &[Change], differing: &[&str], warnings: Vec<Finding>) -> Document {
    let header = ["median of", "verdict", "base", "new", "change"].map(String::from).to_vec();
    let rows = changes.iter().take(MOST_ROWS).map(|&Change { metric, unit, base, new, verdict }| {
        let change = (new - base) / base.abs() * 100.0;
        let change = if change.is_finite() { format!("{change:+.1}%") } else { String::new() };
        let verdict = json!(verdict).as_str().unwrap_or_default().into();
        vec![metric.into(), verdict, amount(base, unit), amount(new, unit), change]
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
