// What UCX asks about an address.

#include "driver.h"

using namespace stand_in;

namespace {

template <class T> void put(void* place, T value) {
    *static_cast<T*>(place) = value;
}

// An address that the driver does not know has zeros for everything.
void describe(void* place, CUpointer_attribute attribute, u64 address) {
    const Region region = region_at(address);
    const bool is_device = region.bytes > 0;
    const bool is_host = is_pinned(reinterpret_cast<void*>(address), 1);
    switch (attribute) {
    // A slab belongs to no context.
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return put<CUcontext>(place, is_device && !region.is_slab ? &card(region.ordinal) : nullptr);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return put<unsigned>(place, is_device ? CU_MEMORYTYPE_DEVICE : is_host ? CU_MEMORYTYPE_HOST : 0);
    // Addresses are never used twice.
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: return put<u64>(place, region.start);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return put<int>(place, region.ordinal);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES: return put<u64>(place, region.handle_types);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE: return put<int>(place, region.is_for_rdma);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: return put<int>(place, 0);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: return put<void*>(place, nullptr);
    default: throw Failure{CUDA_ERROR_NOT_SUPPORTED};
    }
}

} // namespace

EXPORT CUresult cuPointerGetAttribute(void* place, CUpointer_attribute attribute, CUdeviceptr address) {
    return call(__func__, Needs::init, [&] {
        require(region_at(address).bytes > 0 || is_pinned(reinterpret_cast<void*>(address), 1));
        describe(place, attribute, address);
    });
}

EXPORT CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** places,
                                       CUdeviceptr address) {
    return call(__func__, Needs::init, [&] {
        for (unsigned at = 0; at < count; ++at) {
            describe(places[at], attributes[at], address);
        }
    });
}

// A slab cannot have this flag, which is why UCX sets the context's.
EXPORT CUresult cuPointerSetAttribute(const void*, CUpointer_attribute attribute, CUdeviceptr address) {
    return call(__func__, Needs::init, [&] {
        require(attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS && region_at(address).bytes > 0);
        require(!region_at(address).is_slab, CUDA_ERROR_NOT_SUPPORTED);
    });
}

EXPORT CUresult cuMemGetAddressRange_v2(CUdeviceptr* start, size_t* bytes, CUdeviceptr address) {
    return call(__func__, Needs::context, [&] {
        const Region region = region_at(address);
        require(region.bytes > 0, CUDA_ERROR_NOT_FOUND);
        if (start) {
            *start = region.start;
        }
        if (bytes) {
            *bytes = region.bytes;
        }
    });
}
