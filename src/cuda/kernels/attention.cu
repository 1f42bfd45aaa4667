// Dot products of chosen rows, and their gradient.

KERNEL void row_dots(Floats out, Matrix a, Table a_rows, Matrix b, Table b_rows) {
    for (Size pair : by_warp(out.len)) {
        Size a_row = a_rows[pair], b_row = b_rows[pair];
        float sum = 0;
        for (Size col : within_warp(0, a.cols)) sum += a(a_row, col) * b(b_row, col);
        sum = across_warp(sum, Plus{});
        if (lane() == 0) out[pair] = sum;
    }
}

KERNEL void add_weighted(Matrix out, Segments users, Floats weights, Matrix vectors,
                         Table vector_rows) {
    for (auto [row, col] : by_thread(out.rows, out.cols)) {
        float sum = out(row, col);
        for (Size place : in_turn(users.start(row), users.stop(row))) {
            Size user = users.rows[place];
            sum += weights[user] * vectors(vector_rows[user], col);
        }
        out(row, col) = sum;
    }
}
