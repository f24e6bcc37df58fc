// Settings, the gate that every call passes, errors and the log.

#include "library.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <random>
#include <sstream>

namespace stand_in_nccl {

std::string setting(const char* name) {
    const char* value = std::getenv(name);
    return value ? value : "";
}

namespace {

[[noreturn]] void bad_setting(const char* name) {
    std::fprintf(stderr, "stand-in NCCL: %s=%s makes no sense\n", name, std::getenv(name));
    std::abort();
}

u64 parse(const char* name, const std::string& digits) {
    if (digits.empty() || digits.find_first_not_of("0123456789") != std::string::npos) {
        bad_setting(name);
    }
    return std::stoull(digits);
}

// The Nth occurrence of something, from a setting of the form `name:N`. With 0, it is every one.
class Choice {
    std::string name;
    u64 nth = 0;
    std::atomic<u64> seen = 0;

  public:
    explicit Choice(const char* variable) {
        const std::string text = setting(variable), only = setting("STAND_IN_NCCL_SERIAL");
        if (!text.empty() && (only.empty() || only == setting("RDT_WORKER_SERIAL"))) {
            name = text.substr(0, text.find(':'));
            nth = parse(variable, text.substr(text.find(':') + 1));
        }
    }

    bool falls_on(const std::string& what) {
        return (name == what || (name == "*" && what.starts_with("nccl"))) && (++seen == nth || nth == 0);
    }
};

// Never destroyed, because threads may still call in while the process exits.
Choice& failing = *new Choice("STAND_IN_NCCL_FAIL");
Choice& crashing = *new Choice("STAND_IN_NCCL_CRASH");
std::atomic<const char*> last_warning = "";

void log(const char* level, const std::string& line) {
    static FILE* const named = std::fopen(setting("NCCL_DEBUG_FILE").c_str(), "we");
    FILE* const file = named ? named : stdout;
    std::fprintf(file, "host:%d:%d [0] NCCL %s %s\n", getpid(), gettid(), level, line.c_str());
    std::fflush(file);
}

} // namespace

u64 number(const char* name, u64 otherwise) {
    return setting(name).empty() ? otherwise : parse(name, setting(name));
}

std::vector<std::string> split(const std::string& list, char separator) {
    std::vector<std::string> entries;
    std::istringstream stream(list);
    for (std::string entry; std::getline(stream, entry, separator);) {
        entries.push_back(entry);
    }
    return entries;
}

std::string text(const char* format, ...) {
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    return line;
}

void require(bool holds, ncclResult_t otherwise, const char* warning) {
    if (!holds) {
        last_warning = warning;
        if (setting("NCCL_DEBUG") == "WARN" || setting("NCCL_DEBUG") == "INFO") {
            log("WARN", warning);
        }
        throw Failure{otherwise};
    }
}

bool is_chosen(const std::string& name) {
    if (crashing.falls_on(name)) {
        std::fprintf(stderr, "stand-in NCCL: crashing in %s\n", name.c_str());
        raise(SIGKILL);
    }
    return failing.falls_on(name) && std::fprintf(stderr, "stand-in NCCL: failing %s\n", name.c_str());
}

ncclResult_t call(const char* name, const std::function<ncclResult_t()>& body) {
    try {
        require(!is_chosen(name), ncclSystemError, "the call was chosen to fail");
        return body();
    } catch (const Failure& failure) {
        return failure.code;
    }
}

u64 roll(u64 bound) {
    thread_local std::mt19937_64 random{number("STAND_IN_CUDA_SEED", 0)};
    return random() % bound;
}

void log_info(const std::string& line) {
    if (setting("NCCL_DEBUG") == "INFO") {
        log("INFO", line);
    }
}

void trace(const char* event) {
    if (const std::string path = setting("STAND_IN_NCCL_TRACE"); !path.empty()) {
        static const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
        // One appending write, so that lines from several processes do not mix.
        const std::string line = text("pid %d %s\n", getpid(), event);
        if (write(file, line.data(), line.size()) < 0) {
            bad_setting("STAND_IN_NCCL_TRACE");
        }
    }
}

} // namespace stand_in_nccl

using namespace stand_in_nccl;

EXPORT ncclResult_t ncclGetVersion(int* version) {
    return call(__func__, [&] {
        *version = static_cast<int>(number("STAND_IN_NCCL_VERSION", 22707));
        return ncclSuccess;
    });
}

EXPORT const char* ncclGetErrorString(ncclResult_t code) {
    switch (code) {
    case ncclUnhandledCudaError: return "a CUDA call failed";
    case ncclSystemError: return "a system call failed";
    case ncclInvalidArgument: return "an argument is wrong";
    case ncclInvalidUsage: return "the library was used wrongly";
    case ncclRemoteError: return "the network failed";
    default: return "some other result";
    }
}

EXPORT const char* ncclGetLastError(ncclComm_t) {
    return last_warning;
}
