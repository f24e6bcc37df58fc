// Reads the variables that the README lists, for the driver and NVML. A card's identity is its number in the machine.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

namespace stand_in::settings {

using u64 = unsigned long long;

// A page has one access bit for each.
constexpr u64 MOST_CARDS = 64;
constexpr int FIRST_BUS = 0x10;
// A UUID has one byte for the host.
constexpr u64 MOST_HOSTS = 256;

[[noreturn]] inline void refuse(const char* name) {
    std::fprintf(stderr, "stand-in CUDA: %s=%s makes no sense\n", name, std::getenv(name));
    std::abort();
}

inline std::string text(const char* name) {
    const char* value = std::getenv(name);
    return value ? value : "";
}

inline u64 parse(const char* name, const std::string& digits, u64 most = ~0ull) {
    if (digits.empty() || digits.find_first_not_of("0123456789") != std::string::npos) {
        refuse(name);
    }
    const u64 value = std::strtoull(digits.c_str(), nullptr, 10);
    if (value > most) {
        refuse(name);
    }
    return value;
}

inline u64 number(const char* name, u64 otherwise, u64 most = ~0ull) {
    return text(name).empty() ? otherwise : parse(name, text(name), most);
}

// A list of cards' identities, as one bit for each.
inline u64 card_set(const char* name, u64 otherwise = 0) {
    if (text(name).empty()) {
        return otherwise;
    }
    u64 set = 0;
    std::istringstream list(text(name) == "none" ? "" : text(name));
    for (std::string entry; std::getline(list, entry, ',');) {
        set |= 1ull << parse(name, entry, MOST_CARDS - 1);
    }
    return set;
}

inline int host() {
    return static_cast<int>(number("STAND_IN_CUDA_HOST", 0, MOST_HOSTS - 1));
}

// The identities of the cards that no control group hides from this process.
inline std::vector<int> unhidden_cards() {
    const u64 count = number("STAND_IN_CUDA_CARDS", 1, MOST_CARDS), hidden = card_set("STAND_IN_CUDA_HIDDEN");
    std::vector<int> cards;
    for (u64 identity = 0; identity < count; ++identity) {
        if ((hidden >> identity & 1) == 0) {
            cards.push_back(static_cast<int>(identity));
        }
    }
    return cards;
}

inline std::string uuid_text(int identity) {
    char uuid[48];
    std::snprintf(uuid, sizeof uuid, "GPU-7374616e-642d-696e-2063-61726420%02x%02x", host() & 0xff, identity & 0xff);
    return uuid;
}

} // namespace stand_in::settings
