// Modules and launches. The kernels are the device's own source, compiled for the host.

#include "driver.h"

#include <bit>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <utility>

// What CUDA gives a kernel. Only one runs at a time, under the driver's lock.
namespace {

struct {
    unsigned x;
} threadIdx, blockIdx, gridDim;

const stand_in::Card* running_on;
// A kernel's clock moves only when it sleeps. Its stream then stays busy for that long, at no cost in CPU time.
u64 slept;

#define __global__
#define INLINE inline __attribute__((always_inline))

template <class T> INLINE T* memory(u64 address, u64 count = 1) {
    stand_in::require(address % alignof(T) == 0, CUDA_ERROR_MISALIGNED_ADDRESS);
    return reinterpret_cast<T*>(stand_in::translate(*running_on, address, count * sizeof(T)));
}

u64 nanoseconds() {
    return slept;
}

void __nanosleep(unsigned time) {
    slept += time;
}

u64 __umul64hi(u64 a, u64 b) {
    return static_cast<unsigned __int128>(a) * b >> 64;
}

void atomicAdd(u64* sum, u64 amount) {
    *sum += amount;
}

void atomicMax(unsigned* most, unsigned value) {
    *most = std::max(*most, value);
}

constexpr auto __uint_as_float = std::bit_cast<float, unsigned>;
constexpr auto __float_as_uint = std::bit_cast<unsigned, float>;
constexpr auto __longlong_as_double = std::bit_cast<double, u64>;
constexpr auto __double_as_longlong = std::bit_cast<u64, double>;
constexpr std::plus<float> __fadd_rn;
constexpr std::multiplies<float> __fmul_rn;
constexpr std::divides<float> __fdiv_rn;

} // namespace

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-declarations"
#include "../../host/transport/src/devices/cuda/kernels/kernels.cu"

#include "../../host/transport/src/devices/cuda/kernels/arithmetic.cu"
#pragma GCC diagnostic pop

// A kernel's body with its arguments, which are copied at the launch.
using Bound = std::function<void()>;

struct CUfunc_st {
    Bound (*bind)(void** arguments);
    stand_in::Card* card;
    bool launched = false;
};

struct CUmod_st {
    std::string ptx;
    std::map<std::string, CUfunc_st> functions;
};

using namespace stand_in;

namespace {

auto& modules = forever<std::map<CUmodule, std::unique_ptr<CUmod_st>>>();

template <class... Parameters> Bound bind_to(void (*kernel)(Parameters...), void** arguments) {
    std::tuple<Parameters...> values;
    std::apply([&](Parameters&... value) { ((value = *static_cast<Parameters*>(*arguments++)), ...); }, values);
    return [=] { std::apply(kernel, values); };
}

#define KERNEL(name) {#name, [](void** arguments) { return bind_to(name, arguments); }}
constexpr std::pair<const char*, Bound (*)(void**)> KERNELS[] = {
    KERNEL(rdt_copy), KERNEL(rdt_fill), KERNEL(rdt_mismatches), KERNEL(rdt_checksum), KERNEL(rdt_busy),
    KERNEL(rdt_evaluate), KERNEL(rdt_scale),
};

bool is_loaded(CUfunction function) {
    for (const auto& [_, module] : modules) {
        for (const auto& [_, loaded] : module->functions) {
            if (&loaded == function) {
                return true;
            }
        }
    }
    return false;
}

// Blocks run in no promised order, so the seed picks where they start.
std::chrono::nanoseconds run(const Card& card, const Bound& kernel, unsigned blocks, unsigned threads) {
    running_on = &card;
    slept = 0;
    gridDim.x = blocks;
    for (u64 block = roll(blocks), end = block + blocks; block < end; ++block) {
        blockIdx.x = block % blocks;
        for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) {
            kernel();
        }
    }
    return std::chrono::nanoseconds(slept);
}

} // namespace

EXPORT CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
    return call(__func__, Needs::context, [&] {
        auto module = std::make_unique<CUmod_st>();
        module->ptx = static_cast<const char*>(image);
        require(module->ptx.find("\n.version ") != std::string::npos, CUDA_ERROR_INVALID_PTX);
        for (const auto& [name, bind] : KERNELS) {
            if (module->ptx.find(std::string(".entry ") + name + "(") != std::string::npos) {
                module->functions[name] = {bind, &current()};
            }
        }
        *handle = module.get();
        modules[*handle] = std::move(module);
        ++live_resources;
    });
}

EXPORT CUresult cuModuleUnload(CUmodule handle) {
    return call(__func__, Needs::context, [&] {
        wait_for_card();
        require(modules.erase(handle) == 1, CUDA_ERROR_INVALID_HANDLE);
        --live_resources;
    });
}

EXPORT CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    return call(__func__, Needs::context, [&] {
        require(modules.contains(module), CUDA_ERROR_INVALID_HANDLE);
        require(module->functions.contains(name), CUDA_ERROR_NOT_FOUND);
        *function = &module->functions[name];
    });
}

EXPORT CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                               unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                               CUstream stream, void** arguments, void** extra) {
    return call(__func__, Needs::context, [&] {
        require(is_loaded(function) && function->card == &current(), CUDA_ERROR_INVALID_HANDLE);
        require(blocks > 0 && blocks < 1u << 31 && threads > 0 && threads <= THREADS && arguments);
        const bool flat = blocks_y == 1 && blocks_z == 1 && threads_y == 1 && threads_z == 1;
        require(flat && shared_bytes == 0 && !extra, CUDA_ERROR_NOT_SUPPORTED);
        const Bound kernel = function->bind(arguments);
        // The real driver loads kernels lazily, and may need an idle card for that.
        if (!std::exchange(function->launched, true)) {
            wait_for_card();
        }
        enqueue(stream, [=](const Card& card) { return run(card, kernel, blocks, threads); });
    });
}
