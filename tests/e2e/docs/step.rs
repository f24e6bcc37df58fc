//! A page as the steps that its reader takes, each with its rules.

use super::page::Page;

/// What to know about a step. Scripts run where the page's commands do, with the checkout in `$CHECKOUT`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// It is left out, for this reason.
    NotRun(&'static str),
    /// It runs only in `.ci/slow docs`.
    Slow,
    /// This script runs first.
    Before(&'static str),
    /// This script runs afterwards.
    Then(&'static str),

    /// The command may exit with these codes, in place of 0.
    Exits(&'static [i32]),
    /// The command has the first text replaced with the second.
    Changed(&'static str, &'static str),
    /// The command runs on the stand-in CUDA driver.
    OnStandIn,
    /// The command and its neighbours of this kind run at once, on `host-0`, `host-1` and so on.
    OnItsOwnHost,

    /// The block goes in the next `{{}}` of this file in `wrappers/`, and the whole is what is `Saved`.
    Wrapped(&'static str),
    /// The block is saved under this name, for a later command or a `Then`.
    Saved(&'static str),
    /// The block is a part of this file, which other tests run. Indentation and `//` comments may differ.
    Excerpt(&'static str),
    /// The block is a sample of what the last command printed.
    Printed,
    /// The block is a sample of what this script prints, however it exits.
    PrintedBy(&'static str),
    /// The sample varies from this text on.
    VariesFrom(&'static str),
}

/// Rules, for every step that holds the text.
pub type Entry = (&'static str, &'static [Rule]);

#[derive(PartialEq)]
pub enum Kind {
    /// A line of a shell block.
    Command,
    /// A line that begins with `$ `, and the sample of its output below it.
    Shown(String),
    /// Any other block.
    Block,
}

pub struct Step {
    pub place: String,
    pub kind: Kind,
    pub text: String,
    pub rules: Vec<Rule>,
}

impl Step {
    pub fn all(page: &Page, entries: &[Entry]) -> Vec<Self> {
        let mut steps = Vec::new();
        for (language, block) in &page.blocks {
            for (kind, text) in split(language, &block.text) {
                let shared = if kind == Kind::Block { &[] } else { super::rules::COMMANDS };
                let entries = entries.iter().chain(shared).filter(|(part, _)| text.contains(part));
                let rules = entries.flat_map(|(_, rules)| rules.iter().copied()).collect();
                steps.push(Self { place: block.place.clone(), kind, text, rules });
            }
        }
        steps
    }

    pub fn has(&self, rule: Rule) -> bool {
        self.rules.contains(&rule)
    }

    /// The page's own entries come first.
    pub fn first<T>(&self, pick: impl Fn(Rule) -> Option<T>) -> Option<T> {
        self.rules.iter().copied().find_map(pick)
    }

    pub fn is_left_out(&self) -> bool {
        self.rules.iter().any(|rule| matches!(rule, Rule::NotRun(_)))
    }

    fn has_a_rule(&self, later: &[Self]) -> bool {
        let is_used = |file: &str| {
            let top = file.split('/').next().unwrap();
            self.rules.iter().any(|rule| matches!(rule, Rule::Then(_)))
                || later.iter().any(|step| step.kind != Kind::Block && !step.is_left_out() && step.text.contains(top))
        };
        self.kind != Kind::Block
            || self.rules.iter().any(|rule| match rule {
                Rule::NotRun(_) | Rule::Excerpt(_) | Rule::Printed | Rule::PrintedBy(_) => true,
                Rule::Saved(file) => is_used(file),
                Rule::Wrapped(_) => later.iter().any(|step| step.has(*rule)),
                _ => false,
            })
    }
}

fn split(language: &str, block: &str) -> Vec<(Kind, String)> {
    let joined = block.replace("\\\n", "");
    if let Some(session) = joined.strip_prefix("$ ") {
        let shown = session.split("\n$ ").map(|shown| shown.split_once('\n').unwrap_or((shown, "")));
        shown.map(|(command, sample)| (Kind::Shown(sample.into()), command.into())).collect()
    } else if language == "sh" {
        let commands = joined.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        commands.map(|command| (Kind::Command, command.into())).collect()
    } else {
        vec![(Kind::Block, block.into())]
    }
}

/// The blocks that have no rule, and the entries that match no block.
pub fn gaps(steps: &[Step], entries: &[Entry]) -> Vec<String> {
    let blocks = steps.iter().enumerate().filter(|(at, step)| !step.has_a_rule(&steps[at + 1..]));
    let stale = entries.iter().filter(|(part, _)| !steps.iter().any(|step| step.text.contains(part)));
    let blocks = blocks.map(|(_, step)| format!("nothing runs the block at {}", step.place));
    blocks.chain(stale.map(|(part, _)| format!("no block holds {part:?}"))).collect()
}

#[test]
fn a_block_with_no_rule_and_a_rule_with_no_block_are_noticed() {
    let page = Page::parse("x.md", "```c\none\n```\n```c\ntwo\n```\n\n    three\n\n```sh\ncc one.c\n```\n");
    let entries: [Entry; 3] = [("one", &[Rule::Saved("one.c")]), ("two", &[Rule::Saved("two.c")]), ("four", &[])];
    assert_eq!(
        gaps(&Step::all(&page, &entries), &entries),
        ["nothing runs the block at x.md:4", "nothing runs the block at x.md:8", "no block holds \"four\""]
    );
}
