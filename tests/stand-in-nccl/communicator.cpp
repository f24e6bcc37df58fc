// Communicators, groups, and the calls of collectives.
//
// No thread works in the background. What is in progress moves on inside ncclCommGetAsyncError, as late as the seed
// has it. Nothing here ever looks whether the peer lives.

#include "formats.h"
#include "library.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <optional>
#include <random>
#include <thread>
#include <utility>

using namespace stand_in_nccl;

struct ncclComm {
    std::shared_ptr<Channel> channel = std::make_shared<Channel>();
    bool blocking = true;
    Options options;
    bool joining = true;
    // Init stays in progress at least until then.
    Clock::time_point set_up_at;
    // The same for its first connection, once that has begun.
    std::optional<Clock::time_point> connected_at;
    bool has_connected = false;
    // What it has taken of the card, at init and at its first connection.
    CUdeviceptr state_memory = 0, buffer_memory = 0;
    // The memory of the ranks, if this process made the id.
    int file = -1;
    // A group that has ended, and whose kernel is not on its stream yet.
    std::optional<Group> pending;
};

namespace {

// That of the version string.
constexpr int OLDEST_DRIVER = 13000;

// An id says where another process can open the memory of the ranks.
struct Address {
    pid_t process;
    int file;
    char name[64];
};

thread_local struct {
    int depth = 0;
    ncclComm* communicator = nullptr;
    Group group;
} open_group;

// Leaves the ranks null if the maker of the id has gone.
void map_ranks(ncclComm& communicator, const Address& address) {
    const std::string path = "/proc/" + std::to_string(address.process) + "/fd/" + std::to_string(address.file);
    std::error_code gone;
    if (std::filesystem::read_symlink(path, gone).string().find(address.name) == std::string::npos) {
        return;
    }
    if (const int file = open(path.c_str(), O_RDWR | O_CLOEXEC); file >= 0) {
        const u64 bytes = communicator.channel->size * sizeof(Rank);
        void* start = MAP_FAILED;
        if (ftruncate(file, bytes) == 0) {
            start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        }
        close(file);
        communicator.channel->ranks = start == MAP_FAILED ? nullptr : static_cast<Rank*>(start);
    }
    communicator.file = address.process == getpid() ? address.file : -1;
}

void require_driver() {
    int version = 0;
    const bool suits = cuDriverGetVersion(&version) == CUDA_SUCCESS && version >= OLDEST_DRIVER;
    require(suits, ncclUnhandledCudaError,
            "Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'");
}

Options read_options(const ncclConfig_t& config) {
    require(config.magic == CONFIG_MAGIC && config.size == sizeof config, ncclInvalidArgument, "a bad config");
    Options options;
    if (config.netName) {
        options.network = config.netName;
    }
    if (config.minCTAs != CONFIG_UNSET) {
        options.min_ctas = config.minCTAs;
    }
    if (config.maxCTAs != CONFIG_UNSET) {
        options.max_ctas = config.maxCTAs;
    }
    // NCCL compares them before it fills in the defaults, so a minimum needs a maximum.
    const bool valid = options.min_ctas > 0 && options.max_ctas > 0 && config.minCTAs <= config.maxCTAs;
    require(valid, ncclInvalidArgument, "a bad minCTAs or maxCTAs");
    return options;
}

void find_card(Channel& channel) {
    int ordinal;
    CUuuid uuid;
    const bool found = stand_in_current_card(&ordinal) && cuDeviceGetUuid_v2(&uuid, ordinal) == CUDA_SUCCESS &&
                       cuDeviceGetAttribute(&channel.multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                                            ordinal) == CUDA_SUCCESS;
    require(found, ncclUnhandledCudaError, "no card is current");
    channel.card = static_cast<unsigned char>(uuid.bytes[15]);
}

// Takes half of a communicator's memory, unless `address` has it already.
void allocate_half(CUdeviceptr& address) {
    const u64 bytes = number("STAND_IN_NCCL_MEMORY", 1 << 20) / 2;
    if (address == 0 && bytes > 0) {
        const CUresult result = cuMemAlloc_v2(&address, bytes);
        require(result != CUDA_ERROR_OUT_OF_MEMORY, ncclUnhandledCudaError, "Cuda failure 2 'out of memory'");
        require(result == CUDA_SUCCESS, ncclUnhandledCudaError, "an allocation on the card failed");
    }
}

// Setting up allocates and loads kernels, which may wait for every kernel that is pending on the card.
bool join(ncclComm& communicator) {
    Channel& channel = *communicator.channel;
    if (!channel.ranks || Clock::now() < communicator.set_up_at) {
        return false;
    }
    if (!channel.own().joined && !has_pending_kernel()) {
        channel.own().end = describe_end(communicator.options, channel.card);
        allocate_half(communicator.state_memory);
        channel.own().joined = true;
    }
    const std::span ranks(channel.ranks, channel.size);
    if (!std::ranges::all_of(ranks, [](const Rank& rank) { return rank.joined.load(); })) {
        return false;
    }
    for (const Rank& other : ranks) {
        if (&other != &channel.own()) {
            agree_on_channels(channel.own().end, other.end);
        }
    }
    channel.channels = agree_on_channels(channel.own().end, channel.peer().end);
    log_info(text(format::INIT_COMPLETE, "ncclCommInitRankConfig", &communicator, channel.rank, channel.size, 0,
                  channel.own().end.nvml_number, 0ul, 0ull));
    trace("ready");
    return true;
}

// The first use of each direction needs the peer's first use of it, and waits for the card as joining does.
bool connect(ncclComm& communicator) {
    const Channel& channel = *communicator.channel;
    const Group& group = *communicator.pending;
    if (!communicator.connected_at) {
        communicator.connected_at = Clock::now() + std::chrono::milliseconds(number("STAND_IN_NCCL_CONNECT_MS", 0));
        trace("connect");
    }
    if (Clock::now() < *communicator.connected_at) {
        return false;
    }
    bool connected = true;
    for (const int from : {0, 1}) {
        // A collective connects each rank to the next.
        if (group.collective ? from == 1 : (from == channel.rank ? group.sends : group.receives).empty()) {
            continue;
        }
        if (!channel.own().connected[from] && !has_pending_kernel()) {
            // The log names a path before that is known to work.
            log_connection(channel, group.collective ? channel.rank : from);
            allocate_half(communicator.buffer_memory);
            check_connection(channel.own().end, channel.peer().end);
            channel.own().connected[from] = true;
        }
        connected &= channel.own().connected[from] && channel.peer().connected[from];
    }
    if (connected && !std::exchange(communicator.has_connected, true)) {
        trace("connected");
    }
    return connected;
}

ncclResult_t state(const ncclComm& communicator) {
    const ncclResult_t error = communicator.channel->error;
    return error == ncclSuccess && (communicator.joining || communicator.pending) ? ncclInProgress : error;
}

ncclResult_t progress(ncclComm& communicator) {
    try {
        if (state(communicator) == ncclInProgress && roll(3) == 0) {
            if (communicator.joining) {
                communicator.joining = !join(communicator);
            } else if (connect(communicator)) {
                launch(communicator.channel, *std::exchange(communicator.pending, {}));
            }
        }
    } catch (const Failure& failure) {
        communicator.channel->error = failure.code;
    }
    return state(communicator);
}

// What a call gives once it has handed its work over.
ncclResult_t hand_over(ncclComm& communicator) {
    while (progress(communicator) == ncclInProgress && communicator.blocking) {
        std::this_thread::sleep_until(communicator.set_up_at);
        std::this_thread::yield();
    }
    return state(communicator);
}

void require_ready(const ncclComm& communicator) {
    require(state(communicator) != ncclInProgress, ncclInvalidArgument, "the communicator is still in progress");
    require(state(communicator) == ncclSuccess, state(communicator), "the communicator has failed");
}

// `parts` are the sizes of its input and its output, in units of `count` elements.
ncclResult_t collective(const void* from, void* to, size_t count, ncclDataType_t type, std::pair<int, int> parts,
                        std::optional<ncclRedOp_t> op, int root, ncclComm* communicator, cudaStream_t stream) {
    require(open_group.depth == 0, ncclInvalidUsage, "the stand-in takes no collective in a group");
    require(count > 0 && root < communicator->channel->size, ncclInvalidArgument, "a bad count or root");
    require_ready(*communicator);
    const u64 input = reinterpret_cast<u64>(from), output = reinterpret_cast<u64>(to), bytes = count * size_of(type);
    require((input | output) % size_of(type) == 0, ncclUnhandledCudaError, "Cuda failure 'misaligned address'");
    const Collective work{input, parts.first * bytes, output, parts.second * bytes, op.has_value(), type, op.value_or(ncclSum), root};
    communicator->pending = Group{{}, {}, work, stream};
    return hand_over(*communicator);
}

ncclResult_t add(std::deque<Message>& to, const void* address, size_t count, ncclDataType_t type, int peer,
                 ncclComm* communicator, cudaStream_t stream) {
    require(open_group.depth > 0 && type == ncclUint8, ncclInvalidUsage, "the stand-in takes only bytes, in a group");
    const Channel& channel = *communicator->channel;
    require(channel.size == 2 && peer == 1 - channel.rank, ncclInvalidArgument, "that is not the one peer");
    require_ready(*communicator);
    const bool alike =
        !open_group.communicator || (open_group.communicator == communicator && open_group.group.stream == stream);
    require(alike, ncclInvalidUsage, "the stand-in takes one communicator and one stream in a group");
    open_group.communicator = communicator;
    open_group.group.stream = stream;
    to.push_back({reinterpret_cast<u64>(address), count});
    return ncclSuccess;
}

} // namespace

EXPORT ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
    return call(__func__, [&] {
        require_driver();
        Address address{getpid(), -1, {}};
        std::snprintf(address.name, sizeof address.name, "stand-in-nccl-%08x", std::random_device()());
        address.file = memfd_create(address.name, MFD_CLOEXEC);
        require(address.file >= 0, ncclSystemError, "there is no memory for an id");
        std::memcpy(id->internal, &address, sizeof address);
        return ncclSuccess;
    });
}

EXPORT ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int ranks, ncclUniqueId id, int rank,
                                           ncclConfig_t* config) {
    return call(__func__, [&] {
        require(ranks >= 2 && rank >= 0 && rank < ranks, ncclInvalidArgument, "a bad rank");
        require_driver();
        auto fresh = std::make_unique<ncclComm>();
        fresh->options = read_options(*config);
        find_card(*fresh->channel);
        static std::once_flag first;
        std::call_once(first, log_info, format::VERSION);
        trace("init");

        ncclComm& communicator = *(*made = fresh.release());
        communicator.set_up_at = Clock::now() + std::chrono::milliseconds(number("STAND_IN_NCCL_SETUP_MS", 0));
        const std::string blocking = setting("NCCL_COMM_BLOCKING");
        communicator.blocking = blocking.empty() ? config->blocking != 0 : blocking == "1";
        Address address;
        std::memcpy(&address, id.internal, sizeof address);
        communicator.channel->size = ranks;
        map_ranks(communicator, address);
        communicator.channel->rank = rank;
        return hand_over(communicator);
    });
}

EXPORT ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* result) {
    return call(__func__, [&] {
        *result = progress(*communicator);
        return ncclSuccess;
    });
}

// It frees memory, so it waits for the kernels of other communicators too. It does all that even if it is to fail.
EXPORT ncclResult_t ncclCommAbort(ncclComm_t communicator) {
    communicator->channel->aborted = true;
    bool freed = stand_in_wait_for_card();
    for (const CUdeviceptr address : {communicator->state_memory, communicator->buffer_memory}) {
        freed &= address == 0 || cuMemFree_v2(address) == CUDA_SUCCESS;
    }
    if (communicator->file >= 0) {
        close(communicator->file);
    }
    delete communicator;
    trace("abort");
    return call(__func__, [&] { return freed ? ncclSuccess : ncclUnhandledCudaError; });
}

EXPORT ncclResult_t ncclGroupStart() {
    return call(__func__, [] {
        ++open_group.depth;
        return ncclSuccess;
    });
}

// A group in which one call has failed is launched with the rest.
EXPORT ncclResult_t ncclGroupEnd() {
    if (open_group.depth > 1) {
        --open_group.depth;
        return ncclSuccess;
    }
    auto ended = std::exchange(open_group, {});
    return call(__func__, [&] {
        require(ended.depth == 1, ncclInvalidUsage, "no group is open");
        if (!ended.communicator) {
            return ncclSuccess;
        }
        ended.communicator->pending = std::move(ended.group);
        return hand_over(*ended.communicator);
    });
}

EXPORT ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                             cudaStream_t stream) {
    return call(__func__, [&] { return add(open_group.group.sends, from, count, type, peer, communicator, stream); });
}

EXPORT ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                             cudaStream_t stream) {
    return call(__func__, [&] { return add(open_group.group.receives, to, count, type, peer, communicator, stream); });
}

EXPORT ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                                  ncclComm_t communicator, cudaStream_t stream) {
    return call(__func__, [&] { return collective(from, to, count, type, {1, 1}, op, -1, communicator, stream); });
}

EXPORT ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                               ncclComm_t communicator, cudaStream_t stream) {
    const std::pair parts{1, int{communicator->channel->rank == root}};
    return call(__func__, [&] { return collective(from, to, count, type, parts, op, root, communicator, stream); });
}

EXPORT ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                                      ncclComm_t communicator, cudaStream_t stream) {
    const std::pair parts{communicator->channel->size, 1};
    return call(__func__, [&] { return collective(from, to, count, type, parts, op, -1, communicator, stream); });
}

EXPORT ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                                  ncclComm_t communicator, cudaStream_t stream) {
    return call(__func__, [&] { return collective(from, to, count, type, {1, 1}, {}, root, communicator, stream); });
}

EXPORT ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                                  ncclComm_t communicator, cudaStream_t stream) {
    const std::pair parts{1, communicator->channel->size};
    return call(__func__, [&] { return collective(from, to, count, type, parts, {}, -1, communicator, stream); });
}
