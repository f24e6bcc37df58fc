/// The manual level: streams, sends, one-sided transfers and frees, with the sharp edges of CUDA and NCCL.
///
/// Nothing here waits unless it is told to. The host checks each use of each byte against the order that the guest has
/// established; wit/manual.wit lists what establishes one. A defect is a *finding*. It refuses the operation, fails the
/// run, and names the file and line of the call.
#pragma once

#include "tensors.h"

/// Like rdt_zeros, for a tensor whose bytes are unwritten and reached only through a stream.
/// It has the views of any tensor, and cannot be part of an object.
#define rdt_manual_allocate(tensor, dtype, shape, ...)                                                                 \
    RDT__AT(rdt__manual_allocate(tensor, dtype, shape, (rdt_allocate_options){__VA_ARGS__}))

/// Gives back the whole allocation that a view lies in, now. Every use of it must be ordered before this.
rdt_error rdt_free_now(rdt_tensor view);

/// Lets any actor that is given the region read and write a contiguous view, until it is freed or this actor dies.
rdt_error rdt_expose(rdt_region *region, rdt_tensor view);

/// An op that ends with this actor's next notification. Its value is a map with the "sender" and its "bytes".
rdt_error rdt_notification(rdt_op *op);

/// A signal at 0, which lasts until it is freed or this actor dies. Only this actor can call the next three on it.
rdt_error rdt_signal_create(rdt_signal *signal);

/// A signal's value now, ordered after the change that brought it there. Never waits.
rdt_error rdt_signal_poll(uint64_t *value, rdt_signal signal);

/// An op that ends when a signal is at `value` or above, ordered after the change that brought it that far.
/// Give it to rdt_op_get or to rdt_stream_wait.
rdt_error rdt_signal_reached(rdt_op *op, rdt_signal signal, uint64_t value);

/// Ends a signal. The ops that wait for it fail with "freed", and so does a stream that changes it later.
rdt_error rdt_signal_free(rdt_signal signal);

/// A stream with nothing queued. Once something on it has failed, nothing later runs, and each event gives that error.
rdt_error rdt_stream_create(rdt_stream *stream);

/// Queues what rdt_tensor_fill does.
rdt_error rdt_stream_fill(rdt_stream stream, rdt_tensor view, uint64_t seed, uint64_t offset);

/// Queues a write of all of a view's logical bytes.
rdt_error rdt_stream_write(rdt_stream stream, rdt_tensor view, rdt_bytes bytes);

/// Queues what rdt_tensor_copy_from does. The views have the same shape and dtype, and share no byte.
rdt_error rdt_stream_copy_from(rdt_stream stream, rdt_tensor target, rdt_tensor source);

/// Queues busy time, as a kernel would take.
rdt_error rdt_stream_compute(rdt_stream stream, double seconds);

/// Queues what rdt_tensor_matches does, and synchronizes.
rdt_error rdt_stream_matches(bool *matches, rdt_stream stream, rdt_tensor view, uint64_t seed, uint64_t offset);

/// Queues what rdt_tensor_checksum does, and synchronizes.
rdt_error rdt_stream_checksum(rdt_checksum *checksum, rdt_stream stream, rdt_tensor view);

/// Queues a read of a view's logical bytes, and synchronizes.
rdt_error rdt_stream_read(rdt_bytes *bytes, rdt_stream stream, rdt_tensor view);

/// Queues a send. This actor's n-th send to a peer meets that peer's n-th receive from it, on whichever streams.
/// It holds up the stream until the peer has every byte.
rdt_error rdt_stream_send(rdt_stream stream, rdt_tensor view, rdt_actor to);

/// Queues a receive, which holds up the stream until it has every byte of a send of the same dtype and size.
rdt_error rdt_stream_recv(rdt_stream stream, rdt_tensor view, rdt_actor from);

/// Queues a launch of a committed plan of manual tensors, which holds up the stream until it is quiet.
/// What came before its peers' launches is ordered before what follows this one.
rdt_error rdt_stream_launch(rdt_stream stream, rdt_plan plan);

/// Queues a one-sided read into a view, of as many bytes as it has, from `offset` bytes into a region.
rdt_error rdt_stream_read_remote(rdt_stream stream, rdt_tensor view, rdt_region from, uint64_t offset);

/// Like rdt_stream_read_remote, for bytes that may be written or freed meanwhile. A byte that raced is a finding only
/// if it is used before it is overwritten or freed.
rdt_error rdt_stream_read_remote_speculative(rdt_stream stream, rdt_tensor view, rdt_region from, uint64_t offset);

/// Queues a one-sided write of a view, at `offset` bytes into a region. The owner is not told.
rdt_error rdt_stream_write_remote(rdt_stream stream, rdt_tensor view, rdt_region to, uint64_t offset);

/// Like rdt_stream_write_remote. Once every byte has landed, the owner gets `message` as a notification.
rdt_error rdt_stream_write_remote_notify(rdt_stream stream, rdt_tensor view, rdt_region to, uint64_t offset,
                                         rdt_bytes message);

/// Queues a one-sided store to a signal, which comes after all earlier work of this stream has landed.
rdt_error rdt_stream_set_signal(rdt_stream stream, rdt_signal signal, uint64_t value);

/// Like rdt_stream_set_signal, but adds to it, so several actors can share one signal.
rdt_error rdt_stream_add_to_signal(rdt_stream stream, rdt_signal signal, uint64_t amount);

/// Records an event: an op that ends when all that is queued so far has ended, or with the stream's error.
rdt_error rdt_stream_record(rdt_op *event, rdt_stream stream);

/// Queues a wait for any op of this actor, such as another stream's event. If the op fails, so does this stream.
rdt_error rdt_stream_wait(rdt_stream stream, rdt_op event);

/// Records an event, and waits for it.
rdt_error rdt_stream_synchronize(rdt_stream stream);

/// Holds back all that is queued from now on, until the gate opens.
rdt_error rdt_stream_gate(rdt_gate *gate, rdt_stream stream);

rdt_error rdt__manual_allocate(rdt_tensor *tensor, const char *dtype, rdt_shape shape, rdt_allocate_options options);
