// Streams, events and copies.
//
// There is no thread behind the streams. Work runs inside later calls, as late as the seed has it, so a host that
// forgets to wait sees old bytes, and one that makes the same calls sees the same order.

#include "../stand-in-nccl/card.h"
#include "driver.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <vector>

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

struct CUstream_st {
    stand_in::Card* card;
    std::deque<stand_in::Work> queue;
    u64 done = 0;
    Clock::time_point busy_until;
    // Work that waits for an event runs other streams, which must not come back to this one.
    bool is_running = false;
};

struct CUevent_st {
    stand_in::Card* card;
    // Once recorded, it fires when this stream has done `position` pieces of work.
    std::shared_ptr<CUstream_st> stream;
    u64 position = 0;
};

namespace stand_in {
namespace {

using Stream = std::shared_ptr<CUstream_st>;

// A call blocks while its stream has this much work queued, as with the real driver.
constexpr u64 DEPTH = 1024;
// What work gives if it waits for another process. It stays first on its stream, and is run again.
constexpr auto UNFINISHED = -1ns;

auto& streams = forever<std::map<CUstream, Stream>>();
auto& events = forever<std::map<CUevent, std::shared_ptr<CUevent_st>>>();
// The streams that have work, destroyed ones too, in an order that does not depend on addresses.
auto& active = forever<std::vector<Stream>>();

template <class Map> typename Map::mapped_type find(const Map& among, typename Map::key_type handle) {
    const auto found = among.find(handle);
    require(found != among.end(), CUDA_ERROR_INVALID_HANDLE);
    require(found->second->card == &current(), CUDA_ERROR_INVALID_CONTEXT);
    return found->second;
}

// Runs the stream's next piece of work, if it can run now.
bool step(const Stream stream) {
    if (stream->queue.empty() || stream->is_running || stream->card->fault != CUDA_SUCCESS ||
        Clock::now() < stream->busy_until) {
        return false;
    }
    auto holds = UNFINISHED;
    stream->is_running = true;
    try {
        holds = stream->queue.front()(*stream->card);
    } catch (const Failure& failure) {
        stream->card->fault = failure.code;
    }
    stream->is_running = false;
    if (holds == UNFINISHED) {
        return false;
    }
    stream->busy_until = Clock::now() + holds;
    stream->queue.pop_front();
    ++stream->done;
    if (stream->queue.empty()) {
        std::erase(active, stream);
    }
    return true;
}

// Now and then some stream gets ahead, though nobody waits for it.
void perhaps_step_any() {
    if (!active.empty() && roll(8) == 0) {
        step(active[roll(active.size())]);
    }
}

// Runs a stream up to `position`, or until it is busy, and says whether it got there.
bool advance(const Stream& stream, u64 position) {
    while (stream->done < position && step(stream)) {
        perhaps_step_any();
    }
    require(stream->card->fault == CUDA_SUCCESS, stream->card->fault);
    return stream->done >= position;
}

// Runs none, some or all of the work before `position`, and fails unless the stream has got there.
void poll(const Stream stream, u64 position) {
    if (stream->done < position) {
        const u64 left = position - stream->done;
        const u64 shares[] = {0, roll(left), left};
        perhaps_step_any();
        advance(stream, position - left + shares[roll(3)]);
        require(stream->done >= position, CUDA_ERROR_NOT_READY);
    }
}

bool is_idle(const Stream& stream) {
    return stream->queue.empty() && Clock::now() >= stream->busy_until;
}

void wait(const Stream stream, u64 position) {
    while (!advance(stream, position)) {
        // The process that this stream waits for may itself be waiting for another stream here.
        if (Clock::now() >= stream->busy_until) {
            std::ranges::for_each(std::vector(active), step);
        }
        sleep_unlocked(std::clamp<Clock::duration>(stream->busy_until - Clock::now(), 20us, 10ms));
    }
}

u64 push(const Stream& stream, Work work) {
    if (stream->queue.empty()) {
        active.push_back(stream);
    }
    stream->queue.push_back(std::move(work));
    return stream->done + stream->queue.size();
}

// The position that a stream reaches once its work so far has run and no longer holds it up.
u64 mark(const Stream& stream) {
    return push(stream, [](const Card&) { return 0ns; });
}

// Calls `visit(host, done, len)` for each page of a device range, since neighbours may lie apart on the host.
template <class Visit> void for_each_page(const Card& card, u64 address, u64 bytes, Visit visit) {
    for (u64 done = 0, len; done < bytes; done += len) {
        len = std::min(bytes - done, PAGE - (address + done) % PAGE);
        visit(translate(card, address + done, len), done, len);
    }
}

void download(const Card& card, char* to, u64 from, u64 bytes) {
    for_each_page(card, from, bytes, [&](char* host, u64 done, u64 len) { std::memmove(to + done, host, len); });
}

// Queues work that calls `visit(card, host, done, len)` for each page of a range.
template <class Visit> void enqueue_pages(CUstream stream, u64 address, u64 bytes, Visit visit) {
    enqueue(stream, [=](const Card& card) {
        for_each_page(card, address, bytes, [&](char* host, u64 done, u64 len) { visit(card, host, done, len); });
        return 0ns;
    });
}

} // namespace

void enqueue(CUstream handle, Work work) {
    const Stream stream = find(streams, handle);
    stream->card->has_worked = true;
    const u64 position = push(stream, std::move(work));
    if (position > DEPTH) {
        wait(stream, position - DEPTH);
    }
    perhaps_step_any();
}

void wait_for_card() {
    std::vector<std::pair<Stream, u64>> marks;
    for (const Stream& stream : active) {
        if (stream->card == &current()) {
            marks.emplace_back(stream, mark(stream));
        }
    }
    for (const auto& [stream, position] : marks) {
        wait(stream, position);
    }
}

} // namespace stand_in

using namespace stand_in;

EXPORT CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
    return call(__func__, Needs::context, [&] {
        require(flags == CU_STREAM_NON_BLOCKING, CUDA_ERROR_NOT_SUPPORTED);
        const Stream stream = std::make_shared<CUstream_st>();
        stream->card = &current();
        streams[*handle = stream.get()] = stream;
        ++live_resources;
    });
}

// Its work still runs.
EXPORT CUresult cuStreamDestroy_v2(CUstream handle) {
    return call(__func__, Needs::context, [&] {
        streams.erase(find(streams, handle).get());
        --live_resources;
    });
}

EXPORT CUresult cuStreamSynchronize(CUstream handle) {
    return call(__func__, Needs::context, [&] {
        const Stream stream = find(streams, handle);
        if (!is_idle(stream)) {
            trace("cuStreamSynchronize");
        }
        wait(stream, mark(stream));
    });
}

EXPORT CUresult cuStreamQuery(CUstream handle) {
    return call(__func__, Needs::context, [&] {
        const Stream stream = find(streams, handle);
        poll(stream, stream->done + stream->queue.size());
        require(is_idle(stream), CUDA_ERROR_NOT_READY);
    });
}

EXPORT CUresult cuCtxSynchronize() {
    return call(__func__, Needs::context, [&] {
        // A kernel that has run may still hold up a stream that has no other work.
        for (const auto& [_, stream] : streams) {
            if (stream->card == &current() && stream->queue.empty() && !is_idle(stream)) {
                mark(stream);
            }
        }
        if (std::ranges::count(active, &current(), &CUstream_st::card) > 0) {
            trace("cuCtxSynchronize");
        }
        wait_for_card();
    });
}

EXPORT CUresult cuEventCreate(CUevent* handle, unsigned) {
    return call(__func__, Needs::context, [&] {
        const auto event = std::make_shared<CUevent_st>();
        event->card = &current();
        events[*handle = event.get()] = event;
        ++live_resources;
    });
}

EXPORT CUresult cuEventDestroy_v2(CUevent handle) {
    return call(__func__, Needs::context, [&] {
        events.erase(find(events, handle).get());
        --live_resources;
    });
}

EXPORT CUresult cuEventRecord(CUevent handle, CUstream stream) {
    return call(__func__, Needs::context, [&] {
        const auto event = find(events, handle);
        event->stream = find(streams, stream);
        event->position = mark(event->stream);
    });
}

// One that was never recorded counts as fired.
EXPORT CUresult cuEventQuery(CUevent handle) {
    return call(__func__, Needs::context, [&] {
        const auto event = find(events, handle);
        if (event->stream) {
            poll(event->stream, event->position);
        }
    });
}

EXPORT CUresult cuEventSynchronize(CUevent handle) {
    return call(__func__, Needs::context, [&] {
        if (const auto event = find(events, handle); event->stream && event->stream->done < event->position) {
            trace("cuEventSynchronize");
            wait(event->stream, event->position);
        }
    });
}

// It waits for the event's latest record so far, which may be on another card. Later records do not count.
EXPORT CUresult cuStreamWaitEvent(CUstream stream, CUevent handle, unsigned flags) {
    return call(__func__, Needs::context, [&] {
        require(events.contains(handle), CUDA_ERROR_INVALID_HANDLE);
        require(flags == 0, CUDA_ERROR_NOT_SUPPORTED);
        trace("cuStreamWaitEvent");
        enqueue(stream, [event = *events[handle]](const Card&) {
            return !event.stream || advance(event.stream, event.position) ? 0ns : UNFINISHED;
        });
    });
}

EXPORT CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    return call(__func__, Needs::context, [&] {
        enqueue_pages(stream, to, bytes, [=](const Card&, char* page, u64, u64 len) { std::memset(page, value, len); });
    });
}

EXPORT CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return call(__func__, Needs::context, [&] {
        enqueue_pages(stream, to, bytes,
                      [=](const Card& card, char* page, u64 done, u64 len) { download(card, page, from + done, len); });
    });
}

// With pageable memory the real copies are silently synchronous, so here that is an error.
EXPORT CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
    return call(__func__, Needs::context, [&] {
        require(is_pinned(from, bytes), CUDA_ERROR_NOT_SUPPORTED);
        enqueue_pages(stream, to, bytes, [=](const Card&, char* page, u64 done, u64 len) {
            std::memcpy(page, static_cast<const char*>(from) + done, len);
        });
    });
}

EXPORT CUresult cuMemcpyDtoHAsync_v2(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return call(__func__, Needs::context, [&] {
        require(is_pinned(to, bytes), CUDA_ERROR_NOT_SUPPORTED);
        enqueue_pages(stream, from, bytes, [=](const Card&, char* page, u64 done, u64 len) {
            std::memcpy(static_cast<char*>(to) + done, page, len);
        });
    });
}

// It tells the direction from the addresses.
EXPORT CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    if (from < FIRST_ADDRESS) {
        return cuMemcpyHtoDAsync_v2(to, reinterpret_cast<void*>(from), bytes, stream);
    }
    if (to < FIRST_ADDRESS) {
        return cuMemcpyDtoHAsync_v2(reinterpret_cast<void*>(to), from, bytes, stream);
    }
    return cuMemcpyDtoDAsync_v2(to, from, bytes, stream);
}

bool stand_in_current_card(int* ordinal) {
    return call(__func__, Needs::context, [&] { *ordinal = current().ordinal; }) == CUDA_SUCCESS;
}

bool stand_in_launch(CUstream_st* stream, const Kernel& kernel) {
    const auto work = [kernel](const Card& card) {
        const auto locate = [&](u64 address, u64 bytes) {
            const u64 len = std::min(bytes, PAGE - address % PAGE);
            return std::span(translate(card, address, len), len);
        };
        return kernel(locate) ? 0ns : UNFINISHED;
    };
    return call(__func__, Needs::context, [&] { enqueue(stream, work); }) == CUDA_SUCCESS;
}

bool stand_in_wait_for_card() {
    return call(__func__, Needs::context, wait_for_card) == CUDA_SUCCESS;
}
