#include "values.h"

rdt_error rdt_gate_close(rdt_gate *gate) { return MAKE(gate, wit_gate_close); }

void rdt_gate_open(rdt_gate gate) { wit_gate_open(HOST(gate)); }

rdt_error rdt_kill_worker(rdt_op *op, uint32_t worker) { return MAKE(op, wit_faults_kill_worker, worker); }

rdt_error rdt_freeze_worker(rdt_op *op, uint32_t worker) { return MAKE(op, wit_faults_freeze_worker, worker); }

rdt_error rdt_resume_worker(rdt_op *op, uint32_t worker) { return MAKE(op, wit_faults_resume_worker, worker); }

rdt_error rdt_restart_worker(rdt_op *op, uint32_t worker) { return MAKE(op, wit_faults_restart_worker, worker); }
