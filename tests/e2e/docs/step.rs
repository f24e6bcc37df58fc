//! A page as the steps that its reader takes, each with what accounts for it.

use super::page::Page;

/// What to know about a step. Scripts run where the page's commands do, with the checkout in `$CHECKOUT`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Account {
    /// It is left out, for this reason.
    NotRun(&'static str),
    /// It runs only with `E2E_DOCS=all`.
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

/// Accounts, for every step that holds the text.
pub type Entry = (&'static str, &'static [Account]);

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
    pub accounts: Vec<Account>,
}

impl Step {
    pub fn all(page: &Page, entries: &[Entry]) -> Vec<Self> {
        let mut steps = Vec::new();
        for (language, block) in &page.blocks {
            for (kind, text) in split(language, &block.text) {
                let shared = if kind == Kind::Block { &[] } else { super::accounts::COMMANDS };
                let entries = entries.iter().chain(shared).filter(|(part, _)| text.contains(part));
                let accounts = entries.flat_map(|(_, accounts)| accounts.iter().copied()).collect();
                steps.push(Self { place: block.place.clone(), kind, text, accounts });
            }
        }
        steps
    }

    pub fn has(&self, account: Account) -> bool {
        self.accounts.contains(&account)
    }

    /// The page's own entries come first.
    pub fn first<T>(&self, pick: impl Fn(Account) -> Option<T>) -> Option<T> {
        self.accounts.iter().copied().find_map(pick)
    }

    pub fn is_left_out(&self) -> bool {
        self.accounts.iter().any(|account| matches!(account, Account::NotRun(_)))
    }

    fn is_accounted_for(&self, later: &[Self]) -> bool {
        let is_used = |file: &str| {
            let top = file.split('/').next().unwrap();
            self.accounts.iter().any(|account| matches!(account, Account::Then(_)))
                || later.iter().any(|step| step.kind != Kind::Block && !step.is_left_out() && step.text.contains(top))
        };
        self.kind != Kind::Block
            || self.accounts.iter().any(|account| match account {
                Account::NotRun(_) | Account::Excerpt(_) | Account::Printed | Account::PrintedBy(_) => true,
                Account::Saved(file) => is_used(file),
                Account::Wrapped(_) => later.iter().any(|step| step.has(*account)),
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

/// The blocks that nothing accounts for, and the entries that account for nothing.
pub fn gaps(steps: &[Step], entries: &[Entry]) -> Vec<String> {
    let blocks = steps.iter().enumerate().filter(|(at, step)| !step.is_accounted_for(&steps[at + 1..]));
    let stale = entries.iter().filter(|(part, _)| !steps.iter().any(|step| step.text.contains(part)));
    let blocks = blocks.map(|(_, step)| format!("nothing runs the block at {}", step.place));
    blocks.chain(stale.map(|(part, _)| format!("no block holds {part:?}"))).collect()
}

#[test]
fn a_block_with_no_account_and_an_account_with_no_block_are_noticed() {
    let page = Page::parse("x.md", "```c\none\n```\n```c\ntwo\n```\n\n    three\n\n```sh\ncc one.c\n```\n");
    let entries: [Entry; 3] = [("one", &[Account::Saved("one.c")]), ("two", &[Account::Saved("two.c")]), ("four", &[])];
    assert_eq!(
        gaps(&Step::all(&page, &entries), &entries),
        ["nothing runs the block at x.md:4", "nothing runs the block at x.md:8", "no block holds \"four\""]
    );
}
