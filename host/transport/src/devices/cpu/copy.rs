//! The inner loops of host copies.

use std::ops::Range;
use std::ptr;

use rdt_core::tensor::CopyPlan;

/// How a copy treats the caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stores {
    /// The target ends up in cache, at the price of reading it first.
    Cached,
    /// Whole lines go straight to memory.
    Streaming,
}

/// Copies the logical bytes in `range` of a copy plan.
///
/// # Safety
/// Those runs must be readable from `from` and writable from `to`, and must not overlap.
pub(super) unsafe fn copy(copy_plan: &CopyPlan, range: Range<u64>, from: *const u8, to: *mut u8, stores: Stores) {
    /// A length that the compiler knows becomes one move, where a call would cost ten.
    unsafe fn elements<const RUN: usize>(copy_plan: &CopyPlan, range: Range<u64>, from: *const u8, to: *mut u8) {
        copy_plan.for_each(range, |source, target, len| {
            let source = from.wrapping_add(source as usize);
            let target = to.wrapping_add(target as usize);
            // SAFETY: the caller's promise.
            unsafe {
                if len as usize == RUN {
                    ptr::copy_nonoverlapping(source, target, RUN);
                } else {
                    ptr::copy_nonoverlapping(source, target, len as usize);
                }
            }
        });
    }

    // SAFETY: the caller's promise, and each vector routine runs only where its instructions were detected.
    unsafe {
        match copy_plan.run {
            _ if copy_plan.axes.is_empty() && stores == Stores::Cached => ptr::copy_nonoverlapping(
                from.wrapping_add((copy_plan.from.offset + range.start) as usize),
                to.wrapping_add((copy_plan.to.offset + range.start) as usize),
                (range.end - range.start) as usize,
            ),
            1 => elements::<1>(copy_plan, range, from, to),
            2 => elements::<2>(copy_plan, range, from, to),
            4 => elements::<4>(copy_plan, range, from, to),
            8 => elements::<8>(copy_plan, range, from, to),
            #[cfg(target_arch = "x86_64")]
            x86::SHORTEST_RUN.. if stores == Stores::Streaming && is_x86_feature_detected!("avx") => {
                x86::stream(copy_plan, range, from, to);
            }
            _ => elements::<16>(copy_plan, range, from, to),
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::cell::RefCell;
    use std::ops::Range;
    use std::ptr;
    use std::sync::LazyLock;
    use std::time::Instant;

    use rdt_core::tensor::CopyPlan;

    use crate::devices::cpu::tuning::Tuner;

    const LINE: usize = 64;
    /// Shorter runs are mostly partial lines, which streaming stores make slower.
    pub const SHORTEST_RUN: u64 = 256;
    /// A core waits less for memory when it reads several pages in turns than when it reads one after another.
    const PIECES: usize = 4;
    const LONGEST_PIECE: usize = 4096;
    /// How much of a piece is copied in one turn.
    const TURN: usize = 4 * LINE;
    /// AMD's cores copy runs of a few pages faster if the next are prefetched into the second cache, not the first.
    const SCATTERED_RUNS: Range<u64> = 4096..256 << 10;
    /// Runs shorter than this are over so soon that the prefetch must be this many more of them ahead.
    const SHORT_RUN: u64 = 2048;
    const RUNS_AHEAD: u64 = 3 * PIECES as u64;
    static IS_AMD: LazyLock<bool> = LazyLock::new(|| __cpuid(0).ebx.to_le_bytes() == *b"Auth");

    /// The order in which the lines of a group's pieces are read.
    #[derive(Clone, Copy)]
    struct Order {
        /// How much of a piece is copied before the next piece has its turn.
        turn: usize,
        prefetches: bool,
    }

    const IN_TURNS: Order = Order { turn: TURN, prefetches: true };
    const PAGE_BY_PAGE: Order = Order { turn: LONGEST_PIECE, prefetches: true };
    /// For long runs these differ by a fifth, and which is fastest depends on the core, whose model a VM may hide.
    const ORDERS: [Order; 3] = [IN_TURNS, PAGE_BY_PAGE, Order { turn: TURN, prefetches: false }];
    const LONG_RUN: u64 = SCATTERED_RUNS.end;

    thread_local! {
        static TUNER: RefCell<Tuner<{ ORDERS.len() }>> = const { RefCell::new(Tuner::new()) };
    }

    /// Whole lines of a run's target, and their source, with the partial lines before and after them.
    #[derive(Clone, Copy)]
    struct Piece {
        from: *const u8,
        to: *mut u8,
        len: usize,
        head: usize,
        tail: usize,
    }

    type Group = [Piece; PIECES];
    const EMPTY: Group = [Piece { from: ptr::null(), to: ptr::null_mut(), len: 0, head: 0, tail: 0 }; PIECES];

    /// # Safety
    /// As for [`super::copy`], and the CPU has AVX.
    #[target_feature(enable = "avx")]
    pub unsafe fn stream(copy_plan: &CopyPlan, range: Range<u64>, from: *const u8, to: *mut u8) {
        let bytes = range.end - range.start;
        if copy_plan.run.min(bytes) >= LONG_RUN {
            return TUNER.with_borrow_mut(|tuner| {
                tuner.run(|way| {
                    let start = Instant::now();
                    // SAFETY: the caller's promise.
                    unsafe { stream_with::<_MM_HINT_T0>(copy_plan, range, from, to, ORDERS[way]) };
                    start.elapsed().as_secs_f32() / bytes as f32
                });
            });
        }
        // Some of AMD's cores lose a fifth of their speed on whole pages in turns.
        let order = if copy_plan.run >= LONGEST_PIECE as u64 && *IS_AMD { PAGE_BY_PAGE } else { IN_TURNS };
        // SAFETY: the caller's promise.
        unsafe {
            if *IS_AMD && SCATTERED_RUNS.contains(&copy_plan.run) {
                stream_with::<_MM_HINT_T1>(copy_plan, range, from, to, order);
            } else {
                stream_with::<_MM_HINT_T0>(copy_plan, range, from, to, order);
            }
        }
    }

    #[target_feature(enable = "avx")]
    unsafe fn stream_with<const HINT: i32>(
        copy_plan: &CopyPlan,
        range: Range<u64>,
        from: *const u8,
        to: *mut u8,
        order: Order,
    ) {
        // The hardware cannot guess where the next runs start, so each group is copied once the next is known.
        let stride = copy_plan.axes.last().filter(|_| copy_plan.run < SHORT_RUN && copy_plan.from.index.is_none());
        let ahead = stride.map_or(0, |axis| axis.from.wrapping_mul(RUNS_AHEAD) as usize);
        let mut waiting = EMPTY;
        let mut next = EMPTY;
        let mut count = 0;
        copy_plan.for_each(range, |source, target, len| {
            let from = from.wrapping_add(source as usize);
            let to = to.wrapping_add(target as usize);
            let len = len as usize;
            let mut at = 0;
            while at < len {
                let head = (to.addr().wrapping_add(at).wrapping_neg() % LINE).min(len - at);
                let start = at + head;
                let rest = len - at - head;
                let lines = LONGEST_PIECE.min(rest - rest % LINE);
                let tail = if rest - lines < LINE { rest - lines } else { 0 };
                next[count] =
                    Piece { from: from.wrapping_add(start), to: to.wrapping_add(start), len: lines, head, tail };
                // A partial line is read before it is written, and a store that waits for that holds up the rest.
                for (edge, _) in [(at, head), (start + lines, tail)].into_iter().filter(|&(_, len)| len > 0) {
                    _mm_prefetch::<_MM_HINT_T0>(from.wrapping_add(edge).cast());
                    _mm_prefetch::<_MM_HINT_T0>(to.wrapping_add(edge).cast());
                }
                (at, count) = (start + lines + tail, count + 1);
                if count == PIECES {
                    // SAFETY: the pieces make up the runs, for which the caller has promised.
                    unsafe { stream_group::<HINT>(&waiting, &next, ahead, order) };
                    (waiting, count) = (next, 0);
                }
            }
        });
        next[count..].copy_from_slice(&EMPTY[count..]);
        // SAFETY: as above.
        unsafe {
            stream_group::<HINT>(&waiting, &next, 0, order);
            stream_group::<HINT>(&next, &next, 0, order);
        }
        // Streaming stores are not ordered with the store that will say "done" (rule 3).
        _mm_sfence();
    }

    /// Copies `group`, and prefetches what lies `ahead` bytes past the sources of `next`.
    #[target_feature(enable = "avx")]
    unsafe fn stream_group<const HINT: i32>(group: &Group, next: &Group, ahead: usize, order: Order) {
        let Order { turn, prefetches } = order;
        let longest = group.iter().fold(0, |longest, piece| piece.len.max(longest));
        for start in (0..longest).step_by(turn) {
            for (piece, next) in group.iter().zip(next) {
                let mut at = start;
                let end = piece.len.min(start + turn);
                while at < end {
                    if prefetches {
                        _mm_prefetch::<HINT>(next.from.wrapping_add(ahead).wrapping_add(at).cast());
                    }
                    // SAFETY: this line is in the piece, whose target is aligned.
                    unsafe {
                        let halves = [0, 32].map(|half| _mm256_loadu_si256(piece.from.add(at + half).cast()));
                        _mm256_stream_si256(piece.to.add(at).cast(), halves[0]);
                        _mm256_stream_si256(piece.to.add(at + 32).cast(), halves[1]);
                    }
                    at += LINE;
                }
            }
        }
        for &Piece { from, to, len, head, tail } in group {
            // SAFETY: the head ends where the whole lines start, and the tail starts where they end.
            unsafe {
                if head > 0 {
                    ptr::copy_nonoverlapping(from.sub(head), to.sub(head), head);
                }
                if tail > 0 {
                    ptr::copy_nonoverlapping(from.add(len), to.add(len), tail);
                }
            }
        }
    }
}
