// The manual level: streams, sends, one-sided transfers and frees, with the sharp edges of CUDA and NCCL.
//
// Nothing here waits unless it is told to. The host checks each use of each byte against the order that the guest has
// established; `wit/manual.wit` lists what establishes one. A defect is a finding, which names the caller's line.

export { allocate, expose, freeNow, type Notification, notification, type Region } from "./memory.ts";
export { createSignal, freeSignal, pollSignal, type Signal, signalReached } from "./signal.ts";
export { Stream } from "./stream.ts";
