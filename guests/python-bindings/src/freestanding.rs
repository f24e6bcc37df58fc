//! What `std` would bring. Memory comes from the libc that Python uses, as do the lists that the host returns.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::arch::wasm32::unreachable;

unsafe extern "C" {
    safe fn malloc(size: usize) -> *mut u8;
    fn realloc(block: *mut u8, size: usize) -> *mut u8;
    fn free(block: *mut u8);
}

struct Libc;

#[global_allocator]
static ALLOCATOR: Libc = Libc;

// SAFETY: libc aligns to 16 bytes, and no type here needs more.
unsafe impl GlobalAlloc for Libc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        malloc(layout.size())
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the caller has it from `alloc` or `cabi_realloc`.
        unsafe { free(block) }
    }

    unsafe fn realloc(&self, block: *mut u8, _: Layout, size: usize) -> *mut u8 {
        // SAFETY: as in `dealloc`.
        unsafe { realloc(block, size) }
    }
}

/// Makes room for what the host returns. Nothing frees an empty list.
#[unsafe(no_mangle)]
unsafe extern "C" fn cabi_realloc(old: *mut u8, old_size: usize, align: usize, size: usize) -> *mut u8 {
    let block = match (old_size, size) {
        (0, 0) => core::ptr::without_provenance_mut(align),
        (0, _) => malloc(size),
        // SAFETY: a block that has a size came from this function.
        _ => unsafe { realloc(old, size) },
    };
    if block.is_null() { unreachable() } else { block }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unreachable()
}
