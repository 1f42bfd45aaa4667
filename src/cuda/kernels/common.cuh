// What all kernels use: views of memory, loops that share work among threads, and reductions.
//
// The same source runs on a CPU in tests/stand-in, which defines these three names in its own way.
#ifndef KERNEL
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS)
#define CHECK(condition)
extern __shared__ double shared_memory[];
#endif

using Size = unsigned long long;
using Index = unsigned;

// Every block has this many threads, and one float of shared memory for each. See launch.rs.
constexpr int THREADS = 256;
constexpr int WARP = 32;
constexpr int WARPS = THREADS / WARP;

constexpr Index NO_ROW = 0xffffffff;

float infinity() { return __uint_as_float(0x7f800000); }
bool is_nan(float x) { return x != x; }
float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }
Size smaller(Size a, Size b) { return a < b ? a : b; }
Size parts_of(Size len, Size part) { return (len + part - 1) / part; }

// Views. One that Rust passes as `None` does not exist.

template <class T>
struct List {
    T* data;
    Size len;

    bool exists() const { return data != nullptr; }
    T& operator[](Size index) const {
        CHECK(index < len);
        return data[index];
    }
    T at_or(Size index, T fallback) const { return exists() ? (*this)[index] : fallback; }
};

template <class T>
struct MatrixOf {
    T* data;
    Size rows, cols;
    // The elements from one row to the next.
    Size stride;

    bool exists() const { return data != nullptr; }
    T& operator()(Size row, Size col) const {
        CHECK(row < rows && col < cols);
        return data[row * stride + col];
    }
    T at_or(Size row, Size col, T fallback) const {
        return exists() ? (*this)(row, col) : fallback;
    }
};

using Floats = List<float>;
using Table = List<Index>;
using Matrix = MatrixOf<float>;

// Row numbers, divided into segments. A place is a position in `rows`.
struct Segments {
    Table bounds, rows;

    Size count() const { return bounds.len - 1; }
    Size start(Size segment) const { return bounds[segment]; }
    Size stop(Size segment) const { return bounds[segment + 1]; }
};

template <class T>
List<T> shared() {
    return {reinterpret_cast<T*>(shared_memory), THREADS * sizeof(float) / sizeof(T)};
}

// Loops. Each covers all of its work with a grid of any size.

// The numbers from `next` to below `stop`, `step` apart, for a `for` loop.
struct Range {
    Size next, stop, step;

    Range begin() const { return *this; }
    Range end() const { return *this; }
    bool operator!=(const Range&) const { return next < stop; }
    void operator++() { next += step; }
    Size operator*() const { return next; }
};

Size lane() { return threadIdx.x % WARP; }
Size warp() { return threadIdx.x / WARP; }

// All the numbers, on this thread.
Range in_turn(Size start, Size stop) { return {start, stop, 1}; }
// This thread's share, or this warp's or this block's, of the work of the whole grid.
Range by_thread(Size count) {
    return {Size(blockIdx.x) * THREADS + threadIdx.x, count, Size(gridDim.x) * THREADS};
}
Range by_warp(Size count) {
    return {Size(blockIdx.x) * WARPS + warp(), count, Size(gridDim.x) * WARPS};
}
Range by_block(Size count) { return {blockIdx.x, count, gridDim.x}; }
// This thread's share of the work of its warp, or of its block.
Range within_warp(Size start, Size stop) { return {start + lane(), stop, WARP}; }
Range within_block(Size start, Size stop) { return {start + threadIdx.x, stop, THREADS}; }

struct Position {
    Size row, col;
};

// A range of a matrix's elements, given as their positions.
struct Positions {
    Range elements;
    Size cols;

    Positions begin() const { return *this; }
    Positions end() const { return *this; }
    bool operator!=(const Positions& end) const { return elements != end.elements; }
    void operator++() { ++elements; }
    Position operator*() const { return {*elements / cols, *elements % cols}; }
};

Positions by_thread(Size rows, Size cols) { return {by_thread(rows * cols), cols}; }
Positions by_warp(Size rows, Size cols) { return {by_warp(rows * cols), cols}; }
Positions by_block(Size rows, Size cols) { return {by_block(rows * cols), cols}; }

// Reductions. Every thread of the warp or the block must call one, and each gets the result. The
// order is fixed, so the bits are the same in every run.

template <class T>
T from_other_lane(T value, int distance) {
    return __shfl_xor_sync(0xffffffff, value, distance);
}

template <class T, class Combine>
T across_warp(T value, Combine combine) {
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        value = combine(value, from_other_lane(value, distance));
    }
    return value;
}

template <class T, class Combine>
T across_block(T value, Combine combine) {
    List<T> of_warps = shared<T>();
    value = across_warp(value, combine);
    if (lane() == 0) of_warps[warp()] = value;
    __syncthreads();
    T all = of_warps[0];
    for (int other = 1; other < WARPS; other++) all = combine(all, of_warps[other]);
    // The next reduction may now use the shared memory again.
    __syncthreads();
    return all;
}

struct Plus {
    template <class T>
    T operator()(T a, T b) const { return a + b; }
};

// It passes over NaN.
struct Larger {
    float operator()(float a, float b) const { return fmaxf(a, b); }
};
