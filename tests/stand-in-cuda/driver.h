// What the parts of the stand-in share. One lock, which `call` takes, guards all of it.
#pragma once

#ifdef STAND_IN_WITH_REAL_HEADER
#include <cuda.h>
#else
#include "abi.h"
#endif

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#define EXPORT extern "C" __attribute__((visibility("default")))

using u64 = unsigned long long;

// A card, which is also its primary context.
struct CUctx_st {
    // Its number in this process, and in the machine.
    int ordinal = 0;
    int identity = 0;
    int retained = 0;
    unsigned flags = 0;
    // Whether work has been queued since the context was made.
    bool has_worked = false;
    u64 allocated = 0;
    // The file in which a machine's processes keep their shares of its memory, and this one's place there.
    int shares = -1;
    long slot = 0;
    // Once work has faulted, nothing more runs, and every call in the context gives this.
    CUresult fault = CUDA_SUCCESS;
};

namespace stand_in {

using Card = CUctx_st;

// State that is never destroyed, because threads may still call in while the process exits.
template <class T> T& forever() {
    return *new T();
}

// driver.cpp

// Thrown to end a call, or queued work, with an error.
struct Failure {
    CUresult code;
};

inline void require(bool holds, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
    if (!holds) {
        throw Failure{otherwise};
    }
}

enum class Needs { nothing, init, context };

// Runs the body of an entry point, unless what it needs is missing or it is the call that was chosen to fail.
CUresult call(const char* name, Needs needs, const std::function<void()>& body);
// Lets other threads call in for a while.
void sleep_unlocked(std::chrono::nanoseconds time);
// Adds a line to STAND_IN_CUDA_LOG.
void log(const std::string& news);
// Adds a call to STAND_IN_CUDA_TRACE.
void trace(const char* name);
int this_host();
int version();
bool has_rdma();
// The values of STAND_IN_CUDA_FABRIC.
enum class Fabric { unsupported, without_channel, usable };
Fabric fabric();
// A seeded number below `bound`.
u64 roll(u64 bound);
u64 card_bytes();
Card& card(int ordinal);
// These take identities. The driver says whether one card has access to another, but not whether it reads right.
bool has_access(int reader, int source);
bool reads_wrong(int reader, int source);
bool is_prohibited(int identity);
// Fails for a card that this process does not see.
int ordinal_of(int identity);

// Handles, mappings and allocations that have not been given back.
extern long live_resources;

// contexts.cpp

Card* current_or_none();
// Only for calls that need a context.
Card& current();

// capacity.cpp

// Fails unless the card has that much free.
void take_memory(Card& card, u64 bytes);
void give_back_memory(Card& card, u64 bytes);

// memory.cpp

constexpr u64 PAGE = 2 << 20;
// Not a canonical address, so the host faults on every device pointer.
constexpr u64 FIRST_ADDRESS = 1ull << 62;
constexpr u64 PAGES = 1 << 25;

struct Page {
    char* host;
    u64 bytes; // from the page's start to the end of its mapping
    u64 cards; // one bit for each card that has access
};

extern Page* pages;

// Where `bytes` bytes of one mapping lie on the host, if `by` has access to them.
inline char* translate(const Card& by, u64 address, u64 bytes) {
    const u64 number = (address - FIRST_ADDRESS) / PAGE, offset = address % PAGE;
    require(number < PAGES && pages != nullptr, CUDA_ERROR_ILLEGAL_ADDRESS);
    const Page& page = pages[number];
    require((page.cards >> by.ordinal & 1) && offset + bytes <= page.bytes, CUDA_ERROR_ILLEGAL_ADDRESS);
    return page.host + offset;
}

bool is_pinned(const void* host, u64 bytes);

// A mapped slab or an allocation. It is empty for any other address.
struct Region {
    u64 start = 0;
    u64 bytes = 0;
    // That of the card that it lies on.
    int ordinal = 0;
    bool is_slab = false;
    bool is_for_rdma = false;
    unsigned handle_types = 0;
};

Region region_at(u64 address);

// streams.cpp

// Runs late, and gives the time for which it then holds up its stream.
using Work = std::function<std::chrono::nanoseconds(const Card&)>;

void enqueue(CUstream stream, Work work);
// Waits for all work on the current card.
void wait_for_card();

} // namespace stand_in
