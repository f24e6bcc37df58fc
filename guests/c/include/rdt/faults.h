/// Faults that a workload brings about itself, to test what survives them. A worker's index wraps around.
#pragma once

#include "values.h"

/// Holds back all the work on managed tensors that this actor queues from now on, and whatever waits for that work.
rdt_error rdt_gate_close(rdt_gate *gate);

/// Lets the stream go on, as far as the next gate that is closed.
void rdt_gate_open(rdt_gate gate);

/// Ends a worker's process with SIGKILL. The op ends when it is gone.
rdt_error rdt_kill_worker(rdt_op *op, uint32_t worker);

/// Stops a worker's process with SIGSTOP. The op ends when it has stopped.
rdt_error rdt_freeze_worker(rdt_op *op, uint32_t worker);

/// Lets a frozen worker go on. The op ends when it has answered.
rdt_error rdt_resume_worker(rdt_op *op, uint32_t worker);

/// Kills a worker if it lives, and starts an empty one in its place. The op ends when actors can be spawned there.
rdt_error rdt_restart_worker(rdt_op *op, uint32_t worker);
