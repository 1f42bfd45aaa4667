// Reductions over segments of rows, forward and backward. One thread owns one column of one segment,
// and goes down its rows in order, so no sum needs an atomic.

// segments.rs has the same numbers.
enum class Reduction {
    Sum = 0, Mean = 1, Max = 2, Min = 3, Product = 4, LogSumExp = 5, First = 6, Last = 7,
};

// One column of one segment's rows.
struct Column {
    Matrix x;
    Table rows;
    Size col, start, stop;

    Column(Matrix x, Segments segments, Size segment, Size col)
        : x(x), rows(segments.rows), col(col), start(segments.start(segment)),
          stop(segments.stop(segment)) {}

    Range places() const { return in_turn(start, stop); }
    Size len() const { return stop - start; }
    float& operator[](Size place) const { return x(rows[place], col); }

    float sum_of_powers(float shift) const {
        float sum = 0;
        for (Size place : places()) sum += expf((*this)[place] - shift);
        return sum;
    }
};

KERNEL void weighted_sums(Matrix out, Matrix x, Segments segments, Floats factors) {
    for (auto [segment, col] : by_thread(out.rows, out.cols)) {
        Column column(x, segments, segment, col);
        float sum = 0;
        for (Size place : column.places()) sum += factors[place] * column[place];
        out(segment, col) = sum;
    }
}

// Any reduction but the extremes.
float reduced(Column column, Reduction reduction) {
    switch (reduction) {
        case Reduction::First: return column.len() ? column[column.start] : 0;
        case Reduction::Last: return column.len() ? column[column.stop - 1] : 0;
        case Reduction::Product: {
            float product = 1;
            for (Size place : column.places()) product *= column[place];
            return product;
        }
        case Reduction::LogSumExp: {
            float shift = -infinity();
            for (Size place : column.places()) shift = fmaxf(shift, column[place]);
            if (fabsf(shift) == infinity()) shift = 0;
            return logf(column.sum_of_powers(shift)) + shift;
        }
        default: {
            float sum = 0;
            for (Size place : column.places()) sum += column[place];
            return reduction == Reduction::Mean && column.len() ? sum / column.len() : sum;
        }
    }
}

KERNEL void reduce(Matrix out, Matrix x, Segments segments, Reduction reduction) {
    for (auto [segment, col] : by_thread(out.rows, out.cols)) {
        out(segment, col) = reduced(Column(x, segments, segment, col), reduction);
    }
}

// With a `sign` of 1 the largest values, and with -1 the smallest. The first NaN or the first of
// equals wins, and `winners` gets its place.
KERNEL void extremes(Matrix out, MatrixOf<Index> winners, Matrix x, Segments segments,
                     Floats factors, float sign, float empty) {
    for (auto [segment, col] : by_thread(out.rows, out.cols)) {
        Column column(x, segments, segment, col);
        float best = -infinity();
        Size winner = column.start;
        for (Size place : column.places()) {
            float value = column[place] * (sign * factors.at_or(place, 1));
            if (!(value <= best) && !is_nan(best)) {
                best = value;
                winner = place;
            }
        }
        out(segment, col) = column.len() ? sign * best : empty;
        winners(segment, col) = winner;
    }
}

// Segment `row` of `uses` lists the results that read that row, and `places` where they read it.
KERNEL void extremes_backward(Matrix out, Matrix d, MatrixOf<Index> winners, Segments uses,
                              Table places, Floats factors) {
    for (auto [row, col] : by_thread(out.rows, out.cols)) {
        float sum = 0;
        for (Size use : in_turn(uses.start(row), uses.stop(row))) {
            Size result = uses.rows[use];
            if (winners(result, col) == places[use]) sum += factors[use] * d(result, col);
        }
        out(row, col) = sum;
    }
}

// Each row gets `d`, times the rows before it, times the rows after it. Nothing is divided, so zeros
// are no trouble.
void product_backward(Column d_x, Column x, float d) {
    float before = d, after = 1;
    for (Size place : x.places()) {
        d_x[place] = before;
        before *= x[place];
    }
    for (Size place = x.stop; place-- > x.start;) {
        d_x[place] *= after;
        after *= x[place];
    }
}

// `y` is rounded, so the weights are divided by their sum, which is not exactly 1.
void log_sum_exp_backward(Column d_x, Column x, float y, float d) {
    float sum = x.sum_of_powers(y);
    for (Size place : x.places()) d_x[place] = y == -infinity() ? 0 : d * (expf(x[place] - y) / sum);
}

// It leaves alone the rows that are in no segment.
KERNEL void reduce_backward(Matrix out, Matrix x, Matrix y, MatrixOf<Index> winners,
                            Segments segments, Matrix d_y, Reduction reduction) {
    for (auto [segment, col] : by_thread(y.rows, y.cols)) {
        Column d_x(out, segments, segment, col), column(x, segments, segment, col);
        float d = d_y(segment, col);
        auto give_all_to = [&](Size chosen) {
            for (Size place : d_x.places()) d_x[place] = place == chosen ? d : 0;
        };
        switch (reduction) {
            case Reduction::Sum:
                for (Size place : d_x.places()) d_x[place] = d;
                break;
            case Reduction::Mean:
                for (Size place : d_x.places()) d_x[place] = d / d_x.len();
                break;
            case Reduction::Max:
            case Reduction::Min: give_all_to(winners(segment, col)); break;
            case Reduction::First: give_all_to(d_x.start); break;
            case Reduction::Last: give_all_to(d_x.stop - 1); break;
            case Reduction::Product: product_backward(d_x, column, d); break;
            case Reduction::LogSumExp: log_sum_exp_backward(d_x, column, y(segment, col), d); break;
        }
    }
}

// In the kernels below a warp owns the column, since there are often few columns.

KERNEL void segment_totals_in_f64(Floats out, Matrix x, Segments segments) {
    for (Size segment : by_warp(out.len)) {
        Column column(x, segments, segment, 0);
        double sum = 0;
        for (Size place : within_warp(column.start, column.stop)) sum += double(column[place]);
        sum = across_warp(sum, Plus{});
        if (lane() == 0) out[segment] = float(sum);
    }
}

KERNEL void segment_softmax(Matrix out, Matrix scores, Segments segments) {
    for (auto [segment, col] : by_warp(segments.count(), out.cols)) {
        Column y(out, segments, segment, col), x(scores, segments, segment, col);
        Range own = within_warp(x.start, x.stop);
        float max = -infinity(), sum = 0;
        for (Size place : own) max = fmaxf(max, x[place]);
        max = across_warp(max, Larger{});
        for (Size place : own) sum += expf(x[place] - max);
        sum = across_warp(sum, Plus{});
        for (Size place : own) y[place] = expf(x[place] - max) / sum;
    }
}

KERNEL void segment_softmax_backward(Matrix out, Matrix probabilities, Matrix d_probabilities,
                                     Segments segments) {
    for (auto [segment, col] : by_warp(segments.count(), out.cols)) {
        Column d_x(out, segments, segment, col), y(probabilities, segments, segment, col);
        Column d_y(d_probabilities, segments, segment, col);
        Range own = within_warp(y.start, y.stop);
        float mean = 0;
        for (Size place : own) mean += d_y[place] * y[place];
        mean = across_warp(mean, Plus{});
        for (Size place : own) d_x[place] = (d_y[place] - mean) * y[place];
    }
}
