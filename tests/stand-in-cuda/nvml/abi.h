// The types and constants of NVML's interface that the stand-in needs.
#pragma once

#define NVML_FI_DEV_NVLINK_LINK_COUNT 91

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

enum nvmlValueType_t {
    NVML_VALUE_TYPE_UNSIGNED_INT = 1,
};

struct nvmlPciInfo_t {
    char busIdLegacy[16];
    unsigned domain;
    unsigned bus;
    unsigned device;
    unsigned pciDeviceId;
    unsigned pciSubSystemId;
    char busId[32];
};

union nvmlValue_t {
    double dVal;
    unsigned uiVal;
};

struct nvmlFieldValue_t {
    unsigned fieldId;
    unsigned scopeId;
    long long timestamp;
    long long latencyUsec;
    nvmlValueType_t valueType;
    nvmlReturn_t nvmlReturn;
    nvmlValue_t value;
};

struct nvmlGpuFabricInfo_t;
struct nvmlGpuFabricInfoV_t;
