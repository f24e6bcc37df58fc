// The text that a host may look for in NCCL's file or its log. check-header.sh finds each in the real library, and
// relies on one whole string to a line.
#pragma once

namespace stand_in_nccl::format {

// Kept whole in the file, where a host reads which CUDA the library needs.
[[gnu::used]] inline constexpr char VERSION[] = "NCCL version 2.27.7+cuda13.0";

constexpr char NO_IB[] = "NET/IB : No device found.";
constexpr char IB_DEVICES[] = "NET/IB : Using%s %s; OOB %s:%s";
constexpr char IB_DEVICE[] = " [%d]%s:%d/%s";
constexpr char VIRTUAL_DEVICE[] = "NET/IB : Made virtual device [%d] name=%s speed=%d ndevs=%d";
constexpr char SOCKET_DEVICES[] = "NET/Socket : Using%s";
constexpr char NETWORK[] = "Using network %s";
constexpr char INIT_COMPLETE[] =
    "%s comm %p rank %d nranks %d cudaDev %d nvmlDev %d busId %lx commId 0x%llx - Init COMPLETE";
constexpr char CHANNELS[] =
    "%d coll channels, %d collnet channels, %d nvls channels, %d p2p channels, %d p2p channels per peer";
constexpr char VIA_P2P[] = "Channel %02d/%01d : %d[%d] -> %d[%d] via P2P/%s%s%s";
constexpr char VIA_SHM[] = "Channel %02d : %d[%d] -> %d[%d] via SHM/%s/%s";
constexpr char SEND_VIA_NET[] = "Channel %02d/%d : %d[%d] -> %d[%d] [send] via NET/%s/%d%s%s%s";
constexpr char RECEIVE_VIA_NET[] = "Channel %02d/%d : %d[%d] -> %d[%d] [receive] via NET/%s/%d%s%s%s";

} // namespace stand_in_nccl::format
