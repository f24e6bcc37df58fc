#include "ops.h"

/// The host's number for the place of the user's call. Only the first use of a place asks for it.
/// With 0, a finding names only the actor's call, so a place that the host will not name refuses nothing.
static uint32_t site(void) {
    rdt__place *place = rdt__current_place();
    if (place && !place->named) {
        BUFFER(name);
        rdt__print(&name, "%s:%d", place->file, place->line);
        wit_manual_name_site(&place->site, rdt__mended(&name));
        place->named = true;
    }
    return place ? place->site : 0;
}

rdt_error rdt_free_now(rdt_tensor view) { return wit_manual_free_now(HOST(view), site()); }

rdt_error rdt_expose(rdt_region *region, rdt_tensor view) {
    uint64_t key;
    TRY(wit_manual_expose(&key, HOST(view), site()));
    *region = (rdt_region){rdt_this_actor(), key, rdt_tensor_byte_size(view)};
    return RDT_OK;
}

rdt_error rdt_notification(rdt_op *op) {
    TRY(MAKE(op, wit_manual_notification));
    if (op)
        *rdt__contents(*op) = NOTIFICATION;
    return RDT_OK;
}

rdt_error rdt_stream_create(rdt_stream *stream) { return MAKE(stream, wit_stream_create); }

rdt_error rdt_stream_fill(rdt_stream stream, rdt_tensor view, uint64_t seed, uint64_t offset) {
    return wit_stream_fill(HOST(stream), HOST(view), seed, offset, site());
}

rdt_error rdt_stream_write(rdt_stream stream, rdt_tensor view, rdt_bytes bytes) {
    return wit_stream_write(HOST(stream), HOST(view), byte_list(bytes), site());
}

rdt_error rdt_stream_copy_from(rdt_stream stream, rdt_tensor target, rdt_tensor source) {
    return wit_stream_copy(HOST(stream), HOST(source), HOST(target), site());
}

rdt_error rdt_stream_compute(rdt_stream stream, double seconds) {
    uint64_t nanoseconds;
    TRY(rdt__nanoseconds(&nanoseconds, seconds));
    return wit_stream_compute(HOST(stream), nanoseconds);
}

rdt_error rdt_stream_matches(bool *matches, rdt_stream stream, rdt_tensor view, uint64_t seed, uint64_t offset) {
    return wit_stream_matches(matches, HOST(stream), HOST(view), seed, offset, site());
}

rdt_error rdt_stream_checksum(rdt_checksum *checksum, rdt_stream stream, rdt_tensor view) {
    return wit_stream_checksum(&checksum->bits, HOST(stream), HOST(view), site());
}

rdt_error rdt_stream_read(rdt_bytes *bytes, rdt_stream stream, rdt_tensor view) {
    wit_list_u8 read;
    TRY(wit_stream_read(&read, HOST(stream), HOST(view), site()));
    *bytes = rdt__own_bytes(read);
    return RDT_OK;
}

rdt_error rdt_stream_send(rdt_stream stream, rdt_tensor view, rdt_actor to) {
    return wit_stream_send(HOST(stream), HOST(view), HOST(to), site());
}

rdt_error rdt_stream_recv(rdt_stream stream, rdt_tensor view, rdt_actor from) {
    return wit_stream_recv(HOST(stream), HOST(view), HOST(from), site());
}

rdt_error rdt_stream_read_remote(rdt_stream stream, rdt_tensor view, rdt_region from, uint64_t offset) {
    return wit_stream_read_remote(HOST(stream), HOST(view), HOST(from.owner), from.key, offset, site());
}

rdt_error rdt_stream_write_remote(rdt_stream stream, rdt_tensor view, rdt_region to, uint64_t offset) {
    return wit_stream_write_remote(HOST(stream), HOST(view), HOST(to.owner), to.key, offset, (wit_option_list_u8){},
                                   site());
}

rdt_error rdt_stream_write_remote_notify(rdt_stream stream, rdt_tensor view, rdt_region to, uint64_t offset,
                                         rdt_bytes message) {
    return wit_stream_write_remote(HOST(stream), HOST(view), HOST(to.owner), to.key, offset,
                                   (wit_option_list_u8){true, byte_list(message)}, site());
}

rdt_error rdt_stream_record(rdt_op *event, rdt_stream stream) { return MAKE(event, wit_stream_record, HOST(stream)); }

rdt_error rdt_stream_wait(rdt_stream stream, rdt_op event) { return wit_stream_wait(HOST(stream), HOST(event)); }

rdt_error rdt_stream_synchronize(rdt_stream stream) { return wit_stream_synchronize(HOST(stream)); }

rdt_error rdt_stream_gate(rdt_gate *gate, rdt_stream stream) { return MAKE(gate, wit_stream_gate, HOST(stream)); }
