//! The matrix of who sent what to whom.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use rdt_core::error::Size;
use rdt_recording::overview::{Group, Moved, Overview};

use super::data::PageData;
use super::words::{actors, counted, numbered};

/// As many as `page.css` has.
const HEATS: f64 = 5.0;

pub fn section(overview: &Overview, data: &PageData) -> Markup {
    let body = if overview.traffic.cells().is_empty() {
        html! { p.note { "No transfer was completed." } }
    } else {
        matrix(overview, data)
    };
    super::layout::section("traffic", "Who sent what", data, body)
}

/// A row or a column.
#[derive(Default)]
struct Members {
    nodes: Vec<u32>,
    workers: Vec<u32>,
}

struct Groups {
    members: BTreeMap<Group, Members>,
    /// Each group has all the workers of its nodes, and is named after them.
    are_nodes: bool,
    /// Each group is part of a node, which has a heading above those of its groups.
    are_within_nodes: bool,
}

impl Groups {
    fn of(overview: &Overview) -> Self {
        let nodes = overview.nodes();
        let mut members = BTreeMap::<Group, Members>::new();
        for (&node, workers) in &nodes {
            for &worker in workers {
                let group = members.entry(overview.traffic.group_of(node, worker)).or_default();
                if group.nodes.last() != Some(&node) {
                    group.nodes.push(node);
                }
                group.workers.push(worker);
            }
        }
        let are_nodes = members.len() < overview.workers.len()
            && members
                .values()
                .all(|it| it.nodes.iter().map(|node| nodes[node].len()).sum::<usize>() == it.workers.len());
        // A forged recording may move a worker to another node, and so leave a group empty.
        for &group in overview.traffic.senders().union(overview.traffic.receivers()) {
            members.entry(group).or_default();
        }
        for group in members.values_mut() {
            group.workers.sort_unstable();
        }
        Self { members, are_nodes, are_within_nodes: nodes.len() > 1 && !are_nodes }
    }

    fn name(&self, group: Group) -> String {
        let Members { nodes, workers } = &self.members[&group];
        if self.are_nodes { numbered("node", nodes) } else { numbered("worker", workers) }
    }

    /// The groups of each node, with its name.
    fn by_node(&self, groups: &BTreeSet<Group>) -> Vec<(String, Vec<Group>)> {
        let nodes = |group: &Group| &self.members[group].nodes;
        let groups = Vec::from_iter(groups.iter().copied());
        let runs = groups.chunk_by(|a, b| nodes(a) == nodes(b));
        runs.map(|run| (numbered("node", nodes(&run[0])), run.to_vec())).collect()
    }

    /// How the workers are shown, if not one by one.
    fn summary(&self) -> Option<String> {
        let most = |count: fn(&Members) -> usize| self.members.values().map(count).max().unwrap_or(0);
        match (most(|it| it.nodes.len()), most(|it| it.workers.len())) {
            (_, 0 | 1) => None,
            (1, _) if self.are_nodes => Some("by node".into()),
            (1, size) if self.are_within_nodes => Some(format!("in groups of up to {size} within each node")),
            (1, size) => Some(format!("in groups of {size}")),
            (size, _) => Some(format!("in groups of {size} nodes")),
        }
    }
}

fn matrix(overview: &Overview, data: &PageData) -> Markup {
    let traffic = &overview.traffic;
    let cells = traffic.cells();
    let groups = Groups::of(overview);
    let most = cells.values().map(|moved| moved.bytes).fold(1, u64::max) as f64;
    let transfers: u64 = cells.values().map(|moved| moved.transfers).sum();
    let is_wide = traffic.receivers().len() > 8;
    let heading = |group: Group| {
        let name = groups.name(group);
        let actors = actors(overview, &groups.members[&group].workers);
        html! {
            @match name.split_once(' ').filter(|_| is_wide) {
                Some((_, numbers)) => th title=(actors) { (numbers) },
                None => th { (name) small { (actors) } },
            }
        }
    };
    let cell = |from: Group, to: Group| {
        let Some(&Moved { transfers, bytes }) = cells.get(&(from, to)) else { return html! { td {} } };
        let heat = (bytes as f64 / most * HEATS).ceil().max(1.0);
        let transfers = counted(transfers, "transfer");
        let title = format!("{} to {}: {} in {transfers}", groups.name(from), groups.name(to), counted(bytes, "byte"));
        html! { td class={ "heat-" (heat) } title=(title) { (Size(bytes)) @if !is_wide { small { (transfers) } } } }
    };
    html! {
        p.note {
            "The bytes that arrived, from each row's worker to each column's. "
            "A receiver that passes a copy on is the sender of that copy."
            @if data.device.is_some() && transfers > data.transfers.completed {
                " Unlike the figures at the top, this counts each chunk of a large fetch, transfers that were "
                "aborted too late to stop, and an actor's fetches of its own objects."
            }
        }
        @if let Some(how) = groups.summary() {
            p.summarised { (counted(overview.workers.len() as u64, "worker")) " are shown " (how) "." }
        }
        div.scrolls { table.matrix.wide[is_wide] {
            thead {
                @if groups.are_within_nodes {
                    tr {
                        th.corner colspan="2" rowspan="2" { "from ↓ to →" }
                        @for (node, own) in groups.by_node(traffic.receivers()) {
                            th.node colspan=(own.len()) { (node) }
                        }
                    }
                }
                tr {
                    @if !groups.are_within_nodes { th.corner { "from ↓ to →" } }
                    @for &to in traffic.receivers() { (heading(to)) }
                }
            }
            tbody {
                @for (node, own) in groups.by_node(traffic.senders()) {
                    @for &from in &own {
                        tr {
                            @if groups.are_within_nodes && from == own[0] { th.node rowspan=(own.len()) { (node) } }
                            (heading(from))
                            @for &to in traffic.receivers() { (cell(from, to)) }
                        }
                    }
                }
            }
        } }
    }
}
