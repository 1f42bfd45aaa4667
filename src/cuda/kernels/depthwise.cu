// A convolution in which each column has a filter of its own. cpu/kernels/depthwise.rs explains the
// arguments. A thread takes one element of the result.

KERNEL void convolve_depthwise(Matrix out, Matrix x, Table taps, Matrix filters) {
    for (auto [row, col] : by_thread(out.rows, out.cols)) {
        float sum = 0;
        for (Size tap : in_turn(0, filters.rows)) {
            Index source = taps[row * filters.rows + tap];
            if (source != NO_ROW) sum += x(source, col) * filters(tap, col);
        }
        out(row, col) = sum;
    }
}

KERNEL void depthwise_filter_gradients(Matrix out, Matrix d, Matrix x, Table taps, Size chunk) {
    for (auto [part, element] : by_thread(out.rows, out.cols)) {
        Size count = out.cols / d.cols, tap = element / d.cols, col = element % d.cols;
        float sum = 0;
        for (Size row : in_turn(part * chunk, smaller((part + 1) * chunk, d.rows))) {
            Index source = taps[row * count + tap];
            if (source != NO_ROW) sum += x(source, col) * d(row, col);
        }
        out(part, element) = sum;
    }
}
