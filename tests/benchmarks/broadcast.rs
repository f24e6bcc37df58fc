//! The virtual time of a broadcast of 1 TiB in the simulator, against one transfer of it on the same link.

use crate::binary::{Document, command};
use crate::row::{Row, Sample, Target};
use crate::{Result, Settings};

/// Of one alone, so that the next cannot hide its tail.
fn seconds(flags: &str) -> Result<f64> {
    let words = format!("bench --json --sim --transport tcp --link infiniband -b 1T -e 1T -n 1 --depth 1 {flags}");
    Ok(Document::of(&mut command(&words))?.number("/rows/0/time_us")? / 1e6)
}

pub fn measure(_: &Settings) -> Result<Vec<Row>> {
    let baseline = seconds("--pattern one-to-one")?;
    let mut rows = Vec::new();
    for (workers, shown) in [(64, "64"), (1024, "1,024")] {
        let measured = seconds(&format!("--pattern broadcast --workers {workers}"))?;
        let what = format!("simulated: a broadcast of 1 TiB among {shown} workers, against one transfer");
        rows.push(Row::judged(&what, Target::AtMost(1.25), "s", vec![Sample { measured, baseline }]));
    }
    Ok(rows)
}
