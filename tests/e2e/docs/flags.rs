//! The real parser takes every `rdt-host` command, including those in running text and those that no test can run.

use super::page::Page;
use super::step::{Kind, Step};
use crate::host::{BINARY, Host};

/// The words between `rdt-host` and the end of its own flags.
fn own_words(command: &str) -> Option<Vec<String>> {
    // The parser would read that file, which only the page's earlier step makes.
    let words = shlex::split(&command.replace(';', " ;").replace("--link link.json", "--link ethernet"))?;
    let is_the_binary = |word: &str| word == "rdt-host" || word.contains("release/rdt-host");
    let is_a_value = |at: usize| at > 0 && ["-p", "--package", "install"].contains(&&*words[at - 1]);
    let start = (0..words.len()).find(|&at| is_the_binary(&words[at]) && !is_a_value(at))? + 1;
    let own = words[start..].iter().take_while(|word| *word != "--" && !word.starts_with([';', '|', '&', '>']));
    Some(own.cloned().collect())
}

fn is_taken(command: &str) -> bool {
    let Some(words) = own_words(command).filter(|words| !words.is_empty()) else { return true };
    // The parser stops at `--help`, when it has judged all that stands before.
    let help =
        |words: &[String]| words.iter().fold(Host::of(BINARY), Host::word).word("--help").without_json().finish();
    let is_a_placeholder = |word: &String| word.starts_with(|it: char| it == '[' || it.is_uppercase());
    if !words.iter().any(is_a_placeholder) {
        return help(&words).status.success();
    }
    let help = help(&words[..1]);
    let known = Vec::from_iter(help.stdout.split([' ', ',', '\n']));
    let mut flags = words.iter().map(|word| word.trim_matches(['[', ']'])).filter(|word| word.starts_with('-'));
    help.status.success() && flags.all(|flag| known.contains(&flag))
}

#[test]
fn the_parser_takes_every_command() {
    let mut refused = Vec::new();
    for page in Page::all() {
        let steps = Step::all(&page, &[]);
        let commands = steps.iter().filter(|step| step.kind != Kind::Block).map(|step| (&step.place, &step.text));
        let all = commands.chain(page.spans.iter().map(|span| (&span.place, &span.text)));
        refused.extend(all.filter(|(_, text)| !is_taken(text)).map(|(place, text)| format!("{place}: {text}")));
    }
    assert_eq!(refused, [""; 0]);
}

#[test]
fn a_wrong_command_flag_or_value_is_noticed() {
    for wrong in ["walk", "run chaos --absent", "run chaos --workers many -- --help", "build [DIR] [--absent]"] {
        assert!(!is_taken(&format!("srun -N 2 rdt-host {wrong}")), "{wrong}");
    }
}
