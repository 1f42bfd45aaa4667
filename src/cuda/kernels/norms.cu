// The lengths of rows, and rows scaled by them.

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

// Layer normalisation. A block works together on `parts` vectors of `cols` values each.

template <class Value>
float mean_of(Size cols, Size parts, Value value) {
    float sum = 0;
    for (Size col : within_block(0, cols)) {
        for (Size part : in_turn(0, parts)) sum += value(col, part);
    }
    return across_block(sum, Plus{}) / float(cols * parts);
}

struct Moments {
    // The second is one over the standard deviation.
    float mean, scale;

    float standardise(float x) const { return (x - mean) * scale; }
};

template <class Value>
Moments moments_of(Size cols, Size parts, float epsilon, Value value) {
    float mean = mean_of(cols, parts, value);
    float variance = mean_of(cols, parts, [&](Size col, Size part) {
        float centred = value(col, part) - mean;
        return centred * centred;
    });
    return {mean, 1 / sqrtf(variance + epsilon)};
}

// The parts of a gradient that would only change the mean or the variance, and so have no effect.
struct Lost {
    float to_mean, to_variance;

    float at(float standard) const { return standard * to_variance + to_mean; }
};

template <class Standard, class Gradient>
Lost lost_of(Size cols, Size parts, Standard standard, Gradient d_standard) {
    auto along = [&](Size col, Size part) { return standard(col, part) * d_standard(col, part); };
    float to_mean = mean_of(cols, parts, d_standard);
    return {to_mean, mean_of(cols, parts, along)};
}

KERNEL void layer_norm(Matrix out, Matrix x, Floats weight, Floats bias, float epsilon) {
    for (Size row : by_block(x.rows)) {
        Moments moments = moments_of(x.cols, 1, epsilon, [&](Size col, Size) { return x(row, col); });
        for (Size col : within_block(0, x.cols)) {
            out(row, col) = moments.standardise(x(row, col)) * weight[col] + bias[col];
        }
    }
}

KERNEL void layer_norm_backward(Matrix d_x, Matrix weight_terms, Matrix d, Matrix x, Floats weight,
                                float epsilon) {
    for (Size row : by_block(x.rows)) {
        Moments moments = moments_of(x.cols, 1, epsilon, [&](Size col, Size) { return x(row, col); });
        auto standard = [&](Size col, Size) { return moments.standardise(x(row, col)); };
        auto d_standard = [&](Size col, Size) { return d(row, col) * weight[col]; };
        Lost lost = lost_of(x.cols, 1, standard, d_standard);
        for (Size col : within_block(0, x.cols)) {
            d_x(row, col) = (d_standard(col, 0) - lost.at(standard(col, 0))) * moments.scale;
            weight_terms(row, col) = d(row, col) * standard(col, 0);
        }
    }
}
