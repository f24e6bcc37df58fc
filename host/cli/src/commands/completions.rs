//! `completions`: a script that completes commands and flags in a shell.

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use rdt_core::coordinator::Ending;
use serde_json::json;

use crate::arguments::Cli;
use crate::results::document::Document;
use crate::results::verdict::Verdict;

pub fn completions(shell: Shell, json: bool) -> Document {
    let all = Cli::command();
    let mut script = Vec::new();
    // The generators would offer hidden commands too.
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command =
        Command::new("rdthost").version(env!("CARGO_PKG_VERSION")).args(all.get_arguments()).subcommands(shown);
    // The generator for bash spells a hyphen in the program's name in two ways, and then completes no flag.
    clap_complete::generate(shell, &mut command, "rdthost", &mut script);
    let script = String::from_utf8_lossy(&script).replace("rdthost", "rdt-host");
    let text = if json { String::new() } else { script.clone() };
    Document::new(Verdict::of(&Ending::Passed), text).with(json!({"script": script}))
}
