//! From the command line to the exit code.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use rdt_core::coordinator::Ending;
use rdt_core::{Kind, Result};
use serde_json::json;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use tracing_subscriber::EnvFilter;

use crate::arguments::{Cli, Command, tips};
use crate::cluster::{self, NodeOptions};
use crate::results::document::Document;
use crate::results::verdict::Verdict;
use crate::terminal::interrupt::STOPPER;
use crate::terminal::{blocked_output, streams};
use crate::{commands, report};

pub fn main() -> u8 {
    // A write past `ulimit -f` then fails like any other, and is reported with its cause.
    signal_hook::flag::register(SIGXFSZ, Arc::default()).expect("this signal can be caught");
    let filter = EnvFilter::builder().with_default_directive(tracing_subscriber::filter::LevelFilter::WARN.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter.with_env_var("RDT_LOG").from_env_lossy())
        .with_writer(std::io::stderr)
        // It would say so with `eprintln!`, which panics when stderr is what has failed.
        .log_internal_errors(false)
        .init();

    let Cli { json, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return refuse_arguments(error),
    };
    let document = dispatch(command, json).unwrap_or_else(|error| bare_document(&Ending::Failed(error)));
    let exit = document.job_exit();
    let code = document.print(json);
    cluster::end_job(&exit);
    code
}

fn dispatch(command: Command, json: bool) -> Result<Document> {
    // A helper process keeps the default action of each signal.
    if !matches!(command, Command::Helper(_)) {
        catch_signals(json).map_err(|error| Kind::Device.error(format!("cannot catch signals: {error}")))?;
    }
    match command {
        Command::Helper(task) => commands::helper(task),
        Command::Run(arguments) => commands::run(*arguments, json),
        Command::Explore(arguments) => commands::explore(arguments, json),
        Command::Replay(arguments) => commands::replay(&arguments, json),
        Command::New(arguments) => commands::new(&arguments),
        Command::NewTransport { folder } => commands::new_transport(&folder),
        Command::Build(arguments) => commands::build(arguments, json),
        Command::Bench { bench, page, cluster } if bench.sim => {
            report::of_bench(page.report, || commands::simulated_bench(&bench, cluster.simulated_nodes()?, json))
        }
        Command::Bench { bench, page, cluster } => {
            let own = NodeOptions {
                script: None,
                python: None,
                hardware: &bench.hardware,
                inputs: &[],
                timeouts: Default::default(),
                timeout: bench.timeout,
            };
            match cluster::enter(&cluster, &own)? {
                Some(followed) => Ok(followed),
                None => report::of_bench(page.report, || commands::bench(&bench, json)),
            }
        }
        Command::Compare(arguments) => commands::compare(&arguments),
        Command::Doctor { self_test, plugins } => commands::doctor(&self_test, &plugins),
        Command::Completions { shell } => Ok(commands::completions(shell, json)),
        Command::List => Ok(commands::list()),
    }
}

fn own_arguments() -> impl Iterator<Item = OsString> {
    std::env::args_os().skip(1).take_while(|word| word != "--")
}

fn command_name() -> OsString {
    own_arguments().find(|word| word != "--json").unwrap_or_default()
}

/// For a command that has made no document of its own, and whose words may not even have been understood.
fn bare_document(ending: &Ending) -> Document {
    let command = command_name();
    let simulated = command == "explore" || own_arguments().any(|word| word == "--sim");
    match command.to_str() {
        Some("run" | "explore" | "replay" | "bench") => {
            Document::unstarted(ending).with(json!({"simulated": simulated}))
        }
        _ => Document::new(Verdict::of(ending), String::new()),
    }
}

/// clap's own help and errors, and with `--json` a document too.
fn refuse_arguments(mut error: clap::Error) -> u8 {
    tips::add_tips(&mut error, &command_name().to_string_lossy());
    let json = own_arguments().any(|word| word == "--json");
    if !json {
        streams::printed(error.print().or_else(|failure| if error.use_stderr() { Ok(()) } else { Err(failure) }));
        return streams::exit_code(error.exit_code() as u8);
    }
    let text = error.render().to_string();
    if error.use_stderr() {
        let cause = Kind::Usage.error(text.trim_start_matches("error: ").trim_end());
        return bare_document(&Ending::Failed(cause)).print(true);
    }
    Document::new(Verdict::of(&Ending::Passed), text).print(true)
}

fn catch_signals(json: bool) -> std::io::Result<()> {
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        for _ in &mut signals {
            blocked_output::give_up_after(Duration::ZERO);
            STOPPER.stop(|| {
                rdt_build::stop_tools();
                streams::clear_line();
                let document = bare_document(&Ending::Interrupted);
                let exit = document.job_exit();
                let code = document.print(json);
                cluster::abort_job(&exit);
                std::process::exit(code.into())
            });
        }
    })?;
    Ok(())
}
