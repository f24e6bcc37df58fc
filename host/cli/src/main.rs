//! The `rdt-host` command.

mod arguments;
mod building;
mod commands;
mod console;
mod corpus;
mod document;
mod helper;
mod launch;
mod machine;
mod record;
mod recorder;
mod rerun;
mod self_test;
mod simulation;
mod summary;
mod values;
mod workloads;

use std::process::ExitCode;
use std::sync::LazyLock;

use arguments::{Cli, Command};
use clap::Parser;
use document::{Document, Verdict};
use rdt_core::Kind;
use rdt_core::coordinator::Ending;
use rdt_runtime::Stopper;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tracing_subscriber::EnvFilter;

/// A call is a few dozen small allocations, which take a tenth of its time with the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

static STOPPER: LazyLock<Stopper> = LazyLock::new(Stopper::default);

fn main() -> ExitCode {
    let filter = EnvFilter::builder().with_default_directive(tracing_subscriber::filter::LevelFilter::WARN.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter.with_env_var("RDT_LOG").from_env_lossy())
        .with_writer(std::io::stderr)
        .init();

    let Cli { json, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return refuse_arguments(&error),
    };
    let document = match command {
        Command::Helper(task) => helper::perform(task),
        _ if let Err(error) = catch_signals(json) => Err(Kind::Device.error(format!("cannot catch signals: {error}"))),
        Command::Run(arguments) => commands::run(arguments, json),
        Command::Explore(arguments) => commands::explore(arguments, json),
        Command::Replay(arguments) => commands::replay(&arguments, json),
        Command::New(arguments) => commands::new(&arguments),
        Command::Build(arguments) => commands::build(arguments, json),
        Command::Bench(arguments) => commands::bench(&arguments, json),
        Command::Doctor { self_test } => commands::doctor(self_test),
        Command::List => Ok(commands::list()),
    };
    document.unwrap_or_else(|error| Document::unstarted(&Ending::Failed(error))).print(json).into()
}

/// clap's own help and errors, and with `--json` a document too.
fn refuse_arguments(error: &clap::Error) -> ExitCode {
    let json = std::env::args_os().take_while(|word| word != "--").any(|word| word == "--json");
    if !json {
        let _ = error.print();
        return ExitCode::from(error.exit_code() as u8);
    }
    let text = error.render().to_string();
    if error.use_stderr() {
        let cause = Kind::Usage.error(text.trim_start_matches("error: ").trim_end());
        return Document::unstarted(&Ending::Failed(cause)).print(true).into();
    }
    Document::new(Verdict::of(&Ending::Passed), text).print(true).into()
}

fn catch_signals(json: bool) -> std::io::Result<()> {
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        for _ in &mut signals {
            STOPPER.stop(|| {
                rdt_build::stop_tools();
                console::clear_line();
                std::process::exit(Document::unstarted(&Ending::Interrupted).print(json).into())
            });
        }
    })?;
    Ok(())
}
