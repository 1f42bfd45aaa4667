// Rows that are chosen by number: gathered, added to or scaled.

KERNEL void gather(Matrix out, Matrix source, Table rows, Floats factors, float fill) {
    for (auto [index, col] : by_thread(out.rows, out.cols)) {
        Index row = rows[index];
        out(index, col) = row == NO_ROW ? fill : factors.at_or(index, 1) * source(row, col);
    }
}

// In these two, no row may be named twice.

KERNEL void add_to_rows(Matrix table, Table rows, Matrix values) {
    for (auto [index, col] : by_thread(rows.len, table.cols)) {
        table(rows[index], col) += values(index, col);
    }
}

KERNEL void scale_rows(Matrix table, Table rows, Floats factors) {
    for (auto [index, col] : by_thread(rows.len, table.cols)) {
        table(rows[index], col) *= factors[index];
    }
}
