// The network and the device that one rank takes. Each communicator chooses for itself, and without its peer.

#include "formats.h"
#include "library.h"

#include <strings.h>

#include <mutex>

namespace stand_in_nccl {
namespace {

constexpr char ADDRESS[] = "127.0.0.1<0>";
constexpr int MEGABITS = 400'000;

struct Device {
    std::string name;
    int ports;
};

struct Devices {
    // By NCCL's number for each: the physical ones, and then the merged ones.
    std::vector<Device> all;
    // The numbers of those that cards take.
    std::vector<int> taken;
};

Devices rdma_devices() {
    const std::vector<std::string> entries = split(setting("STAND_IN_NCCL_IB"), ',');
    Devices devices;
    for (const std::string& entry : entries) {
        for (const std::string& name : split(entry, '+')) {
            devices.all.push_back({name, 1});
        }
    }
    int first_port = 0;
    for (const std::string& entry : entries) {
        const int ports = static_cast<int>(split(entry, '+').size());
        if (ports == 1) {
            devices.taken.push_back(first_port);
        } else {
            devices.taken.push_back(static_cast<int>(devices.all.size()));
            devices.all.push_back({entry, ports});
        }
        first_port += ports;
    }
    return devices;
}

void log_rdma_devices(const Devices& devices) {
    const std::string subsystems = setting("NCCL_DEBUG_SUBSYS");
    const bool logs_net = subsystems.find("NET") != std::string::npos || subsystems == "ALL";
    if (devices.all.empty()) {
        log_info(format::NO_IB);
    }
    std::string list;
    for (int number = 0; number < std::ssize(devices.all); ++number) {
        const auto& [name, ports] = devices.all[number];
        if (ports == 1) {
            list += text(format::IB_DEVICE, number, name.c_str(), 1, "IB");
        }
        if (logs_net) {
            log_info(text(format::VIRTUAL_DEVICE, number, name.c_str(), ports * MEGABITS, ports));
        }
    }
    // NCCL logs this even if the list is empty.
    log_info(text(format::IB_DEVICES, list.c_str(), "[RO]", "lo", ADDRESS));
}

} // namespace

Network choose_network(const std::string& configured, int card) {
    const std::string wanted = setting("NCCL_NET").empty() ? configured : setting("NCCL_NET");
    const auto suits = [&](const char* name) { return wanted.empty() || strcasecmp(wanted.c_str(), name) == 0; };
    // A process lists a network's devices once, when it first tries that network.
    static std::once_flag tried_ib, tried_sockets;

    if (number("NCCL_IB_DISABLE", 0) == 0) {
        const Devices devices = rdma_devices();
        std::call_once(tried_ib, log_rdma_devices, devices);
        if (suits("IB") && !devices.taken.empty()) {
            return {"IB", devices.taken[card % devices.taken.size()], number("STAND_IN_NCCL_GDR", 1) != 0};
        }
    }
    std::call_once(tried_sockets, [] { log_info(text(format::SOCKET_DEVICES, text(" [0]lo:%s", ADDRESS).c_str())); });
    require(suits("Socket"), ncclInvalidUsage, "Failed to initialize any NET plugin");
    return {"Socket", 0, false};
}

} // namespace stand_in_nccl
