// The lengths of rows.

// A warp works together on one row.
float norm_of(Matrix table, Size row, float p) {
    if (p == 2) {
        float squares = 0;
        for (Size col : within_warp(0, table.cols)) squares += table(row, col) * table(row, col);
        return sqrtf(across_warp(squares, Plus{}));
    }
    float largest = 0;
    for (Size col : within_warp(0, table.cols)) largest = fmaxf(largest, fabsf(table(row, col)));
    largest = across_warp(largest, Larger{});
    if (p == infinity() || largest == 0 || largest == infinity()) return largest;
    // With the largest divided out, no power overflows.
    float powers = 0;
    for (Size col : within_warp(0, table.cols)) powers += powf(fabsf(table(row, col)) / largest, p);
    return largest * powf(across_warp(powers, Plus{}), 1 / p);
}

KERNEL void shrink_factors(Floats out, Matrix table, Table rows, float max_norm, float p) {
    for (Size index : by_warp(out.len)) {
        float norm = rows[index] == NO_ROW ? 0 : norm_of(table, rows[index], p);
        // The small term is PyTorch's.
        if (lane() == 0) out[index] = norm > max_norm ? max_norm / (norm + 1e-7f) : 1;
    }
}
