// How much of each card's memory is in use, by this process and by the others of its machine.
//
// Processes keep their shares as locks on ranges of one empty file for each card, because the kernel drops a killed
// process's locks. Byte 0 gives them turns. Each has a slot, and locks its first byte and one more for each in use.

#include "driver.h"
#include "settings.h"

#include <fcntl.h>

#include <cerrno>
#include <filesystem>

namespace stand_in {
namespace {

constexpr off_t SLOT = 1ll << 48;
constexpr off_t END = SLOT << 14;

bool set_lock(int file, int command, short type, off_t start, off_t len) {
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = len, .l_pid = 0};
    while (fcntl(file, command, &range) != 0) {
        if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

// The shares of other processes whose slots lie in a range. The kernel names any one lock in it.
u64 shares_between(int file, off_t start, off_t end) {
    struct flock found = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = end - start, .l_pid = 0};
    if (start >= end || fcntl(file, F_GETLK, &found) != 0 || found.l_type == F_UNLCK) {
        return 0;
    }
    const u64 own = found.l_len - 1;
    return own + shares_between(file, start, found.l_start) + shares_between(file, found.l_start + SLOT, end);
}

// Takes a slot at the first call. Gives whether other processes share the card.
bool join_machine(Card& card) {
    static const std::string& machine = *new std::string(settings::text("STAND_IN_CUDA_MACHINE"));
    if (machine.empty() || card.shares >= 0) {
        return card.shares >= 0;
    }
    std::error_code error;
    std::filesystem::create_directories(machine, error);
    const std::string path = machine + "/" + settings::uuid_text(card.identity);
    card.shares = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644);
    require(card.shares >= 0 || (errno != EMFILE && errno != ENFILE), CUDA_ERROR_OUT_OF_MEMORY);
    for (card.slot = SLOT; !set_lock(card.shares, F_SETLK, F_WRLCK, card.slot, 1); card.slot += SLOT) {
        if (card.slot + SLOT == END) {
            settings::refuse("STAND_IN_CUDA_MACHINE");
        }
    }
    return true;
}

u64 free_bytes(Card& card) {
    const u64 used = card.allocated + (join_machine(card) ? shares_between(card.shares, SLOT, END) : 0);
    return used < card_bytes() ? card_bytes() - used : 0;
}

} // namespace

void take_memory(Card& card, u64 bytes) {
    const bool is_shared = join_machine(card);
    if (is_shared) {
        set_lock(card.shares, F_SETLKW, F_WRLCK, 0, 1);
    }
    const bool fits = bytes <= free_bytes(card);
    card.allocated += fits ? bytes : 0;
    if (is_shared) {
        set_lock(card.shares, F_SETLK, F_WRLCK, card.slot, 1 + card.allocated);
        set_lock(card.shares, F_SETLK, F_UNLCK, 0, 1);
    }
    require(fits, CUDA_ERROR_OUT_OF_MEMORY);
}

void give_back_memory(Card& card, u64 bytes) {
    card.allocated -= bytes;
    if (card.shares >= 0) {
        set_lock(card.shares, F_SETLK, F_UNLCK, card.slot + 1 + card.allocated, bytes);
    }
}

} // namespace stand_in

using namespace stand_in;

EXPORT CUresult cuMemGetInfo_v2(size_t* free, size_t* total) {
    return call(__func__, Needs::context, [&] {
        *free = free_bytes(current());
        *total = card_bytes();
    });
}
