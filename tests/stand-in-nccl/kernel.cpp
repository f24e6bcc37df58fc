// The kernel of one group. It runs on a stream of the stand-in driver, as late as that has it.

#include "library.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

namespace stand_in_nccl {
namespace {

using namespace std::chrono_literals;
using stand_in::Locate;

// A kernel that garbles raises its error this late, so the peer's can end first.
constexpr auto NOTICE = 200ms;

std::atomic<long> pending_kernels = 0;
// By a card's number. Processes that share a card take turns on all of it, so each counts only its own.
std::atomic<int> resident_blocks[256];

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
    pump(group.sends, out, out.written, std::min(out.read + Pipe::BYTES, out.awaited + Pipe::FIFO), locate,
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

struct Kernel {
    std::shared_ptr<Channel> channel;
    // What it has yet to move.
    Group group;
    bool stalls, garbles;
    Clock::time_point noticed;
    bool has_started = false;
    int held_blocks = 0;

    // Whichever kernel the driver runs first gets the room, whenever it was launched.
    bool take_blocks() {
        const int blocks = std::min(channel->channels, channel->multiprocessors);
        std::atomic<int>& resident = resident_blocks[channel->card];
        if ((resident += blocks) > channel->multiprocessors) {
            resident -= blocks;
            return false;
        }
        held_blocks = blocks;
        return true;
    }

    bool run(const Locate& locate) {
        if (!has_started) {
            if (!channel->aborted && !take_blocks()) {
                return false;
            }
            has_started = true;
            for (const Message& message : group.receives) {
                channel->peer().out.awaited += message.bytes;
            }
        }
        if (group.collective) {
            const bool runs_on = channel->aborted || garbles;
            const bool moves = runs_on || (!stalls && channel->error == ncclSuccess);
            if (moves && group.collective->advance(*channel, locate, runs_on)) {
                group.collective.reset();
            }
        } else if (channel->aborted || garbles) {
            run_on(*channel, group, locate);
        } else if (!stalls && channel->error == ncclSuccess) {
            exchange(*channel, group, locate);
        }
        if (Clock::now() < noticed) {
            return false;
        }
        if (stalls || garbles) {
            channel->error = ncclRemoteError;
        }
        if (group.collective || !group.sends.empty() || !group.receives.empty()) {
            return false;
        }
        resident_blocks[channel->card] -= held_blocks;
        --pending_kernels;
        return true;
    }
};

} // namespace

Channel::~Channel() {
    if (ranks) {
        munmap(ranks, size * sizeof(Rank));
    }
}

void launch(const std::shared_ptr<Channel>& channel, Group group) {
    const bool stalls = is_chosen("stall"), garbles = is_chosen("garble");
    const cudaStream_t stream = group.stream;
    const auto noticed = Clock::now() + (garbles ? NOTICE : 0ms);
    const auto kernel = std::make_shared<Kernel>(Kernel{channel, std::move(group), stalls, garbles, noticed});
    ++pending_kernels;
    const bool launched = stand_in_launch(stream, [kernel](const Locate& locate) { return kernel->run(locate); });
    pending_kernels -= !launched;
    require(launched, ncclUnhandledCudaError, "the kernel could not be launched");
}

bool has_pending_kernel() {
    return pending_kernels > 0;
}

} // namespace stand_in_nccl
