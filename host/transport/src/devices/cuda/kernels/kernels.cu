// The kernels of the cuda device, with those of arithmetic.cu. After a change, run compile.py to make kernels.ptx again.
//
// The stand-in driver runs this file on the host, one thread after another. So threads never wait for each other,
// and device memory is reached only through `memory`, where the stand-in checks each access.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

struct alignas(16) u128 {
    u64 low, high;
};

#ifdef __CUDACC__
#define INLINE __device__ __forceinline__

// `count` values at a device address.
template <class T> INLINE T* memory(u64 address, u64 count = 1) {
    return reinterpret_cast<T*>(address);
}

INLINE u64 nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}
#endif

// mod.rs and ../table.rs have the same figures.
constexpr u32 THREADS = 256;
constexpr u64 TILE = 32 << 10;

constexpr u32 WARP = 32;

// An axis with its stride, in bytes, on each side.
struct Axis {
    u64 len, len_inverse, from, to;
};

// The logical bytes `begin` to `end` of a copy plan. Kernels that take one view use its `from` side.
struct Part {
    u64 from, to;             // the address of each side's offset
    u64 from_index, to_index; // where entry 0 of each index list would lie, or 0 for none
    u64 axes, rank;           // the address and number of the axes, outermost first
    u64 run, run_inverse;
    u64 begin, end;
    u64 width;      // a power of two, up to 16, that divides `begin` and every address, run and stride
    u64 first_tile; // the tiles of the parts before it in its table
};

struct Place {
    u64 from, to;
    u64 left; // the bytes from here to the end of the run
};

INLINE u64 least(u64 a, u64 b) {
    return a < b ? a : b;
}

// Divides `n` in place and gives the remainder. `inverse` is (2^64 - 1) / divisor, which leaves the first guess
// at most one too low. A GPU has no division instruction.
INLINE u64 divide(u64& n, u64 divisor, u64 inverse) {
    const u64 guess = __umul64hi(n, inverse);
    const u64 rest = n - guess * divisor;
    const bool low = rest >= divisor;
    n = guess + low;
    return low ? rest - divisor : rest;
}

INLINE u64 listed(u64 index, u64 position) {
    return index ? *memory<const u64>(index + 8 * position) : position;
}

// The addresses of logical byte `at`.
INLINE Place locate(const Part& part, u64 at) {
    if (part.rank == 0) {
        return {part.from + at, part.to + at, part.run - at};
    }
    const Axis* axes = memory<const Axis>(part.axes, part.rank);
    const u64 skip = divide(at, part.run, part.run_inverse);
    Place place = {part.from + skip, part.to + skip, part.run - skip};
#pragma unroll 1
    for (const Axis* axis = axes + part.rank - 1; axis != axes; --axis) {
        const u64 position = divide(at, axis->len, axis->len_inverse);
        place.from += position * axis->from;
        place.to += position * axis->to;
    }
    place.from += listed(part.from_index, at) * axes->from;
    place.to += listed(part.to_index, at) * axes->to;
    return place;
}

// Copies whole units from `begin` to `end` with one block. A thread has several loads in flight before it stores,
// which is what it takes to fill the memory bus. Each warp takes a stretch of its own, so that a thread's steps are
// short and most stay in one run: narrow units would otherwise spend their time in `locate`.
template <class Unit, int IN_FLIGHT = 4> INLINE void copy_units(const Part& part, u64 begin, u64 end) {
    constexpr u64 STEP = WARP * sizeof(Unit), ROUND = THREADS * sizeof(Unit);
    const u64 stretch = (end - begin + ROUND - 1) / ROUND * STEP;
    begin += threadIdx.x / WARP * stretch;
    end = least(begin + stretch, end);
    Place place = {};
#pragma unroll 1
    for (u64 at = begin + threadIdx.x % WARP * sizeof(Unit); at < end; at += IN_FLIGHT * STEP) {
        Unit units[IN_FLIGHT] = {};
        u64 targets[IN_FLIGHT] = {};
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            if (at + k * STEP < end) {
                place = place.left > STEP ? Place{place.from + STEP, place.to + STEP, place.left - STEP}
                                          : locate(part, at + k * STEP);
                units[k] = *memory<const Unit>(place.from);
                targets[k] = place.to;
            }
        }
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            if (at + k * STEP < end) {
                *memory<Unit>(targets[k]) = units[k];
            }
        }
    }
}

// The last of `count` entries that starts at or before `tile`.
template <class Entry> INLINE Entry entry_of_tile(const Entry* entries, u64 count, u64 tile) {
    while (count > 1) {
        const u64 half = count / 2;
        entries += entries[half].first_tile <= tile ? half : 0;
        count -= half;
    }
    return *entries;
}

extern "C" __global__ void rdt_copy(u64 parts, u64 count, u64 tiles) {
    for (u64 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        const Part part = entry_of_tile(memory<const Part>(parts, count), count, tile);
        const u64 begin = part.begin + (tile - part.first_tile) * TILE;
        const u64 end = least(begin + TILE, part.end);
        const u64 ragged = end & ~(part.width - 1);
        switch (part.width) {
        case 16: copy_units<u128>(part, begin, ragged); break;
        case 8: copy_units<u64>(part, begin, ragged); break;
        case 4: copy_units<u32>(part, begin, ragged); break;
        case 2: copy_units<u16>(part, begin, ragged); break;
        default: copy_units<u8>(part, begin, ragged); break;
        }
        copy_units<u8, 1>(part, ragged, end);
    }
}

// `mix` of rdt_core::pattern.
INLINE u64 mix(u64 word, u64 index) {
    u64 z = word + (index + 1) * 0x9e3779b97f4a7c15ull;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ull;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebull;
    return z ^ (z >> 31);
}

// The eight bytes of a pattern from `position` on.
INLINE u64 pattern_word(u64 key, u64 mask, u64 position) {
    const u32 shift = position % 8 * 8;
    const u64 first = mix(key, position / 8) & mask;
    return shift ? first >> shift | (mix(key, position / 8 + 1) & mask) << (64 - shift) : first;
}

// Calls `visit(at, len)` for this thread's share of the logical words of a part, whose `begin` is a multiple of 8.
// Only the last word of a view is shorter than 8.
template <class Visit> INLINE void for_each_word(const Part& part, Visit visit) {
    for (u64 begin = part.begin + blockIdx.x * TILE; begin < part.end; begin += gridDim.x * TILE) {
        const u64 end = least(begin + TILE, part.end);
#pragma unroll 1
        for (u64 at = begin + threadIdx.x * 8; at < end; at += THREADS * 8) {
            visit(at, static_cast<u32>(least(8, end - at)));
        }
    }
}

template <class Unit, class Visit> INLINE void for_each_unit_of(const Part& part, u64 at, u32 len, Visit visit) {
#pragma unroll 1
    for (u32 done = 0; done < len; done += sizeof(Unit)) {
        const Place place = locate(part, at + done);
        visit(memory<Unit>(place.from), place.to, done * 8);
    }
}

// Calls `visit(pointer, to, shift)` for each of the widest units that make up a logical word.
template <class Visit> INLINE void for_each_unit(const Part& part, u64 at, u32 len, Visit visit) {
    const u64 alignment = part.width | len;
    if (alignment % 8 == 0) {
        for_each_unit_of<u64>(part, at, 8, visit);
    } else if (alignment % 4 == 0) {
        for_each_unit_of<u32>(part, at, len, visit);
    } else if (alignment % 2 == 0) {
        for_each_unit_of<u16>(part, at, len, visit);
    } else {
        for_each_unit_of<u8>(part, at, len, visit);
    }
}

// A logical word, padded with zeros.
INLINE u64 load_word(const Part& part, u64 at, u32 len) {
    u64 word = 0;
    for_each_unit(part, at, len, [&](const auto* unit, u64, u32 shift) { word |= static_cast<u64>(*unit) << shift; });
    return word;
}

// A tally has one slot for each thread of a block, and the host adds them up.
INLINE void add_to_tally(u64 tally, u64 amount) {
    if (amount != 0) {
        atomicAdd(memory<u64>(tally + 8 * threadIdx.x), amount);
    }
}

// Here and below, the `to` side has positions in the pattern. A `mask` of 0 writes zeros.
extern "C" __global__ void rdt_fill(Part part, u64 key, u64 offset, u64 mask) {
    for_each_word(part, [&](u64 at, u32 len) {
        for_each_unit(part, at, len, [&](auto* unit, u64 to, u32) { *unit = pattern_word(key, mask, offset + to); });
    });
}

extern "C" __global__ void rdt_mismatches(Part part, u64 key, u64 offset, u64 mask, u64 tally) {
    u64 count = 0;
    for_each_word(part, [&](u64 at, u32 len) {
        for_each_unit(part, at, len, [&](const auto* unit, u64 to, u32) {
            count += ((*unit ^ pattern_word(key, mask, offset + to)) << (64 - 8 * sizeof(*unit))) != 0;
        });
    });
    add_to_tally(tally, count);
}

extern "C" __global__ void rdt_checksum(Part part, u64 tally) {
    u64 sum = 0;
    for_each_word(part, [&](u64 at, u32 len) { sum += mix(load_word(part, at, len), at / 8); });
    add_to_tally(tally, sum);
}

extern "C" __global__ void rdt_busy(u64 duration) {
    const u64 start = nanoseconds();
    for (u64 spent = 0; spent < duration; spent = nanoseconds() - start) {
        // A sleep may last twice as long as was asked, and at most a millisecond.
        __nanosleep(static_cast<u32>(least((duration - spent) / 2 + 1, 500000)));
    }
}
