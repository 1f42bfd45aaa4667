// Filling, copying, and converting between f32 and bf16.

using Bf16 = unsigned short;

// It rounds to the nearest, and a tie to even. NaN stays NaN.
Bf16 to_bf16(float x) {
    unsigned bits = __float_as_uint(x);
    if (is_nan(x)) return bits >> 16 | 0x40;
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// One side of a copy: a matrix in either format, or the rows of it that a table chooses.
struct Side {
    Matrix matrix;
    Table chosen;
    Size is_bf16;

    MatrixOf<Bf16> as_bf16() const {
        return {reinterpret_cast<Bf16*>(matrix.data), matrix.rows, matrix.cols, matrix.stride};
    }
    Size rows() const { return chosen.exists() ? chosen.len : matrix.rows; }
    Size row(Size number) const { return chosen.exists() ? chosen[number] : number; }

    float get(Size number, Size col) const {
        if (is_bf16) return __uint_as_float(unsigned(as_bf16()(row(number), col)) << 16);
        return matrix(row(number), col);
    }
    void set(Size number, Size col, float value) const {
        if (is_bf16) {
            as_bf16()(row(number), col) = to_bf16(value);
        } else {
            matrix(row(number), col) = value;
        }
    }
};

struct Piece {
    Side to, from;
};

struct Pieces {
    Piece all[16];
};

// Each row of the grid copies one piece.
KERNEL void copy_pieces(Pieces pieces) {
    Piece piece = pieces.all[blockIdx.y];
    for (auto [row, col] : by_thread(piece.to.rows(), piece.to.matrix.cols)) {
        piece.to.set(row, col, piece.from.get(row, col));
    }
}

KERNEL void fill(Matrix out, float value) {
    for (auto [row, col] : by_thread(out.rows, out.cols)) out(row, col) = value;
}

// From the shape [.., first, middle, second, inner] to [.., second, middle, first, inner].
KERNEL void swap_axes(Floats out, Floats x, Size first, Size middle, Size second, Size inner) {
    for (Size element : by_thread(out.len)) {
        Size in_inner = element % inner, rest = element / inner;
        Size in_first = rest % first;
        rest /= first;
        Size in_middle = rest % middle;
        rest /= middle;
        Size in_second = rest % second, outer = rest / second;
        Size line = ((outer * first + in_first) * middle + in_middle) * second + in_second;
        out[element] = x[line * inner + in_inner];
    }
}
