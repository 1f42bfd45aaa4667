// Broadcasting along one axis, and the sum that undoes it.

KERNEL void repeat(Matrix out, Matrix source) {
    for (auto [row, col] : by_thread(out.rows, out.cols)) {
        out(row, col) = source(row, col % source.cols);
    }
}

// The rows of `x` come in groups of `terms`, and each group is cut into chunks. A row of `out` gets
// the sum of one chunk's rows. A block takes 32 columns, and its warps take the rows in turn.
KERNEL void sum_chunks_of_rows(Matrix out, Matrix x, Size terms, Size chunk, int adds) {
    Size chunks = parts_of(terms, chunk);
    Floats of_threads = shared<float>();
    for (auto [row, tile] : by_block(out.rows, parts_of(out.cols, WARP))) {
        Size group = row / chunks, first = row % chunks * chunk, col = tile * WARP + lane();
        float sum = 0;
        if (col < out.cols) {
            for (Size term : Range{first + warp(), smaller(first + chunk, terms), WARPS}) {
                sum += x(group * terms + term, col);
            }
        }
        of_threads[threadIdx.x] = sum;
        __syncthreads();
        if (warp() == 0 && col < out.cols) {
            for (int other = 1; other < WARPS; other++) sum += of_threads[other * WARP + lane()];
            out(row, col) = adds ? out(row, col) + sum : sum;
        }
        __syncthreads();
    }
}
