// Primary contexts, their flags, and each thread's stack of them.

#include "driver.h"

#include <cstdio>
#include <iterator>
#include <string>

namespace stand_in {
namespace {

constexpr int FIRST_WITH_SYNC_MEMOPS = 12010;

// The current context is the last. It is a plain array because threads call in while they end.
thread_local Card* stack[16];
thread_local size_t depth = 0;

// UCX's source warns that turning CU_CTX_SYNC_MEMOPS on can deadlock with other calls. Here it always ends the context.
void set_flags(Card& card, unsigned flags) {
    const bool synchronizes = flags & CU_CTX_SYNC_MEMOPS;
    require(!synchronizes || version() >= FIRST_WITH_SYNC_MEMOPS);
    if (synchronizes && !(card.flags & CU_CTX_SYNC_MEMOPS) && card.has_worked) {
        std::fprintf(stderr, "stand-in CUDA: CU_CTX_SYNC_MEMOPS was set on a context in use, which can deadlock\n");
        throw Failure{card.fault = CUDA_ERROR_UNKNOWN};
    }
    card.flags = flags;
}

// UCX ignores this failure as it starts, and comes back to the flags later.
CUresult call_on_flags(const char* name, const std::function<void()>& body) {
    const CUresult result = call(name, Needs::context, body);
    if (result == CUDA_ERROR_INVALID_CONTEXT) {
        log(std::string("called ") + name + " with no context");
    }
    return result;
}

} // namespace

Card* current_or_none() {
    return depth > 0 ? stack[depth - 1] : nullptr;
}

Card& current() {
    return *current_or_none();
}

} // namespace stand_in

using namespace stand_in;

EXPORT CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags) {
    return call(__func__, Needs::init, [&] { set_flags(card(device), flags); });
}

EXPORT CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
    return call(__func__, Needs::init, [&] {
        *flags = card(device).flags;
        *active = card(device).retained > 0;
    });
}

EXPORT CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    return call(__func__, Needs::init, [&] {
        require(!is_prohibited(card(device).identity), CUDA_ERROR_UNKNOWN);
        *context = &card(device);
        ++live_resources;
        if (card(device).retained++ == 0) {
            card(device).has_worked = false;
            log("card " + std::to_string(card(device).identity));
        }
    });
}

EXPORT CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    return call(__func__, Needs::init, [&] {
        require(card(device).retained > 0, CUDA_ERROR_INVALID_CONTEXT);
        --card(device).retained;
        --live_resources;
    });
}

// It replaces the top of the stack, or with null takes it off.
EXPORT CUresult cuCtxSetCurrent(CUcontext context) {
    return call(__func__, Needs::init, [&] {
        depth -= depth > 0;
        if (context) {
            stack[depth++] = context;
        }
    });
}

EXPORT CUresult cuCtxPushCurrent_v2(CUcontext context) {
    return call(__func__, Needs::init, [&] {
        require(context && depth < std::size(stack));
        stack[depth++] = context;
    });
}

EXPORT CUresult cuCtxPopCurrent_v2(CUcontext* context) {
    return call(__func__, Needs::init, [&] {
        require(depth > 0, CUDA_ERROR_INVALID_CONTEXT);
        --depth;
        if (context) {
            *context = stack[depth];
        }
    });
}

EXPORT CUresult cuCtxGetCurrent(CUcontext* context) {
    return call(__func__, Needs::init, [&] { *context = current_or_none(); });
}

EXPORT CUresult cuCtxGetDevice(CUdevice* device) {
    return call(__func__, Needs::context, [&] { *device = current().ordinal; });
}

EXPORT CUresult cuCtxGetId(CUcontext context, u64* id) {
    return call(__func__, context ? Needs::init : Needs::context,
                [&] { *id = 1 + (context ? *context : current()).ordinal; });
}

EXPORT CUresult cuCtxGetFlags(unsigned* flags) {
    return call_on_flags(__func__, [&] { *flags = current().flags; });
}

EXPORT CUresult cuCtxSetFlags(unsigned flags) {
    return call_on_flags(__func__, [&] { set_flags(current(), flags); });
}
