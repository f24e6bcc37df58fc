//! `helper`: what this binary does in a process that it has started itself.

use rdt_transport::cuda;
use rdt_transport::registration;
use rustix::process::Signal;

use crate::arguments::Task;
use crate::machine::subprocess::reply;
use crate::machine::survey::Survey;

pub fn helper(task: Task) -> ! {
    let performed =
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).map_err(Into::into).and_then(|()| {
            match task {
                Task::Worker { drill } => {
                    drill.then(cuda::nccl::arm_drill);
                    rdt_runtime::serve()
                }
                Task::Survey { gpus, skipped } => reply(&Survey::take(gpus, &skipped)),
                Task::Cards => reply(&cuda::usable_cards().unwrap_or_default()),
                Task::Baseline { transport, trial } => {
                    let transport = registration(&transport).ok_or(std::io::ErrorKind::InvalidInput)?;
                    reply(&(transport.baseline)(&serde_json::from_str(&trial)?))
                }
            }
        });
    let code = performed.inspect_err(|error| tracing::error!(%error, "a helper process failed")).map_or(3, |()| 0);
    // No exit handler runs: the CUDA driver's would take it down under the threads that still use it.
    signal_hook::low_level::exit(code)
}
