// Device addresses, slabs and allocations. A slab is a memfd, so its descriptor works in any process.

#include "driver.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <filesystem>
#include <map>
#include <memory>
#include <string>

namespace stand_in {

Page* pages = nullptr;

namespace {

constexpr int SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

// Mapped host memory. Unless it was imported, it starts as junk and counts against a card.
struct Memory {
    int file = -1;
    char* host = nullptr;
    u64 bytes = 0;
    Card* owner = nullptr;
    // The ways in which it can be exported, which for an imported slab are none.
    unsigned handle_types = 0;
    bool is_for_rdma = false;
    // The identity of a slab's card.
    int home = 0;
    // What a card that reads this slab wrong sees in its place.
    std::shared_ptr<Memory> garbled;

    Memory() = default;
    Memory(const Memory&) = delete;

    ~Memory() {
        if (host) {
            munmap(host, bytes);
        }
        if (file >= 0) {
            close(file);
        }
        if (owner) {
            give_back_memory(*owner, bytes);
        }
    }

    void map(u64 len) {
        const int kind = file >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
        void* start = mmap(nullptr, len, PROT_READ | PROT_WRITE, kind | MAP_POPULATE, file, 0);
        require(start != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
        host = static_cast<char*>(start);
        bytes = len;
    }

    // `card` is null for host memory.
    void make(Card* card, u64 len) {
        if (card) {
            take_memory(*card, len);
            owner = card;
            bytes = len;
        }
        map(len);
        std::memset(host, static_cast<int>(1 + roll(255)), len);
    }
};

using Memories = std::map<u64, std::shared_ptr<Memory>>;

Memories& handles = forever<Memories>();
// These go by their first address.
Memories& mappings = forever<Memories>();
Memories& allocations = forever<Memories>();
Memories& pinned = forever<Memories>();
auto& reservations = forever<std::map<u64, u64>>();

// Host memory of the caller's own.
struct Registration {
    u64 bytes;
    // Where kernels find it, or 0. It is never where the host does.
    u64 address;
};

auto& registered = forever<std::map<u64, Registration>>();

// Neither is ever used twice, so a stale one is always caught.
u64 next_handle = 1;
u64 next_page = 1;

void keep(Memories& among, u64 key, std::shared_ptr<Memory> memory) {
    among[key] = std::move(memory);
    ++live_resources;
}

void forget(Memories& among, u64 key) {
    require(among.erase(key) == 1);
    --live_resources;
}

const std::shared_ptr<Memory>& find(const Memories& among, u64 key) {
    const auto found = among.find(key);
    require(found != among.end());
    return found->second;
}

// Takes addresses for `bytes`, with a gap behind them.
u64 take_addresses(u64 bytes) {
    if (!pages) {
        const int kind = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        void* table = mmap(nullptr, PAGES * sizeof(Page), PROT_READ | PROT_WRITE, kind, -1, 0);
        require(table != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
        pages = static_cast<Page*>(table);
    }
    const u64 count = bytes / PAGE + 2;
    require(count <= PAGES - next_page, CUDA_ERROR_OUT_OF_MEMORY);
    next_page += count;
    return FIRST_ADDRESS + (next_page - count) * PAGE;
}

Page& page_at(u64 address) {
    return pages[(address - FIRST_ADDRESS) / PAGE];
}

void map_pages(u64 address, char* host, u64 bytes, u64 cards) {
    for (u64 offset = 0; offset < bytes; offset += PAGE) {
        page_at(address + offset) = {host + offset, bytes - offset, cards};
    }
}

void unmap_pages(u64 address, u64 bytes) {
    for (u64 offset = 0; offset < bytes; offset += PAGE) {
        page_at(address + offset) = {};
    }
}

// Requires whole pages of one reservation, all mapped or all unmapped.
void require_reserved(u64 address, u64 bytes, bool mapped) {
    auto after = reservations.upper_bound(address);
    require(bytes > 0 && (address | bytes) % PAGE == 0 && after != reservations.begin());
    const auto [start, len] = *--after;
    require(bytes <= len && address - start <= len - bytes);
    for (u64 offset = 0; offset < bytes; offset += PAGE) {
        require((page_at(address + offset).host != nullptr) == mapped);
    }
}

Card& card_at(const CUmemLocation& location) {
    require(location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    return card(location.id);
}

Card& card_for(const CUmemAllocationProp& properties) {
    require(properties.type == CU_MEM_ALLOCATION_TYPE_PINNED && !properties.win32HandleMetaData);
    return card_at(properties.location);
}

// A slab's file carries its card, host and properties in its name, for importers and for tests.
std::string name_of(const Memory& slab) {
    return "stand-in-cuda-" + std::to_string(slab.home) + "-on-" + std::to_string(this_host()) +
           (slab.is_for_rdma ? "-rdma" : "") + (slab.handle_types & CU_MEM_HANDLE_TYPE_FABRIC ? "-fabric" : "");
}

// Reads the name of a slab that is being imported.
void recognize(Memory& slab) {
    std::error_code error;
    const std::string name = std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(slab.file), error);
    int host = 0;
    require(std::sscanf(name.c_str(), "/memfd:stand-in-cuda-%d-on-%d", &slab.home, &host) == 2 && host == this_host());
    slab.is_for_rdma = name.find("-rdma") != std::string::npos;
}

// What a fabric handle holds. It works for as long as the exporter has the slab.
struct FabricHandle {
    pid_t pid;
    int file;
    ino_t inode;
};

int open_fabric_handle(const void* shared) {
    FabricHandle handle;
    std::memcpy(&handle, shared, sizeof handle);
    require(fabric() == Fabric::usable, CUDA_ERROR_NOT_PERMITTED);
    const std::string path = "/proc/" + std::to_string(handle.pid) + "/fd/" + std::to_string(handle.file);
    struct stat status;
    require(stat(path.c_str(), &status) == 0 && status.st_ino == handle.inode, CUDA_ERROR_INVALID_HANDLE);
    return open(path.c_str(), O_RDWR | O_CLOEXEC);
}

// The entry whose memory holds `address`, or the end.
Memories::const_iterator around(const Memories& among, u64 address) {
    auto after = among.upper_bound(address);
    return after != among.begin() && (--after, address - after->first < after->second->bytes) ? after : among.end();
}

void grant(u64 address, Memory& slab, const Card& reader) {
    require(has_access(reader.identity, slab.home), CUDA_ERROR_INVALID_DEVICE);
    const bool wrong = reads_wrong(reader.identity, slab.home);
    if (wrong && !slab.garbled) {
        slab.garbled = std::make_shared<Memory>();
        slab.garbled->make(nullptr, slab.bytes);
    }
    const Memory& shown = wrong ? *slab.garbled : slab;
    map_pages(address, shown.host, slab.bytes, page_at(address).cards | 1ull << reader.ordinal);
}

// Some real calls are synchronous only "for most use cases", so the host may count on neither.
void perhaps_wait_for_card() {
    if (roll(2) == 0) {
        wait_for_card();
    }
}

bool is_registered(u64 address, u64 bytes) {
    auto after = registered.upper_bound(address);
    return after != registered.begin() && (--after, address - after->first + bytes <= after->second.bytes);
}

} // namespace

Region region_at(u64 address) {
    if (const auto mapping = around(mappings, address); mapping != mappings.end()) {
        const Memory& slab = *mapping->second;
        return {mapping->first, slab.bytes, ordinal_of(slab.home), true, slab.is_for_rdma, slab.handle_types};
    }
    if (const auto allocation = around(allocations, address); allocation != allocations.end()) {
        return {allocation->first, allocation->second->bytes, allocation->second->owner->ordinal, false, true};
    }
    return {};
}

bool is_pinned(const void* host, u64 bytes) {
    const u64 address = reinterpret_cast<u64>(host);
    auto after = pinned.upper_bound(address);
    return (after != pinned.begin() && (--after, address - after->first + bytes <= after->second->bytes)) ||
           is_registered(address, bytes);
}

} // namespace stand_in

using namespace stand_in;

EXPORT CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp* properties,
                                              CUmemAllocationGranularity_flags option) {
    return call(__func__, Needs::context, [&] {
        card_for(*properties);
        require(option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
        *bytes = PAGE;
    });
}

EXPORT CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t alignment, CUdeviceptr, u64 flags) {
    return call(__func__, Needs::context, [&] {
        require(bytes > 0 && bytes % PAGE == 0 && (alignment & (alignment - 1)) == 0 && flags == 0);
        require(alignment <= PAGE, CUDA_ERROR_NOT_SUPPORTED);
        *address = take_addresses(bytes);
        reservations[*address] = bytes;
        ++live_resources;
    });
}

EXPORT CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
    return call(__func__, Needs::context, [&] {
        require(reservations.contains(address) && reservations[address] == bytes);
        require_reserved(address, bytes, false);
        reservations.erase(address);
        --live_resources;
    });
}

EXPORT CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp* properties,
                            u64 flags) {
    return call(__func__, Needs::context, [&] {
        require(bytes > 0 && bytes % PAGE == 0 && flags == 0);
        auto slab = std::make_shared<Memory>();
        slab->handle_types = properties->requestedHandleTypes;
        slab->is_for_rdma = properties->allocFlags.gpuDirectRDMACapable;
        require(!slab->is_for_rdma || has_rdma(), CUDA_ERROR_INVALID_DEVICE);
        if (slab->handle_types & CU_MEM_HANDLE_TYPE_FABRIC) {
            require(fabric() != Fabric::unsupported, CUDA_ERROR_NOT_SUPPORTED);
            require(fabric() == Fabric::usable, CUDA_ERROR_NOT_PERMITTED);
        }
        slab->home = card_for(*properties).identity;
        slab->file = memfd_create(name_of(*slab).c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING);
        require(ftruncate(slab->file, static_cast<off_t>(bytes)) == 0 && fcntl(slab->file, F_ADD_SEALS, SEALS) == 0,
                CUDA_ERROR_OUT_OF_MEMORY);
        slab->make(&card_for(*properties), bytes);
        keep(handles, *handle = next_handle++, slab);
    });
}

EXPORT CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    return call(__func__, Needs::context, [&] { forget(handles, handle); });
}

// The real driver gives the slab's own handle again. Nothing may count on that.
EXPORT CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
    return call(__func__, Needs::context, [&] {
        const auto mapping = around(mappings, reinterpret_cast<u64>(address));
        require(mapping != mappings.end());
        keep(handles, *handle = next_handle++, mapping->second);
    });
}

EXPORT CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties,
                                                       CUmemGenericAllocationHandle handle) {
    return call(__func__, Needs::context, [&] {
        const Memory& slab = *find(handles, handle);
        *properties = {};
        properties->type = CU_MEM_ALLOCATION_TYPE_PINNED;
        properties->requestedHandleTypes = static_cast<CUmemAllocationHandleType>(slab.handle_types);
        properties->location.type = CU_MEM_LOCATION_TYPE_DEVICE;
        properties->location.id = ordinal_of(slab.home);
        properties->allocFlags.gpuDirectRDMACapable = slab.is_for_rdma;
    });
}

EXPORT CUresult cuMemExportToShareableHandle(void* shared, CUmemGenericAllocationHandle handle,
                                             CUmemAllocationHandleType type, u64 flags) {
    return call(__func__, Needs::context, [&] {
        const Memory& slab = *find(handles, handle);
        require((slab.handle_types & type) != 0 && flags == 0);
        if (type == CU_MEM_HANDLE_TYPE_FABRIC) {
            struct stat status;
            require(fstat(slab.file, &status) == 0);
            const FabricHandle exported = {getpid(), slab.file, status.st_ino};
            std::memset(shared, 0, sizeof(CUmemFabricHandle));
            std::memcpy(shared, &exported, sizeof exported);
            return;
        }
        require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
        // Nothing promises that it is closed on exec.
        const int file = dup(slab.file);
        require(file >= 0, CUDA_ERROR_OUT_OF_MEMORY);
        *static_cast<int*>(shared) = file;
    });
}

EXPORT CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* shared,
                                               CUmemAllocationHandleType type) {
    return call(__func__, Needs::context, [&] {
        auto slab = std::make_shared<Memory>();
        if (type == CU_MEM_HANDLE_TYPE_FABRIC) {
            slab->file = open_fabric_handle(shared);
        } else {
            const int file = static_cast<int>(reinterpret_cast<intptr_t>(shared));
            require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && fcntl(file, F_GET_SEALS) >= 0);
            slab->file = fcntl(file, F_DUPFD_CLOEXEC, 0);
        }
        require(slab->file >= 0, CUDA_ERROR_OUT_OF_MEMORY);
        struct stat status;
        require(fstat(slab->file, &status) == 0 && (fcntl(slab->file, F_GET_SEALS) & SEALS) == SEALS);
        recognize(*slab);
        ordinal_of(slab->home);
        slab->map(status.st_size);
        keep(handles, *handle = next_handle++, slab);
    });
}

EXPORT CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                         u64 flags) {
    return call(__func__, Needs::context, [&] {
        const auto& slab = find(handles, handle);
        require(flags == 0);
        require(offset == 0 && bytes == slab->bytes, CUDA_ERROR_NOT_SUPPORTED);
        require_reserved(address, bytes, false);
        map_pages(address, slab->host, bytes, 0);
        keep(mappings, address, slab);
    });
}

EXPORT CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* grants, size_t count) {
    return call(__func__, Needs::context, [&] {
        perhaps_wait_for_card();
        require_reserved(address, bytes, true);
        for (const CUmemAccessDesc* access = grants; access != grants + count; ++access) {
            require(access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE, CUDA_ERROR_NOT_SUPPORTED);
            for (u64 at = address; at < address + bytes; at += find(mappings, at)->bytes) {
                grant(at, *find(mappings, at), card_at(access->location));
            }
        }
    });
}

EXPORT CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
    return call(__func__, Needs::context, [&] {
        perhaps_wait_for_card();
        require(find(mappings, address)->bytes == bytes);
        unmap_pages(address, bytes);
        forget(mappings, address);
    });
}

EXPORT CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t bytes) {
    return call(__func__, Needs::context, [&] {
        require(bytes > 0);
        auto memory = std::make_shared<Memory>();
        memory->make(&current(), bytes);
        *address = take_addresses(bytes);
        map_pages(*address, memory->host, bytes, 1ull << current().ordinal);
        keep(allocations, *address, memory);
    });
}

EXPORT CUresult cuMemFree_v2(CUdeviceptr address) {
    return call(__func__, Needs::context, [&] {
        wait_for_card();
        unmap_pages(address, find(allocations, address)->bytes);
        forget(allocations, address);
    });
}

EXPORT CUresult cuMemHostAlloc(void** host, size_t bytes, unsigned flags) {
    return call(__func__, Needs::context, [&] {
        require(bytes > 0);
        require(flags == 0, CUDA_ERROR_NOT_SUPPORTED);
        auto memory = std::make_shared<Memory>();
        memory->make(nullptr, bytes);
        *host = memory->host;
        keep(pinned, reinterpret_cast<u64>(*host), memory);
    });
}

EXPORT CUresult cuMemFreeHost(void* host) {
    return call(__func__, Needs::context, [&] {
        wait_for_card();
        forget(pinned, reinterpret_cast<u64>(host));
    });
}

EXPORT CUresult cuMemHostRegister_v2(void* host, size_t bytes, unsigned flags) {
    return call(__func__, Needs::context, [&] {
        const u64 start = reinterpret_cast<u64>(host);
        require(bytes > 0 && !is_pinned(host, 1));
        require((flags & ~(CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP)) == 0, CUDA_ERROR_NOT_SUPPORTED);
        const u64 address = flags & CU_MEMHOSTREGISTER_DEVICEMAP ? take_addresses(bytes) : 0;
        map_pages(address, static_cast<char*>(host), address ? bytes : 0, 1ull << current().ordinal);
        registered[start] = {bytes, address};
        ++live_resources;
    });
}

EXPORT CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr* address, void* host, unsigned flags) {
    return call(__func__, Needs::context, [&] {
        const auto found = registered.find(reinterpret_cast<u64>(host));
        require(flags == 0 && found != registered.end() && found->second.address != 0);
        *address = found->second.address;
    });
}

EXPORT CUresult cuMemHostUnregister(void* host) {
    return call(__func__, Needs::context, [&] {
        perhaps_wait_for_card();
        const auto entry = registered.extract(reinterpret_cast<u64>(host));
        require(!entry.empty());
        unmap_pages(entry.mapped().address, entry.mapped().address ? entry.mapped().bytes : 0);
        --live_resources;
    });
}
