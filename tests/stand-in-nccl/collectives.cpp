// What a collective moves and gives. Every rank's input goes round a ring, and each works out its own result.

#include "library.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace stand_in_nccl {
namespace {

using stand_in::Locate;

struct Bfloat16 {
    std::uint16_t bits;

    explicit Bfloat16(float value = 0) {
        const unsigned wide = std::bit_cast<unsigned>(value);
        bits = (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
    }

    explicit operator float() const { return std::bit_cast<float>(unsigned{bits} << 16); }
};

// `input(rank)` is where the part to reduce starts in that rank's input.
template <class Element, class Sum>
void reduce_as(ncclRedOp_t op, int ranks, const std::function<const char*(int)>& input, std::vector<char>& result) {
    for (u64 at = 0; at < result.size(); at += sizeof(Element)) {
        Sum sum{};
        for (int rank = 0; rank < ranks; ++rank) {
            Element element;
            std::memcpy(static_cast<void*>(&element), input(rank) + at, sizeof element);
            const Sum next = static_cast<Sum>(element);
            if (rank == 0 || op == ncclMin || op == ncclMax) {
                sum = rank == 0 || (op == ncclMin) == (next < sum) ? next : sum;
            } else if constexpr (std::is_integral_v<Sum>) {
                sum = static_cast<Sum>(op == ncclProd ? u64(sum) * u64(next) : u64(sum) + u64(next));
            } else {
                sum = op == ncclProd ? sum * next : sum + next;
            }
        }
        sum = op == ncclAvg ? static_cast<Sum>(sum / ranks) : sum;
        const Element element = static_cast<Element>(sum != sum ? std::numeric_limits<Sum>::quiet_NaN() : sum);
        std::memcpy(&result[at], &element, sizeof element);
    }
}

auto reducer(ncclDataType_t type) {
    switch (type) {
    case ncclInt8: return reduce_as<std::int8_t, std::int8_t>;
    case ncclInt32: return reduce_as<std::int32_t, std::int32_t>;
    case ncclUint32: return reduce_as<std::uint32_t, std::uint32_t>;
    case ncclInt64: return reduce_as<std::int64_t, std::int64_t>;
    case ncclUint64: return reduce_as<std::uint64_t, std::uint64_t>;
    case ncclFloat16: return reduce_as<_Float16, float>;
    case ncclFloat32: return reduce_as<float, float>;
    case ncclFloat64: return reduce_as<double, double>;
    case ncclBfloat16: return reduce_as<Bfloat16, float>;
    default: return reduce_as<std::uint8_t, std::uint8_t>;
    }
}

template <class Move> void each_stretch(u64 address, u64 bytes, const Locate& locate, Move move) {
    for (u64 at = 0; at < bytes;) {
        const std::span device = locate(address + at, bytes - at);
        move(at, device);
        at += device.size();
    }
}

} // namespace

u64 size_of(ncclDataType_t type) {
    constexpr u64 SIZES[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
    require(static_cast<u64>(type) < std::size(SIZES), ncclInvalidArgument, "the stand-in does not have that type");
    return SIZES[type];
}

bool Collective::advance(const Channel& channel, const Locate& locate, bool garbles) {
    Pipe &out = channel.own().out, &in = channel.previous().out;
    if (inputs.empty()) {
        inputs.resize(input_bytes * channel.size);
        if (root < 0 || reduces || root == channel.rank) {
            each_stretch(input, input_bytes, locate,
                         [&](u64 at, std::span<char> device) { std::ranges::copy(device, &inputs[at]); });
        }
        held = input_bytes;
    }
    if (garbles) {
        // It waits for nobody, and the next rank's kernel can then end too, with wrong bytes.
        std::memset(inputs.data(), JUNK, inputs.size());
        in.read += inputs.size() - held;
        held = inputs.size();
    }
    while (held < inputs.size() && in.read < in.written) {
        const long long at = in.read % Pipe::BYTES;
        const u64 len = std::min<u64>(inputs.size() - held, std::min(in.written - in.read, Pipe::BYTES - at));
        std::memcpy(&inputs[held], in.ring + at, len);
        in.read += len;
        held += len;
    }
    const u64 due = std::min<u64>(held, inputs.size() - input_bytes);
    while (passed < due && (garbles || out.written < out.read + Pipe::BYTES)) {
        const long long at = out.written % Pipe::BYTES;
        const long long room = garbles ? Pipe::BYTES : out.read + Pipe::BYTES - out.written;
        const u64 len = std::min<u64>(due - passed, std::min(room, Pipe::BYTES - at));
        std::memcpy(out.ring + at, &inputs[passed], len);
        out.written += len;
        passed += len;
    }
    if (held < inputs.size() || passed < due) {
        return false;
    }

    const auto of_rank = [&](int rank) { return &inputs[(channel.rank + channel.size - rank) % channel.size * input_bytes]; };
    std::vector<char> result(output_bytes);
    if (reduces) {
        const u64 skip = output_bytes < input_bytes ? channel.rank * output_bytes : 0;
        reducer(type)(op, channel.size, [&](int rank) { return of_rank(rank) + skip; }, result);
    } else {
        for (u64 part = 0; part < output_bytes / input_bytes; ++part) {
            std::memcpy(&result[part * input_bytes], of_rank(root < 0 ? part : root), input_bytes);
        }
    }
    each_stretch(output, output_bytes, locate,
                 [&](u64 at, std::span<char> device) { std::memcpy(device.data(), &result[at], device.size()); });
    return true;
}

} // namespace stand_in_nccl
