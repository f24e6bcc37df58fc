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

constexpr unsigned LINKS = 18;
// Where the switch is that all links lead to.
constexpr unsigned SWITCH_BUS = 0xf0;

nvmlReturn_t check(nvmlDevice_t device) {
    if (users == 0) {
        return NVML_ERROR_UNINITIALIZED;
    }
    return device >= devices && device < devices + MOST_CARDS ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

bool has_links(nvmlDevice_t device) {
    const u64 joined = card_set("STAND_IN_CUDA_NVLINK", ~0ull) & ~card_set("STAND_IN_CUDA_NO_PEER_ACCESS");
    return joined >> (device - devices) & 1;
}

nvmlPciInfo_t on_bus(unsigned bus) {
    nvmlPciInfo_t place = {};
    place.bus = bus & 0xff;
    std::snprintf(place.busIdLegacy, sizeof place.busIdLegacy, "0000:%02X:00.0", place.bus);
    std::snprintf(place.busId, sizeof place.busId, "00000000:%02X:00.0", place.bus);
    return place;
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
    for (const nvmlDevice_t device : {one, other}) {
        if (check(device) != NVML_SUCCESS) {
            return check(device);
        }
    }
    if (index != NVML_P2P_CAPS_INDEX_NVLINK) {
        return NVML_ERROR_NOT_SUPPORTED;
    }
    *status = has_links(one) && has_links(other) ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED;
    return NVML_SUCCESS;
}

// The rest are for UCX.

EXPORT const char* nvmlErrorString(nvmlReturn_t result) {
    return result == NVML_SUCCESS ? "no error" : "the stand-in NVML refused the call";
}

EXPORT nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
    *count = static_cast<unsigned>(unhidden_cards().size());
    return users > 0 ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

EXPORT nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
    const std::vector<int> cards = unhidden_cards();
    *device = index < cards.size() ? &devices[cards[index]] : nullptr;
    return check(*device);
}

EXPORT nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* place) {
    if (check(device) == NVML_SUCCESS) {
        *place = on_bus(FIRST_BUS + static_cast<unsigned>(device - devices));
    }
    return check(device);
}

EXPORT nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* fields) {
    for (int at = 0; at < count && check(device) == NVML_SUCCESS; ++at) {
        const bool is_known = fields[at].fieldId == NVML_FI_DEV_NVLINK_LINK_COUNT;
        fields[at].nvmlReturn = is_known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        fields[at].valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
        fields[at].value.uiVal = has_links(device) ? LINKS : 0;
    }
    return check(device);
}

EXPORT nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link, nvmlPciInfo_t* place) {
    if (check(device) != NVML_SUCCESS) {
        return check(device);
    }
    *place = on_bus(SWITCH_BUS);
    return has_links(device) && link < LINKS ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

// No NVLink joins one host to another.
EXPORT nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t, nvmlGpuFabricInfo_t*) {
    return NVML_ERROR_NOT_SUPPORTED;
}

EXPORT nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t, nvmlGpuFabricInfoV_t*) {
    return NVML_ERROR_NOT_SUPPORTED;
}
