// Runs the GPU's kernels on a CPU, from their own source.
//
// Each thread of a block is a fiber with its own stack, and blocks run one after another. A barrier or a
// shuffle parks the fiber until the others arrive. A warp runs as far as it can before the next one
// starts, so a missing barrier shows in one of the two orders. Only one launch may run at a time.

#include <sys/mman.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <tuple>

namespace {

constexpr unsigned LANES = 32, MOST_THREADS = 1024;
constexpr size_t PAGE = 4096, STACK = 16 * PAGE, MOST_SHARED = 12 * PAGE;

// Memory with a page on each side that faults when it is touched.
char* guarded(size_t bytes) {
    void* all = mmap(nullptr, bytes + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char* start = static_cast<char*>(all) + PAGE;
    mprotect(start, bytes, PROT_READ | PROT_WRITE);
    return start;
}

// Saves the registers that a call must keep and the stack pointer, and goes on from another's.
extern "C" void switch_stack(void** from, void* to);
asm(R"(
    .pushsection .text
    switch_stack:
        push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
        mov %rsp, (%rdi)
        mov %rsi, %rsp
        pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
        ret
    .popsection
)");
constexpr int SAVED_REGISTERS = 6;

enum class State { Ready, AtShuffle, AtBarrier, Done };

struct Fiber {
    char* stack;
    void* stack_pointer;
    State state;
    // At a shuffle: its own value, the lane whose value it wants, and then that value.
    uint64_t offered, received;
    unsigned partner;
};

struct Dimensions {
    unsigned x, y;
};

Dimensions threadIdx, blockIdx, gridDim;
double* shared_memory;

Fiber fibers[MOST_THREADS];
void* scheduler;
void (*kernel_call)();
const char* fault;

void park(State state) {
    fibers[threadIdx.x].state = state;
    switch_stack(&fibers[threadIdx.x].stack_pointer, scheduler);
}

// The fiber is never resumed.
void fail(const char* reason) {
    fault = reason;
    park(State::Done);
}

// What CUDA gives a kernel.

void __syncthreads() { park(State::AtBarrier); }

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
    if (mask != 0xffffffff) fail("a shuffle leaves out some lanes");
    Fiber& own = fibers[threadIdx.x];
    memcpy(&own.offered, &value, sizeof value);
    own.partner = threadIdx.x ^ distance;
    park(State::AtShuffle);
    memcpy(&value, &own.received, sizeof value);
    return value;
}

template <class To, class From>
To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}
float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
unsigned __float_as_uint(float x) { return same_bits<unsigned>(x); }
long long __double_as_longlong(double x) { return same_bits<long long>(x); }

// Memory comes from a pool, so a guard page alone would miss a small overrun. Each view checks its own.
#define CHECK(condition) \
    if (!(condition)) fail("an access is out of bounds: " #condition)
#define KERNEL

namespace kernels {
#include "all.cu"
}

// The scheduler.

void start(Fiber& fiber) {
    if (!fiber.stack) fiber.stack = guarded(STACK);
    void (*body)() = [] {
        kernel_call();
        park(State::Done);
    };
    // The first switch returns into `body`, with the stack aligned as after a call.
    void** top = reinterpret_cast<void**>(fiber.stack + STACK);
    top[-2] = reinterpret_cast<void*>(body);
    fiber.stack_pointer = top - 2 - SAVED_REGISTERS;
    fiber.state = State::Ready;
}

unsigned count(State state, unsigned first, unsigned len) {
    unsigned found = 0;
    for (unsigned thread = first; thread < first + len; thread++) found += fibers[thread].state == state;
    return found;
}

unsigned in_order(unsigned turn, unsigned len, bool reversed) { return reversed ? len - 1 - turn : turn; }

// Runs a warp until each lane is done or at a barrier.
void run_warp(unsigned first, bool reversed) {
    while (!fault) {
        for (unsigned turn = 0; turn < LANES && !fault; turn++) {
            threadIdx.x = first + in_order(turn, LANES, reversed);
            switch_stack(&scheduler, fibers[threadIdx.x].stack_pointer);
        }
        unsigned shuffling = count(State::AtShuffle, first, LANES);
        if (fault || shuffling == 0) return;
        if (shuffling < LANES) fault = "only some lanes of a warp reach a shuffle";
        for (unsigned lane = first; lane < first + LANES && !fault; lane++) {
            fibers[lane].received = fibers[fibers[lane].partner].offered;
        }
    }
}

void run_block(unsigned threads, bool reversed) {
    for (unsigned thread = 0; thread < threads; thread++) start(fibers[thread]);
    while (!fault) {
        for (unsigned turn = 0; turn < threads / LANES; turn++) {
            run_warp(in_order(turn, threads / LANES, reversed) * LANES, reversed);
        }
        unsigned waiting = count(State::AtBarrier, 0, threads);
        if (fault || waiting == 0) return;
        if (waiting < threads) fault = "only some threads of a block reach a barrier";
    }
}

// Arguments.

// Reads a kernel's arguments as its own signature lays them out, and returns how many bytes they take.
template <auto kernel, class... Parameters>
size_t bind(void (*)(Parameters...), const char* bytes, size_t len) {
    static std::tuple<Parameters...> arguments;
    size_t offset = 0;
    auto read = [&](auto& argument) {
        offset = (offset + alignof(decltype(argument)) - 1) & -alignof(decltype(argument));
        if (offset + sizeof argument <= len) memcpy(&argument, bytes + offset, sizeof argument);
        offset += sizeof argument;
    };
    std::apply([&](auto&... each) { (read(each), ...); }, arguments);
    kernel_call = [] { std::apply(kernel, arguments); };
    return offset;
}

size_t bind_by_name(std::string_view name, const char* bytes, size_t len) {
#define ENTRY(kernel) \
    if (name == #kernel) return bind<kernels::kernel>(kernels::kernel, bytes, len);
#include "entries.h"
    return 0;
}

}  // namespace

// Returns what went wrong, or null.
extern "C" const char* emulate(const char* name, const char* arguments, size_t len, unsigned columns,
                               unsigned rows, unsigned threads, size_t shared_bytes, bool reversed) {
    static char* shared_end = guarded(MOST_SHARED) + MOST_SHARED;
    if (bind_by_name(name, arguments, len) != len) return "the arguments do not fit the source";
    shared_memory = reinterpret_cast<double*>(shared_end - shared_bytes);
    gridDim = {columns, rows};
    fault = nullptr;
    for (unsigned turn = 0; turn < columns * rows && !fault; turn++) {
        unsigned block = in_order(turn, columns * rows, reversed);
        blockIdx = {block % columns, block / columns};
        // These bytes are NaN, so a read before the first write shows.
        memset(shared_memory, 0xff, shared_bytes);
        run_block(threads, reversed);
    }
    return fault;
}
