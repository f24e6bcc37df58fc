//! `list`: the bundled workloads.

use rdt_core::coordinator::Ending;
use serde_json::json;

use crate::results::document::Document;
use crate::results::verdict::Verdict;
use crate::terminal::text::table;
use crate::workload::bundled::LISTED;

pub fn list() -> Document {
    let rows = table(LISTED.iter().map(|it| vec![it.name.into(), it.summary.into()]), 2);
    let text = format!("{rows}\n\nFor a workload's arguments: rdt-host run NAME -- --help");
    let workloads = LISTED
        .iter()
        .map(|it| json!({"name": it.name, "summary": it.summary, "inputs": it.inputs, "outputs": it.outputs}));
    Document::new(Verdict::of(&Ending::Passed), text).with(json!({"workloads": Vec::from_iter(workloads)}))
}
