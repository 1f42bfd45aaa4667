// Dropout masks. They are the hash of mask.rs, so a GPU drops what a CPU drops.

struct Mask {
    Size seed;
    unsigned threshold;
    float scale;

    static unsigned mix(unsigned x) {
        x = (x ^ x >> 16) * 0x85ebca6b;
        x = (x ^ x >> 13) * 0xc2b2ae35;
        return x ^ x >> 16;
    }

    float factor(Size position) const {
        unsigned hash = mix(mix(unsigned(position) ^ unsigned(seed)) + unsigned(seed >> 32));
        return hash >> 8 < threshold ? 0 : scale;
    }
};

KERNEL void dropout(Floats out, Floats x, Mask mask) {
    for (Size element : by_thread(out.len)) out[element] = x[element] * mask.factor(element);
}

KERNEL void dropout_by_row(Matrix out, Matrix x, Mask mask, Table mask_rows) {
    for (auto [row, col] : by_thread(out.rows, out.cols)) {
        out(row, col) = x(row, col) * mask.factor(mask_rows[row] * out.cols + col);
    }
}

KERNEL void mark_dropped(Floats out, Mask mask) {
    for (Size element : by_thread(out.len)) out[element] = mask.factor(element) == 0;
}
