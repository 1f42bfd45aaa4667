// Sums of many elements. How one is cut up depends on its length alone, and never on the grid.

// Each row of `x` is cut into chunks, and a warp sums one.
KERNEL void sum_chunks_in_f64(Matrix out, Matrix x, Size chunk, double factor) {
    for (auto [row, part] : by_warp(out.rows, out.cols)) {
        double sum = 0;
#pragma unroll 4
        for (Size col : within_warp(part * chunk, smaller((part + 1) * chunk, x.cols))) {
            sum += double(x(row, col));
        }
        sum = across_warp(sum, Plus{});
        if (lane() == 0) out(row, part) = float(sum * factor);
    }
}

struct Lists {
    Floats all[32];
};

// Each row of the grid takes one list, and fills that row of `out` with sums over parts of it.
KERNEL void sum_squares_in_f64(MatrixOf<double> out, Lists lists, Size shortest_part) {
    Floats x = lists.all[blockIdx.y];
    Size len = parts_of(parts_of(x.len, out.cols), shortest_part) * shortest_part;
    for (Size part : by_block(out.cols)) {
        double sum = 0;
        if (part * len < x.len) {
#pragma unroll 4
            for (Size element : within_block(part * len, smaller((part + 1) * len, x.len))) {
                sum += double(x[element]) * double(x[element]);
            }
            sum = across_block(sum, Plus{});
        }
        if (threadIdx.x == 0) out(blockIdx.y, part) = sum;
    }
}

// One block totals each row of `parts` into `sums`, and adds those from the smallest up. So the order
// of the rows does not decide the rounding. `sorted` is scratch, and its first element the result.
KERNEL void sum_by_size_in_f64(List<double> sorted, List<double> sums, MatrixOf<double> parts) {
    for (Size row : by_warp(parts.rows)) {
        double sum = 0;
        for (Size col : within_warp(0, parts.cols)) sum += parts(row, col);
        sum = across_warp(sum, Plus{});
        if (lane() == 0) sums[row] = sum;
    }
    __syncthreads();
    for (Size row : within_block(0, sums.len)) {
        // By their bits, even NaNs have an order.
        long long own = __double_as_longlong(sums[row]);
        Size rank = 0;
        for (Size other : in_turn(0, sums.len)) {
            long long bits = __double_as_longlong(sums[other]);
            rank += bits < own || (bits == own && other < row);
        }
        sorted[rank] = sums[row];
    }
    __syncthreads();
    if (threadIdx.x == 0) {
        for (Size rank : in_turn(1, sorted.len)) sorted[0] += sorted[rank];
    }
}
