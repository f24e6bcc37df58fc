// The path between two ranks, and how many channels it has.
//
// Each rank decides from its own settings. Where the real library would go on to hang or to give wrong bytes, ranks
// that disagree get an error.

#include "formats.h"
#include "library.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace stand_in_nccl {
namespace {

// Between cards with NVLink, and on any other path.
constexpr u64 NVLINK_CHANNELS = 32, OTHER_CHANNELS = 2;
// The index of the connections for sends and receives. Collectives have 0.
constexpr int CONNECTION = 1;

// The most channels that sends and receives may use. A bound that is no power of two is rounded up, and so exceeded.
int channel_limit(const Options& options) {
    const u64 most = number("NCCL_MAX_CTAS", 0) > 0 ? number("NCCL_MAX_CTAS", 0) : options.max_ctas;
    const u64 least = std::min(most, number("NCCL_MIN_CTAS", options.min_ctas));
    u64 channels = std::min({NVLINK_CHANNELS, most, number("NCCL_MAX_NCHANNELS", MOST_CHANNELS)});
    channels = std::max({channels, least, number("NCCL_MIN_NCHANNELS", 0)});
    channels = std::min(channels, number("NCCL_MAX_P2P_NCHANNELS", MOST_CHANNELS));
    channels = std::max(channels, number("NCCL_MIN_P2P_NCHANNELS", 1));
    return static_cast<int>(std::bit_ceil(std::min<u64>(channels, MOST_CHANNELS)));
}

Path path_within_host() {
    if (number("NCCL_P2P_DISABLE", 0) == 0 && setting("NCCL_P2P_LEVEL") != "LOC") {
        return Path::peer_to_peer;
    }
    return number("NCCL_SHM_DISABLE", 0) == 0 ? Path::shared_memory : Path::network;
}

u64 host() {
    const std::string id = setting("NCCL_HOSTID");
    return id.empty() ? number("STAND_IN_CUDA_HOST", 0) : std::hash<std::string>()(id);
}

Path path(const End& own, const End& peer) {
    return own.host == peer.host ? own.within_host : Path::network;
}

bool is_hidden(int card) {
    return std::ranges::count(split(setting("STAND_IN_CUDA_HIDDEN"), ','), std::to_string(card)) > 0;
}

// NVML, whose numbers the log has, counts only the cards that the control group shows.
int nvml_number(int card) {
    int shown = 0;
    for (int other = 0; other < card; ++other) {
        shown += !is_hidden(other);
    }
    return shown;
}

} // namespace

End describe_end(const Options& options, int card) {
    const End end{
        .host = host(),
        .card = card,
        .nvml_number = nvml_number(card),
        .within_host = path_within_host(),
        .network = choose_network(options.network, card),
        .channel_limit = channel_limit(options),
    };
    log_info(text(format::NETWORK, end.network.name));
    return end;
}

int agree_on_channels(const End& own, const End& peer) {
    if (own.host == peer.host) {
        require(own.card != peer.card, ncclInvalidUsage, "both ranks are on one card of one host");
    } else {
        require(setting("NCCL_SOCKET_IFNAME") == "lo", ncclSystemError, "the stand-in has no interface but lo");
    }
    require(own.channel_limit == peer.channel_limit, ncclInvalidUsage,
            "the ranks differ in maxCTAs, or in a variable that sets the number of channels");
    const u64 wanted = path(own, peer) == Path::peer_to_peer ? MOST_CHANNELS : OTHER_CHANNELS;
    const int channels = static_cast<int>(std::min<u64>(wanted, own.channel_limit));
    log_info(text(format::CHANNELS, own.channel_limit, own.channel_limit, 0, own.channel_limit, channels));
    return channels;
}

void check_connection(const End& own, const End& peer) {
    require(path(own, peer) == path(peer, own), ncclSystemError, "the ranks differ in which paths they have disabled");
    if (path(own, peer) == Path::network) {
        const bool alike = std::strcmp(own.network.name, peer.network.name) == 0;
        require(alike, ncclSystemError, "the ranks chose different networks");
    }
    // Each end imports a buffer on the other's card. CUDA_VISIBLE_DEVICES does not stop that, and a control group does.
    if (path(own, peer) == Path::peer_to_peer) {
        require(!is_hidden(peer.card), ncclUnhandledCudaError, "Cuda failure 101 'invalid device ordinal'");
    }
}

void log_connection(const Channel& channel, int from) {
    const End &own = channel.own().end, &peer = channel.peer().end;
    const int to = (from + 1) % channel.size;
    const int source = channel.ranks[from].end.nvml_number, target = channel.ranks[to].end.nvml_number;
    const bool sends = from == channel.rank;
    for (int index = 0; index < channel.channels; ++index) {
        if (path(own, peer) == Path::network) {
            const auto& [name, device, is_direct] = own.network;
            log_info(text(sends ? format::SEND_VIA_NET : format::RECEIVE_VIA_NET, index, CONNECTION, from, source, to,
                          target, name, device, is_direct ? "/GDRDMA" : "", "", "/Shared"));
        } else if (sends && path(own, peer) == Path::peer_to_peer) {
            log_info(text(format::VIA_P2P, index, CONNECTION, from, source, to, target, "CUMEM", "", ""));
        } else if (sends) {
            log_info(text(format::VIA_SHM, index, from, source, to, target, "direct", "direct"));
        }
    }
}

} // namespace stand_in_nccl
