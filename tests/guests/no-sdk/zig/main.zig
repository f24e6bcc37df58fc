//! A workload from the WIT alone: one actor makes a tensor, and one on another worker reports its checksum.

const std = @import("std");
const host = @import("host.zig");
const Handle = host.Handle;
const ask = host.ask;

const none: [*]const Handle = &[0]Handle{};

/// Holds the strings and lists that the host returns, until the next call.
var arena: std.heap.ArenaAllocator = .init(std.heap.wasm_allocator);

export fn cabi_realloc(old: ?[*]u8, old_size: usize, _: usize, size: usize) [*]u8 {
    const bytes = arena.allocator().alignedAlloc(u8, .@"8", size) catch @trap();
    if (old) |kept| @memcpy(bytes.ptr, kept[0..@min(old_size, size)]);
    return bytes.ptr;
}

/// The host reads it after `run` has returned.
var outcome: host.Result(Handle) = undefined;

export fn @"rdt:host/guest@1.1.0#run"(call: Handle) *host.Result(Handle) {
    defer host.@"[resource-drop]call"(call);
    defer _ = arena.reset(.retain_capacity);
    outcome = if (dispatch(call)) |value|
        .{ .failed = false, .payload = .{ .ok = value } }
    else |_|
        .{ .failed = true, .payload = .{ .err = host.last_error } };
    return &outcome;
}

fn dispatch(call: Handle) !Handle {
    var text: host.List(u8) = undefined;
    host.@"[method]call.name"(call, &text);
    const name = text.items();
    if (std.mem.eql(u8, name, "main")) return drive();
    if (std.mem.eql(u8, name, "Node")) return pack(&.{});
    if (std.mem.eql(u8, name, "make")) return make();
    if (std.mem.eql(u8, name, "check")) return check(call);
    const message = "this workload has no such class or method";
    host.last_error = host.@"[constructor]error"("invalid", "invalid".len, message, message.len);
    return error.Host;
}

/// Only this workload reads its values, and they hold nothing but tensors, so they need no payload.
fn pack(tensors: []const Handle) !Handle {
    return ask(Handle, host.@"[static]value.pack", .{ "", 0, tensors.ptr, tensors.len, none, 0, none, 0 });
}

/// The driver drops no handle, since the run ends when it returns.
fn drive() !Handle {
    _ = try ask(u32, host.@"start-workers", .{ 2, false, 0 });
    const empty = try pack(&.{});
    const a = try ask(Handle, host.spawn, .{ "Node", "Node".len, empty, none, 0, false, 0 });
    const b = try ask(Handle, host.spawn, .{ "Node", "Node".len, empty, none, 0, false, 0 });

    const made = try ask(Handle, host.invoke, .{ a, "make", "make".len, empty, none, 0, false, 0 });
    const checked = try ask(Handle, host.invoke, .{ b, "check", "check".len, empty, &[_]Handle{made}, 1, false, 0 });
    const op = try ask(Handle, host.@"[method]ref.fetch", .{ checked, false, 0 });
    _ = try ask(host.List(u32), host.wait, .{ &[_]Handle{op}, 1, 1, false, 0 });
    try ask(void, host.@"[method]op.status", .{op});
    return empty;
}

fn make() !Handle {
    const tensor = try ask(Handle, host.allocate, .{ "U8", "U8".len, &[_]u64{1 << 20}, 1, false, 0 });
    defer host.@"[resource-drop]tensor"(tensor);
    try ask(void, host.@"[method]tensor.fill", .{ tensor, 7, 0 });
    return pack(&.{tensor});
}

fn check(call: Handle) !Handle {
    const value = (try ask(host.List(Handle), host.@"[method]call.fetched", .{call})).items()[0];
    defer host.@"[resource-drop]value"(value);
    const tensor = (try ask(host.List(Handle), host.@"[method]value.tensors", .{value})).items()[0];
    defer host.@"[resource-drop]tensor"(tensor);

    const checksum = try ask(u64, host.@"[method]tensor.checksum", .{tensor});
    const json = "\"" ++ std.fmt.hex(@byteSwap(checksum)) ++ "\"";
    try ask(void, host.@"set-result", .{ "checksum", "checksum".len, json, json.len });
    return pack(&.{});
}
