// The types and constants of NVML's interface that the stand-in needs.
#pragma once

using nvmlDevice_t = struct nvmlDevice_st*;

enum nvmlReturn_t {
    NVML_SUCCESS = 0,
    NVML_ERROR_UNINITIALIZED = 1,
    NVML_ERROR_INVALID_ARGUMENT = 2,
    NVML_ERROR_NOT_SUPPORTED = 3,
    NVML_ERROR_NOT_FOUND = 6,
};

enum nvmlGpuP2PCapsIndex_t {
    NVML_P2P_CAPS_INDEX_NVLINK = 2,
};

enum nvmlGpuP2PStatus_t {
    NVML_P2P_STATUS_OK = 0,
    NVML_P2P_STATUS_NOT_SUPPORTED = 5,
};
