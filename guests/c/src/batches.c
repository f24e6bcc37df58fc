/// Many views, or their checksums, with one call to the host.
#include <stdlib.h>

#include "values.h"

/// Takes over a list of tensors that the host has returned.
static void own_each(rdt_tensor *views, wit_list_handle made) {
    for (size_t i = 0; i < made.count; i++)
        views[i] = OWN(rdt_tensor, made.items[i]);
    free(made.items);
}

rdt_error rdt_tensor_unflatten(rdt_tensor *views, rdt_tensor tensor, const rdt_part *parts, size_t count) {
    BUFFER(list);
    for (size_t i = 0; i < count; i++) {
        const char *dtype = parts[i].dtype;
        STRING(dtype);
        wit_tuple_string_list_u64_u64 part = {dtype_string, length_list(parts[i].shape), parts[i].offset};
        rdt__append(&list, &part, sizeof part);
    }
    wit_list_handle made;
    TRY(wit_tensor_unflatten(&made, HOST(tensor), (wit_list_tuple_string_list_u64_u64){(void *)list.data, count}));
    own_each(views, made);
    return RDT_OK;
}

rdt_error rdt_slice_each(rdt_tensor *views, const rdt_slice *slices, size_t count) {
    BUFFER(list);
    for (size_t i = 0; i < count; i++) {
        wit_tuple_handle_u32_u64_u64 slice = {HOST(slices[i].tensor), slices[i].axis, slices[i].start, slices[i].stop};
        rdt__append(&list, &slice, sizeof slice);
    }
    wit_list_handle made;
    TRY(wit_tensors_slice_each(&made, (wit_list_tuple_handle_u32_u64_u64){(void *)list.data, count}));
    own_each(views, made);
    return RDT_OK;
}

rdt_error rdt_checksum_each(rdt_checksum *checksums, const rdt_tensor *views, size_t count) {
    BUFFER(handles);
    for (size_t i = 0; i < count; i++)
        rdt__append(&handles, &(wit_handle){HOST(views[i])}, sizeof(wit_handle));
    wit_list_u64 bits;
    TRY(wit_tensors_checksum_each(&bits, handle_list(handles)));
    for (size_t i = 0; i < bits.count; i++)
        checksums[i].bits = bits.items[i];
    free(bits.items);
    return RDT_OK;
}
