// A stand-in libnvidia-ml. Like the real one, it ignores CUDA_VISIBLE_DEVICES and does not know hidden cards.

#include "../settings.h"

#include <atomic>

#ifdef STAND_IN_WITH_REAL_HEADER
#include <nvml.h>
#else
#include "abi.h"
#endif

#define EXPORT extern "C" __attribute__((visibility("default")))

using namespace stand_in::settings;

// A card's identity is its place in `devices`.
struct nvmlDevice_st {};

namespace {

nvmlDevice_st devices[MOST_CARDS];
std::atomic<int> users = 0;

bool is_device(nvmlDevice_t device) {
    return device >= devices && device < devices + MOST_CARDS;
}

} // namespace

EXPORT nvmlReturn_t nvmlInit_v2() {
    ++users;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlShutdown() {
    if (users == 0) {
        return NVML_ERROR_UNINITIALIZED;
    }
    --users;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
    if (users == 0) {
        return NVML_ERROR_UNINITIALIZED;
    }
    for (const int identity : unhidden_cards()) {
        if (uuid_text(identity) == uuid) {
            *device = &devices[identity];
            return NVML_SUCCESS;
        }
    }
    return NVML_ERROR_NOT_FOUND;
}

EXPORT nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t one, nvmlDevice_t other, nvmlGpuP2PCapsIndex_t index,
                                           nvmlGpuP2PStatus_t* status) {
    if (users == 0) {
        return NVML_ERROR_UNINITIALIZED;
    }
    if (!is_device(one) || !is_device(other)) {
        return NVML_ERROR_INVALID_ARGUMENT;
    }
    if (index != NVML_P2P_CAPS_INDEX_NVLINK) {
        return NVML_ERROR_NOT_SUPPORTED;
    }
    const u64 joined = card_set("STAND_IN_CUDA_NVLINK", ~0ull) & ~card_set("STAND_IN_CUDA_STRANGERS");
    const bool both = (joined >> (one - devices) & joined >> (other - devices) & 1) != 0;
    *status = both ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED;
    return NVML_SUCCESS;
}
