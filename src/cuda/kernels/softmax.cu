// Softmax over each row. A block takes one row.

struct Normaliser {
    float max;
    // The sum of e^(x - max).
    float sum;

    float probability(float x) const { return expf(x - max) / sum; }
    float log_probability(float x) const { return (x - max) - logf(sum); }
};

// That of `score(0)` to `score(cols - 1)`. The whole block must call it.
template <class Score>
Normaliser normaliser_of(Size cols, Score score) {
    float max = -infinity(), sum = 0;
#pragma unroll 4
    for (Size col : within_block(0, cols)) max = fmaxf(max, score(col));
    max = across_block(max, Larger{});
#pragma unroll 4
    for (Size col : within_block(0, cols)) sum += expf(score(col) - max);
    return {max, across_block(sum, Plus{})};
}

KERNEL void softmax(Matrix out, Matrix scores, int gives_logarithms) {
    for (Size row : by_block(out.rows)) {
        Normaliser normaliser = normaliser_of(out.cols, [&](Size col) { return scores(row, col); });
        for (Size col : within_block(0, out.cols)) {
            float x = scores(row, col);
            out(row, col) =
                gives_logarithms ? normaliser.log_probability(x) : normaliser.probability(x);
        }
    }
}
