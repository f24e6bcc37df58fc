// What the parts of the stand-in share.
#pragma once

#ifdef STAND_IN_WITH_REAL_HEADER
#include <cuda.h>
#include <nccl.h>
#else
#include "../stand-in-cuda/abi.h"
#include "abi.h"
#pragma GCC visibility push(default)
extern "C" CUresult cuDriverGetVersion(int*);
extern "C" CUresult cuDeviceGetUuid_v2(CUuuid*, CUdevice);
extern "C" CUresult cuDeviceGetAttribute(int*, CUdevice_attribute, CUdevice);
extern "C" CUresult cuMemAlloc_v2(CUdeviceptr*, size_t);
extern "C" CUresult cuMemFree_v2(CUdeviceptr);
#pragma GCC visibility pop
#endif

#include "card.h"

#include <atomic>
#include <chrono>
#include <climits>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace stand_in_nccl {

using u64 = unsigned long long;
using Clock = std::chrono::steady_clock;

constexpr unsigned CONFIG_MAGIC = 0xcafebeef;
constexpr int CONFIG_UNSET = INT_MIN;
constexpr int MOST_CHANNELS = 64;

// calls.cpp

// Thrown to end a call with an error.
struct Failure {
    ncclResult_t code;
};

// Also makes `warning` the last warning.
void require(bool holds, ncclResult_t otherwise, const char* warning);
// Runs the body of an entry point, unless it is the call that was chosen to fail.
ncclResult_t call(const char* name, const std::function<ncclResult_t()>& body);
// Counts an occurrence of `name`, and says whether it is the one that was chosen to fail.
bool is_chosen(const std::string& name);
std::string setting(const char* name);
u64 number(const char* name, u64 otherwise);
std::vector<std::string> split(const std::string& list, char separator);
[[gnu::format(printf, 1, 2)]] std::string text(const char* format, ...);
// A seeded number below `bound`.
u64 roll(u64 bound);
void log_info(const std::string& line);
// Appends an event in a communicator's life to the file that tests read.
void trace(const char* event);

// network.cpp

struct Network {
    char name[8];
    int device;
    // Whether it has GPUDirect RDMA.
    bool is_direct;
};

// `configured` is the config's netName, or empty. `card` is a number in the machine.
Network choose_network(const std::string& configured, int card);

// path.cpp

// What a communicator's config says, before NCCL's variables override it.
struct Options {
    std::string network;
    int min_ctas = 1, max_ctas = MOST_CHANNELS;
};

enum class Path { peer_to_peer, shared_memory, network };

// What a rank tells its peer.
struct End {
    u64 host;
    int card, nvml_number;
    Path within_host;
    Network network;
    int channel_limit;
};

struct Channel;

End describe_end(const Options& options, int card);
// Fails as init does, or gives the channels that each direction has.
int agree_on_channels(const End& own, const End& peer);
// Fails as the first send or receive does.
void check_connection(const End& own, const End& peer);
void log_connection(const Channel& channel, int from);

// kernel.cpp

// The bytes from one rank to the other, with no trace of where a message ends.
struct Pipe {
    static constexpr long long BYTES = 4 << 20;
    // How far a sender gets before the receiver's kernel runs.
    static constexpr long long FIFO = 4 << 10;
    // `awaited` is the end of what the receiver's kernels have asked for, once they were resident.
    std::atomic<long long> written, read, awaited;
    char ring[BYTES];
};

struct Rank {
    std::atomic<bool> joined;
    // Whether it has come to its first use of the pipe from each rank.
    std::atomic<bool> connected[2];
    End end;
    Pipe out;
};

// What a communicator's kernels use, and keep alive.
struct Channel {
    // In memory that all the processes map. They form a ring.
    Rank* ranks = nullptr;
    int rank = 0, size = 2;
    // The card's number in the machine, and how many blocks can be resident on it.
    int card = 0, multiprocessors = 0;
    // NCCL's channels to the peer. A kernel has a block for each.
    int channels = 0;
    std::atomic<bool> aborted = false;
    std::atomic<ncclResult_t> error = ncclSuccess;

    ~Channel();
    Rank& own() const { return ranks[rank]; }
    Rank& peer() const { return ranks[(rank + 1) % size]; }
    Rank& previous() const { return ranks[(rank + size - 1) % size]; }
};

struct Message {
    u64 address, bytes;
};

constexpr char JUNK = 0x5a;

// collectives.cpp

u64 size_of(ncclDataType_t type);

struct Collective {
    u64 input, input_bytes, output, output_bytes;
    bool reduces;
    ncclDataType_t type;
    ncclRedOp_t op;
    // Negative if it has none.
    int root;
    // This rank's input, then that of the rank before it, and so on. It has `held` bytes, and has passed some on.
    std::vector<char> inputs = {};
    u64 held = 0, passed = 0;

    // Does what it can without waiting, and says whether it has ended.
    bool advance(const Channel& channel, const stand_in::Locate& locate, bool garbles);
};

// kernel.cpp

// One kernel's work: messages, or a collective.
struct Group {
    std::deque<Message> sends, receives;
    std::optional<Collective> collective;
    cudaStream_t stream = nullptr;
};

void launch(const std::shared_ptr<Channel>& channel, Group group);
// Whether any communicator of this process has a kernel that has not ended.
bool has_pending_kernel();

} // namespace stand_in_nccl
