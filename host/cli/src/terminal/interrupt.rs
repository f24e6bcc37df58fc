//! Passes Ctrl-C, SIGTERM and SIGHUP on to whatever is running.

use std::sync::LazyLock;

use rdt_runtime::Stopper;

pub static STOPPER: LazyLock<Stopper> = LazyLock::new(Stopper::default);
