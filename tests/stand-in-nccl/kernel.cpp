// The kernel of one group. It runs on a stream of the stand-in driver, as late as that has it.

#include "library.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstring>

namespace stand_in_nccl {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using stand_in::Locate;

constexpr char JUNK = 0x5a;
// A kernel that garbles raises its error this late, so the peer's can end first.
constexpr auto NOTICE = 200ms;

std::atomic<long> pending_kernels = 0;

// Calls `move(ring, device, len)` for as many bytes as `limit` lets `position` advance by.
template <class Move>
void pump(std::deque<Message>& messages, Pipe& pipe, std::atomic<long long>& position, long long limit,
          const Locate& locate, Move move) {
    while (!messages.empty() && position < limit) {
        Message& message = messages.front();
        const long long at = position % Pipe::BYTES;
        const u64 room = std::min(limit - position, Pipe::BYTES - at);
        if (message.bytes > 0) {
            const std::span device = locate(message.address, std::min(message.bytes, room));
            move(pipe.ring + at, device.data(), device.size());
            position += device.size();
            message = {message.address + device.size(), message.bytes - device.size()};
        }
        if (message.bytes == 0) {
            messages.pop_front();
        }
    }
}

void exchange(const Channel& channel, Group& group, const Locate& locate) {
    Pipe &out = channel.own().out, &in = channel.peer().out;
    pump(group.sends, out, out.written, out.read + Pipe::BYTES, locate,
         [](char* ring, char* device, u64 len) { std::memcpy(ring, device, len); });
    pump(group.receives, in, in.read, in.written, locate, [](char* ring, char* device, u64 len) {
        std::memcpy(device, ring, len);
        if (is_chosen("flip")) {
            device[len - 1] ^= 1;
        }
    });
}

// Goes through its steps without waiting for the peer, whose own kernel can then end too, with wrong bytes.
void run_on(const Channel& channel, Group& group, const Locate& locate) {
    Pipe &out = channel.own().out, &in = channel.peer().out;
    constexpr long long ENDLESS = 1ll << 62;
    pump(group.sends, out, out.written, ENDLESS, locate,
         [](char* ring, char*, u64 len) { std::memset(ring, JUNK, len); });
    pump(group.receives, in, in.read, ENDLESS, locate,
         [](char*, char* device, u64 len) { std::memset(device, JUNK, len); });
}

} // namespace

Channel::~Channel() {
    if (ranks) {
        munmap(ranks, 2 * sizeof(Rank));
    }
}

void launch(const std::shared_ptr<Channel>& channel, Group group) {
    const bool stalls = is_chosen("stall"), garbles = is_chosen("garble");
    const cudaStream_t stream = group.stream;
    const auto noticed = Clock::now() + (garbles ? NOTICE : 0ms);
    const auto kernel = [=, left = std::make_shared<Group>(std::move(group))](const Locate& locate) {
        if (channel->aborted || garbles) {
            run_on(*channel, *left, locate);
        } else if (!stalls && channel->error == ncclSuccess) {
            exchange(*channel, *left, locate);
        }
        if (Clock::now() < noticed) {
            return false;
        }
        if (stalls || garbles) {
            channel->error = ncclRemoteError;
        }
        const bool ended = left->sends.empty() && left->receives.empty();
        pending_kernels -= ended;
        return ended;
    };
    ++pending_kernels;
    const bool launched = stand_in_launch(stream, kernel);
    pending_kernels -= !launched;
    require(launched, ncclUnhandledCudaError, "the kernel could not be launched");
}

bool has_pending_kernel() {
    return pending_kernels > 0;
}

} // namespace stand_in_nccl
