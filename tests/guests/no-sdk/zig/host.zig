//! The part of the WIT that this guest uses, lowered by the canonical ABI.

/// Any resource.
pub const Handle = u32;

/// `list<T>`, or with `u8` a `string`, in memory.
pub fn List(T: type) type {
    return extern struct {
        ptr: [*]const T,
        len: usize,

        pub fn items(list: @This()) []const T {
            return list.ptr[0..list.len];
        }
    };
}

/// `result<T, error>` in memory.
pub fn Result(T: type) type {
    return extern struct { failed: bool, payload: extern union { ok: T, err: Handle } };
}

/// A Zig error carries nothing, so the host's handle waits here.
pub var last_error: Handle = undefined;

/// Calls an import whose last parameter is the place for its result.
pub fn ask(T: type, function: anytype, arguments: anytype) error{Host}!T {
    var result: Result(T) = undefined;
    @call(.auto, function, arguments ++ .{&result});
    if (!result.failed) return result.payload.ok;
    last_error = result.payload.err;
    return error.Host;
}

const Text = [*]const u8;
const Handles = [*]const Handle;

pub extern "rdt:host/errors@1.1.0" fn @"[constructor]error"(Text, usize, Text, usize) Handle;

pub extern "rdt:host/tensors@1.1.0" fn allocate(Text, usize, [*]const u64, usize, bool, Handle, *Result(Handle)) void;
pub extern "rdt:host/tensors@1.1.0" fn @"[method]tensor.fill"(Handle, u64, u64, *Result(void)) void;
pub extern "rdt:host/tensors@1.1.0" fn @"[method]tensor.checksum"(Handle, *Result(u64)) void;
pub extern "rdt:host/tensors@1.1.0" fn @"[resource-drop]tensor"(Handle) void;

pub extern "rdt:host/objects@1.1.0" fn @"[static]value.pack"(Text, usize, Handles, usize, Handles, usize, Handles, usize, *Result(Handle)) void;
pub extern "rdt:host/objects@1.1.0" fn @"[method]value.tensors"(Handle, *Result(List(Handle))) void;
pub extern "rdt:host/objects@1.1.0" fn @"[method]ref.fetch"(Handle, bool, Handle, *Result(Handle)) void;
pub extern "rdt:host/objects@1.1.0" fn @"[method]op.status"(Handle, *Result(void)) void;
pub extern "rdt:host/objects@1.1.0" fn @"[resource-drop]value"(Handle) void;

pub extern "rdt:host/ops@1.1.0" fn wait(Handles, usize, u32, bool, u64, *Result(List(u32))) void;

pub extern "rdt:host/actors@1.1.0" fn @"[method]call.name"(Handle, *List(u8)) void;
pub extern "rdt:host/actors@1.1.0" fn @"[method]call.fetched"(Handle, *Result(List(Handle))) void;
pub extern "rdt:host/actors@1.1.0" fn @"[resource-drop]call"(Handle) void;
pub extern "rdt:host/actors@1.1.0" fn @"start-workers"(u32, bool, Handle, *Result(u32)) void;
pub extern "rdt:host/actors@1.1.0" fn spawn(Text, usize, Handle, Handles, usize, bool, Handle, *Result(Handle)) void;
pub extern "rdt:host/actors@1.1.0" fn invoke(Handle, Text, usize, Handle, Handles, usize, bool, Handle, *Result(Handle)) void;

pub extern "rdt:host/report@1.1.0" fn @"set-result"(Text, usize, Text, usize, *Result(void)) void;
