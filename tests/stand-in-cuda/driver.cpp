// Settings, the gate that every call passes, cards and contexts.

#include "driver.h"
#include "settings.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <random>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

namespace stand_in {

long live_resources = 0;

namespace {

using namespace settings;

constexpr int FIRST_WITH_FABRIC = 12030;

// The identities of the cards that this process sees, in its order.
std::vector<int> visible_cards() {
    const std::vector<int> all = unhidden_cards();
    std::vector<int> visible;
    if (!std::getenv("CUDA_VISIBLE_DEVICES")) {
        visible = all;
    }
    std::istringstream list(text("CUDA_VISIBLE_DEVICES"));
    for (std::string entry; std::getline(list, entry, ',');) {
        size_t at = 0;
        while (at < all.size() && entry != std::to_string(at) && entry != uuid_text(all[at])) {
            ++at;
        }
        // An entry that names no card hides all that follow it.
        if (at == all.size() || std::ranges::count(visible, all[at]) > 0) {
            break;
        }
        visible.push_back(all[at]);
    }
    if (const std::string variable = text("STAND_IN_CUDA_ROTATE"); !variable.empty() && !visible.empty()) {
        std::ranges::rotate(visible, visible.begin() + number(variable.c_str(), 0) % visible.size());
    }
    return visible;
}

struct Driver {
    std::mutex lock;
    std::mt19937_64 random{number("STAND_IN_CUDA_SEED", 0)};
    u64 card_bytes = number("STAND_IN_CUDA_MEMORY", 8ull << 30);
    u64 version = number("STAND_IN_CUDA_VERSION", 13000);
    // Few, so that tensors of modest size need more than one pass of the grid.
    u64 multiprocessors = number("STAND_IN_CUDA_SMS", 7, 1 << 20);
    int host = settings::host();
    bool has_rdma = number("STAND_IN_CUDA_RDMA", 1, 1);
    Fabric fabric = static_cast<Fabric>(number("STAND_IN_CUDA_FABRIC", 2, 2));
    u64 no_peer_access = card_set("STAND_IN_CUDA_NO_PEER_ACCESS");
    u64 garbled = card_set("STAND_IN_CUDA_GARBLED");
    u64 prohibited = card_set("STAND_IN_CUDA_PROHIBITED");
    std::string log = text("STAND_IN_CUDA_LOG");
    std::string trace = text("STAND_IN_CUDA_TRACE");
    std::string failing_call;
    u64 calls_until_failure = 0;
    std::vector<Card> cards;
    bool started = false;

    Driver() {
        for (const int identity : visible_cards()) {
            cards.push_back({.ordinal = static_cast<int>(cards.size()), .identity = identity});
        }
        if (const std::string fail = text("STAND_IN_CUDA_FAIL"); !fail.empty()) {
            const size_t colon = fail.find(':');
            failing_call = fail.substr(0, colon);
            calls_until_failure = parse("STAND_IN_CUDA_FAIL", fail.substr(colon + 1));
        }
    }
};

Driver& driver = forever<Driver>();

void fail_if_chosen(const std::string& name) {
    const std::string& chosen = driver.failing_call;
    if ((chosen == "*" || chosen == name || chosen + "_v2" == name) && --driver.calls_until_failure == 0) {
        std::fprintf(stderr, "stand-in CUDA: failing %s\n", name.c_str());
        const bool allocates = name == "cuMemCreate" || name == "cuMemAlloc_v2" || name == "cuMemHostAlloc";
        throw Failure{allocates ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN};
    }
}

// `path` is the value of `setting`.
void append(const char* setting, const std::string& path, const std::string& news) {
    if (path.empty()) {
        return;
    }
    // One appending write, so that lines from several processes do not mix.
    const std::string line = "pid " + std::to_string(getpid()) + " " + news + "\n";
    const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    if (file < 0 || write(file, line.data(), line.size()) < 0) {
        refuse(setting);
    }
    close(file);
}

// A real driver takes itself down in an exit handler, under any thread that is still calling it.
__attribute__((destructor)) void shut_down() {
    if (std::ranges::any_of(driver.cards, [](const Card& card) { return card.retained > 0; })) {
        log("ran its exit handlers with a context in use");
    }
}

struct Description {
    CUresult code;
    const char *name, *meaning;
};

#define DESCRIBE(code, meaning) {code, #code, meaning}
constexpr Description DESCRIPTIONS[] = {
    DESCRIBE(CUDA_SUCCESS, "no error"),
    DESCRIBE(CUDA_ERROR_INVALID_VALUE, "an argument is wrong"),
    DESCRIBE(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    DESCRIBE(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded"),
    DESCRIBE(CUDA_ERROR_NO_DEVICE, "there is no card"),
    DESCRIBE(CUDA_ERROR_INVALID_DEVICE, "there is no such card"),
    DESCRIBE(CUDA_ERROR_INVALID_CONTEXT, "the right context is not current"),
    DESCRIBE(CUDA_ERROR_INVALID_PTX, "the module is not PTX"),
    DESCRIBE(CUDA_ERROR_INVALID_HANDLE, "a handle is not live"),
    DESCRIBE(CUDA_ERROR_NOT_FOUND, "there is no such kernel"),
    DESCRIBE(CUDA_ERROR_NOT_READY, "the work has not run"),
    DESCRIBE(CUDA_ERROR_ILLEGAL_ADDRESS, "work touched memory that it has no access to"),
    DESCRIBE(CUDA_ERROR_MISALIGNED_ADDRESS, "a kernel made a misaligned access"),
    DESCRIBE(CUDA_ERROR_NOT_PERMITTED, "there is no IMEX channel"),
    DESCRIBE(CUDA_ERROR_NOT_SUPPORTED, "the stand-in does not do that"),
    DESCRIBE(CUDA_ERROR_UNKNOWN, "the call was chosen to fail"),
};

CUresult describe(CUresult code, const char* Description::* field, const char** out) {
    *out = nullptr;
    for (const Description& description : DESCRIPTIONS) {
        if (description.code == code) {
            *out = description.*field;
        }
    }
    return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

} // namespace

CUresult call(const char* name, Needs needs, const std::function<void()>& body) {
    const std::lock_guard held(driver.lock);
    try {
        if (driver.calls_until_failure > 0) {
            fail_if_chosen(name);
        }
        require(needs == Needs::nothing || driver.started, CUDA_ERROR_NOT_INITIALIZED);
        if (needs == Needs::context) {
            require(current_or_none() && current().retained > 0, CUDA_ERROR_INVALID_CONTEXT);
            require(current().fault == CUDA_SUCCESS, current().fault);
        }
        body();
        return CUDA_SUCCESS;
    } catch (const Failure& failure) {
        return failure.code;
    }
}

void sleep_unlocked(std::chrono::nanoseconds time) {
    driver.lock.unlock();
    std::this_thread::sleep_for(time);
    driver.lock.lock();
}

void log(const std::string& news) {
    append("STAND_IN_CUDA_LOG", driver.log, news);
}

void trace(const char* name) {
    append("STAND_IN_CUDA_TRACE", driver.trace, name);
}

int this_host() {
    return driver.host;
}

u64 roll(u64 bound) {
    return driver.random() % bound;
}

u64 card_bytes() {
    return driver.card_bytes;
}

Card& card(int ordinal) {
    require(static_cast<size_t>(ordinal) < driver.cards.size(), CUDA_ERROR_INVALID_DEVICE);
    return driver.cards[ordinal];
}

int ordinal_of(int identity) {
    const auto found = std::ranges::find(driver.cards, identity, &Card::identity);
    require(found != driver.cards.end(), CUDA_ERROR_INVALID_DEVICE);
    return found->ordinal;
}

bool has_access(int reader, int source) {
    return reader == source || ((driver.no_peer_access >> reader | driver.no_peer_access >> source) & 1) == 0;
}

bool reads_wrong(int reader, int source) {
    return reader != source && (driver.garbled >> source & 1);
}

bool is_prohibited(int identity) {
    return driver.prohibited >> identity & 1;
}

int version() {
    return static_cast<int>(driver.version);
}

bool has_rdma() {
    return driver.has_rdma;
}

Fabric fabric() {
    return version() < FIRST_WITH_FABRIC ? Fabric::unsupported : driver.fabric;
}

} // namespace stand_in

using namespace stand_in;

#ifndef STAND_IN_WITH_REAL_HEADER
// Not part of CUDA: tests find leaks with it.
EXPORT long stand_in_live_resources() {
    const std::lock_guard held(driver.lock);
    return live_resources;
}
#endif

EXPORT CUresult cuGetErrorName(CUresult code, const char** name) {
    return describe(code, &Description::name, name);
}

EXPORT CUresult cuGetErrorString(CUresult code, const char** meaning) {
    return describe(code, &Description::meaning, meaning);
}

EXPORT CUresult cuDriverGetVersion(int* version) {
    return call(__func__, Needs::nothing, [&] { *version = stand_in::version(); });
}

EXPORT CUresult cuInit(unsigned flags) {
    return call(__func__, Needs::nothing, [&] {
        require(flags == 0);
        require(!driver.cards.empty(), CUDA_ERROR_NO_DEVICE);
        driver.started = true;
    });
}

EXPORT CUresult cuDeviceGetCount(int* count) {
    return call(__func__, Needs::init, [&] { *count = static_cast<int>(driver.cards.size()); });
}

EXPORT CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    return call(__func__, Needs::init, [&] { *device = card(ordinal).ordinal; });
}

EXPORT CUresult cuDeviceGetName(char* name, int len, CUdevice device) {
    return call(__func__, Needs::init, [&] { std::snprintf(name, len, "Stand-in GPU %d", card(device).identity); });
}

EXPORT CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
    return call(__func__, Needs::init, [&] {
        std::memcpy(uuid->bytes, "stand-in card ", 14);
        uuid->bytes[14] = static_cast<char>(driver.host);
        uuid->bytes[15] = static_cast<char>(card(device).identity);
    });
}

EXPORT CUresult cuDeviceGetPCIBusId(char* id, int len, CUdevice device) {
    return call(__func__, Needs::init,
                [&] { std::snprintf(id, len, "0000:%02X:00.0", FIRST_BUS + card(device).identity); });
}

EXPORT CUresult cuDeviceTotalMem_v2(size_t* bytes, CUdevice device) {
    return call(__func__, Needs::init, [&] {
        card(device);
        *bytes = card_bytes();
    });
}

EXPORT CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    return call(__func__, Needs::init, [&] {
        card(device);
        switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = static_cast<int>(driver.multiprocessors); break;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
            *value = is_prohibited(card(device).identity) ? CU_COMPUTEMODE_PROHIBITED : 0;
            break;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = 9; break;
        case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
        case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED: *value = 1; break;
        case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: *value = FIRST_BUS + card(device).identity; break;
        case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID:
        case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED: *value = 0; break;
        // A card can have the first without the second.
        case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED: *value = 1; break;
        case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED: *value = has_rdma(); break;
        case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
            require(version() >= FIRST_WITH_FABRIC);
            *value = fabric() != Fabric::unsupported;
            break;
        default: throw Failure{CUDA_ERROR_NOT_SUPPORTED};
        }
    });
}

EXPORT CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
    return call(__func__, Needs::init,
                [&] { *can = has_access(card(device).identity, card(peer).identity) && device != peer; });
}

EXPORT CUresult cuGetProcAddress_v2(const char* name, void** function, int, cuuint64_t,
                                    CUdriverProcAddressQueryResult* status) {
    // Outside the driver's lock, because the loader has one of its own.
    *function = dlsym(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), name);
    if (status) {
        *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    }
    return CUDA_SUCCESS;
}
