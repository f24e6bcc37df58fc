// Casts, reductions and block scaling. They give the bits of rdt_core::numeric, which explains the formats' tricks.
// This file is compiled as if it followed kernels.cu.

// The numbers of rdt_core's `Dtype` and `Reduction`.
enum : u32 { U8, BOOL, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64, E4M3 = 17, E5M2 };
enum : u32 { CAST, SUM, PROD, MIN, MAX, AVG };

// The elements that a thread takes together, and that a block takes at a time. ../formulas.rs has the same figures.
constexpr u32 GROUP = 8;
constexpr u64 FORMULA_TILE = GROUP * THREADS * 2;

constexpr u32 SIGN = 1u << 31, INFINITE = 0x7f800000, QUIET = 1 << 22, THE_NAN = INFINITE | QUIET;

// A view, whose addresses are the `from` side of its part.
struct Term {
    Part part;
    u64 dtype, size;
};

struct Formula {
    u64 terms, count; // the address and number of the operands, which the target follows
    u64 elements, reduction, divisor;
    u64 is_grouped; // all its dtypes accumulate in F32, and each group of each view is aligned and in one run
    u64 first_tile;
};

template <u32 MANTISSA, u32 BIAS> INLINE u32 widen(u32 magnitude) {
    const float least = __uint_as_float((128 - BIAS - MANTISSA) << 23);
    const u32 subnormal = __float_as_uint(__fmul_rn(static_cast<float>(magnitude), least));
    return magnitude >> MANTISSA == 0 ? subnormal : (magnitude << (23 - MANTISSA)) + ((127 - BIAS) << 23);
}

INLINE u32 round_off(u32 bits, u32 shift) {
    return (bits + (1 << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

template <u32 MANTISSA, u32 BIAS> INLINE u32 narrow(u32 magnitude, u32 largest) {
    constexpr u32 SHIFT = 23 - MANTISSA, ANCHOR = (128 - BIAS + SHIFT) << 23;
    const u32 subnormal = __float_as_uint(__fadd_rn(__uint_as_float(magnitude), __uint_as_float(ANCHOR))) - ANCHOR;
    const u32 normal = round_off(magnitude - ((127 - BIAS) << 23), SHIFT);
    return magnitude < (128 - BIAS) << 23 ? subnormal : normal < largest ? normal : largest;
}

INLINE bool is_nan(u32 bits) {
    return (bits & ~SIGN) > INFINITE;
}

// Values are kept as the bits of F32s, because the card's arithmetic and conversions drop a NaN's payload.
template <u32 DTYPE> INLINE u32 decode(u32 bits) {
    if constexpr (DTYPE == F16) {
        const u32 magnitude = bits & 0x7fff;
        const u32 special = magnitude << 13 | INFINITE | (magnitude > 0x7c00 ? QUIET : 0);
        return (bits << 16 & SIGN) | (magnitude >= 0x7c00 ? special : widen<10, 15>(magnitude));
    } else if constexpr (DTYPE == E5M2) {
        return decode<F16>(bits << 8);
    } else if constexpr (DTYPE == E4M3) {
        const u32 magnitude = bits & 0x7f;
        return (bits << 24 & SIGN) | (magnitude == 0x7f ? 0x7ff00000 : widen<3, 7>(magnitude));
    } else {
        return DTYPE == BF16 ? bits << 16 : bits;
    }
}

template <u32 DTYPE> INLINE u32 encode(u32 bits) {
    const u32 sign = bits & SIGN, magnitude = bits & ~SIGN;
    if constexpr (DTYPE == F16) {
        return sign >> 16 | (is_nan(bits) ? 0x7e00 | (magnitude >> 13 & 0x3ff) : narrow<10, 15>(magnitude, 0x7c00));
    } else if constexpr (DTYPE == E5M2) {
        return sign >> 24 | (is_nan(bits) ? 0x7f : narrow<2, 15>(magnitude, 0x7c));
    } else if constexpr (DTYPE == E4M3) {
        return sign >> 24 | (is_nan(bits) ? 0x7f : narrow<3, 7>(magnitude, 0x7e));
    } else if constexpr (DTYPE == BF16) {
        return is_nan(bits) ? 0x7fc0 : round_off(bits, 16);
    } else {
        return bits;
    }
}

template <u32 DTYPE> struct Format {
    static constexpr u32 NUMBER = DTYPE, BITS = DTYPE == F32 ? 32 : DTYPE >= E4M3 ? 8 : 16;
};

// For a dtype that accumulates in F32.
template <class Visit> INLINE void with_format(u64 dtype, Visit visit) {
    switch (dtype) {
    case F32: visit(Format<F32>{}); break;
    case BF16: visit(Format<BF16>{}); break;
    case F16: visit(Format<F16>{}); break;
    case E4M3: visit(Format<E4M3>{}); break;
    default: visit(Format<E5M2>{}); break;
    }
}

INLINE u32 to_f32(u64 dtype, u64 bits) {
    if (dtype == F64) {
        const double value = __longlong_as_double(bits);
        return value != value ? (bits >> 32 & SIGN) | THE_NAN | (bits >> 29 & 0x7fffff)
                              : __float_as_uint(static_cast<float>(value));
    }
    u32 wide = 0;
    with_format(dtype, [&](auto format) { wide = decode<format.NUMBER>(bits); });
    return wide;
}

INLINE u64 from_f32(u64 dtype, u32 bits) {
    if (dtype == F64) {
        return is_nan(bits) ? static_cast<u64>(bits & SIGN) << 32 | 0x7ff8ull << 48 | (bits & 0x7fffffull) << 29
                            : __double_as_longlong(__uint_as_float(bits));
    }
    u32 narrowed = 0;
    with_format(dtype, [&](auto format) { narrowed = encode<format.NUMBER>(bits); });
    return narrowed;
}

// A NaN wins, and -0 is less than 0.
template <class Bits, class Float> INLINE Bits extreme(bool is_max, Bits one, Float a, Bits other, Float b) {
    return a == b ? (is_max ? one & other : one | other) : (is_max ? a > b : a < b) || a != a ? one : other;
}

INLINE u32 fold_f32(u64 reduction, u32 one, u32 other) {
    const float a = __uint_as_float(one), b = __uint_as_float(other);
    return reduction == MIN || reduction == MAX ? extreme(reduction == MAX, one, a, other, b)
                                                : __float_as_uint(reduction == PROD ? __fmul_rn(a, b) : __fadd_rn(a, b));
}

INLINE u32 finish_f32(u32 sum, u64 divisor) {
    sum = divisor > 1 ? __float_as_uint(__fdiv_rn(__uint_as_float(sum), static_cast<float>(static_cast<u32>(divisor)))) : sum;
    return is_nan(sum) ? THE_NAN : sum;
}

INLINE u64 fold_f64(u64 reduction, u64 one, u64 other) {
    const double a = __longlong_as_double(one), b = __longlong_as_double(other);
    return reduction == MIN || reduction == MAX ? extreme(reduction == MAX, one, a, other, b)
                                                : __double_as_longlong(reduction == PROD ? a * b : a + b);
}

INLINE u64 fold_integers(u64 reduction, const Term& term, u64 a, u64 b) {
    if (term.dtype == BOOL) {
        return reduction == PROD || reduction == MIN ? a && b : a || b;
    }
    const bool is_signed = term.dtype != U8 && term.dtype % 2 == 0;
    const u64 sign = is_signed ? 1ull << (8 * term.size - 1) : 0;
    return reduction == SUM ? a + b : reduction == PROD ? a * b : ((a ^ sign) < (b ^ sign)) == (reduction == MIN) ? a : b;
}

// One element, which need not be aligned.
INLINE u64 load(const Term& term, u64 element) {
    const u64 address = locate(term.part, element * term.size).from;
    u64 bits = 0;
    switch (address % 8 & (term.size - 1) ? 0 : term.size) {
    case 8: return *memory<const u64>(address);
    case 4: return *memory<const u32>(address);
    case 2: return *memory<const u16>(address);
    }
#pragma unroll 1
    for (u32 byte = 0; byte < term.size; ++byte) {
        bits |= static_cast<u64>(*memory<const u8>(address + byte)) << 8 * byte;
    }
    return bits;
}

INLINE void store(const Term& term, u64 element, u64 bits) {
    const u64 address = locate(term.part, element * term.size).from;
    switch (address % 8 & (term.size - 1) ? 0 : term.size) {
    case 8: *memory<u64>(address) = bits; return;
    case 4: *memory<u32>(address) = bits; return;
    case 2: *memory<u16>(address) = bits; return;
    }
#pragma unroll 1
    for (u32 byte = 0; byte < term.size; ++byte) {
        *memory<u8>(address + byte) = bits >> 8 * byte;
    }
}

INLINE void evaluate_element(const Formula& formula, const Term* terms, u64 element) {
    const Term& target = terms[formula.count];
    const bool is_f32 = formula.reduction == CAST || (target.dtype >= F16 && target.dtype != F64);
    u64 sum = 0;
#pragma unroll 1
    for (u64 number = 0; number < formula.count; ++number) {
        const u64 bits = load(terms[number], element);
        const u64 value = is_f32 ? to_f32(terms[number].dtype, bits) : bits;
        sum = number == 0           ? value
              : is_f32              ? fold_f32(formula.reduction, sum, value)
              : target.dtype == F64 ? fold_f64(formula.reduction, sum, value)
                                    : fold_integers(formula.reduction, target, sum, value);
    }
    if (is_f32) {
        sum = from_f32(target.dtype, formula.reduction == CAST ? sum : finish_f32(sum, formula.divisor));
    } else if (target.dtype == F64) {
        const double mean = __longlong_as_double(sum) / static_cast<u32>(formula.divisor);
        sum = mean != mean ? 0x7ff8ull << 48 : __double_as_longlong(mean);
    }
    store(target, element, sum);
}

// A group of elements of this many bits, as the words that one or two accesses move.
template <u32 BITS> struct alignas(BITS == 8 ? 8 : 16) Packed {
    u32 words[BITS / 4];
};

INLINE void load_group(const Term& term, u64 element, u32 (&values)[GROUP]) {
    const u64 address = locate(term.part, element * term.size).from;
    with_format(term.dtype, [&](auto format) {
        constexpr u32 BITS = format.BITS;
        const Packed<BITS> packed = *memory<const Packed<BITS>>(address);
#pragma unroll
        for (u32 k = 0; k < GROUP; ++k) {
            values[k] = decode<format.NUMBER>(packed.words[k * BITS / 32] >> k * BITS % 32 & ~0u >> (32 - BITS));
        }
    });
}

INLINE void store_group(const Term& term, u64 element, const u32 (&values)[GROUP]) {
    const u64 address = locate(term.part, element * term.size).from;
    with_format(term.dtype, [&](auto format) {
        constexpr u32 BITS = format.BITS;
        Packed<BITS> packed = {};
#pragma unroll
        for (u32 k = 0; k < GROUP; ++k) {
            packed.words[k * BITS / 32] |= encode<format.NUMBER>(values[k]) << k * BITS % 32;
        }
        *memory<Packed<BITS>>(address) = packed;
    });
}

INLINE void evaluate_group(const Formula& formula, const Term* terms, u64 element) {
    u32 sums[GROUP] = {};
#pragma unroll 1
    for (u64 number = 0; number < formula.count; ++number) {
        u32 values[GROUP];
        load_group(terms[number], element, values);
#pragma unroll
        for (u32 k = 0; k < GROUP; ++k) {
            sums[k] = number == 0 ? values[k] : fold_f32(formula.reduction, sums[k], values[k]);
        }
    }
    if (formula.reduction != CAST) {
#pragma unroll
        for (u32 k = 0; k < GROUP; ++k) {
            sums[k] = finish_f32(sums[k], formula.divisor);
        }
    }
    store_group(terms[formula.count], element, sums);
}

extern "C" __global__ void rdt_evaluate(u64 formulas, u64 count, u64 tiles) {
    for (u64 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        const Formula formula = entry_of_tile(memory<const Formula>(formulas, count), count, tile);
        const Term* terms = memory<const Term>(formula.terms, formula.count + 1);
        const u64 begin = (tile - formula.first_tile) * FORMULA_TILE;
        const u64 end = least(begin + FORMULA_TILE, formula.elements);
        const u64 ragged = formula.is_grouped ? end - end % GROUP : begin;
#pragma unroll 1
        for (u64 element = begin + threadIdx.x * GROUP; element < ragged; element += THREADS * GROUP) {
            evaluate_group(formula, terms, element);
        }
#pragma unroll 1
        for (u64 element = ragged + threadIdx.x; element < end; element += THREADS) {
            evaluate_element(formula, terms, element);
        }
    }
}

// `Blocks` of rdt_core::numeric.
struct Blocks {
    u64 matrices, rows, columns, height, width;
};

// The passes of `rdt_scale`. The scales hold zeros before the first, and magnitudes before the second.
enum : u32 { FIND_LARGEST, MAKE_SCALES, RESCALE };

// `terms` is the address of the source, the scales and the target. A thread takes one column of a band at a time.
extern "C" __global__ void rdt_scale(u64 terms, Blocks blocks, u64 pass) {
    if (blocks.matrices == 0) {
        return;
    }
    const Term *source = memory<const Term>(terms, 3), *scales = source + 1, *target = source + 2;
    const u64 per_matrix = (blocks.rows + blocks.height - 1) / blocks.height;
    const u64 per_band = (blocks.columns + blocks.width - 1) / blocks.width;
    const u64 count = blocks.matrices * per_matrix * (pass == MAKE_SCALES ? per_band : blocks.columns);
    for (u64 item = 1ull * blockIdx.x * THREADS + threadIdx.x; item < count; item += 1ull * gridDim.x * THREADS) {
        const u64 band = item / blocks.columns, column = item % blocks.columns;
        const u64 block = pass == MAKE_SCALES ? item : band * per_band + column / blocks.width;
        u32* scale = memory<u32>(locate(scales->part, 4 * block).from);
        if (pass == MAKE_SCALES) {
            const float largest = __uint_as_float(*scale);
            *scale = finish_f32(__float_as_uint(__fdiv_rn(largest < 1e-4f ? 1e-4f : largest, 448)), 1);
            continue;
        }
        const u64 top = band % per_matrix * blocks.height;
        const u64 first = (band / per_matrix * blocks.rows + top) * blocks.columns + column;
        const u64 end = first + least(blocks.height, blocks.rows - top) * blocks.columns;
        const float stored = pass == RESCALE ? __uint_as_float(*scale) : 1;
        const float factor = target->dtype == E4M3 ? __fdiv_rn(1, stored) : stored;
        u32 largest = 0;
#pragma unroll 1
        for (u64 element = first; element < end; element += blocks.columns) {
            const u32 value = to_f32(source->dtype, load(*source, element));
            largest = (value & ~SIGN) > largest ? value & ~SIGN : largest;
            if (pass == RESCALE) {
                const u32 scaled = finish_f32(__float_as_uint(__fmul_rn(__uint_as_float(value), factor)), 1);
                store(*target, element, from_f32(target->dtype, scaled));
            }
        }
        if (pass == FIND_LARGEST) {
            atomicMax(scale, largest);
        }
    }
}
