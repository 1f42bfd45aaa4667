// A linear-chain CRF. cpu/kernels/crf.rs explains the method and the names.

struct Chain {
    Segments sequences;
    Matrix table;

    Size tags() const { return table.cols; }
    Size start_row() const { return tags(); }
    Size end_row() const { return tags() + 1; }
};

// A block takes one sequence, and its threads share the tags.
KERNEL void crf_forward(Matrix incoming, Matrix scores, Chain chain, Matrix emissions, Paths paths) {
    Segments sequences = chain.sequences;
    for (Size sequence : by_block(sequences.count())) {
        for (Size place : in_turn(sequences.start(sequence), sequences.stop(sequence))) {
            Size row = sequences.rows[place];
            for (Size to : within_block(0, chain.tags())) {
                float score = chain.table(chain.start_row(), to);
                if (place > sequences.start(sequence)) {
                    Size before = sequences.rows[place - 1];
                    auto through = [&](Size from) { return scores(before, from) + chain.table(from, to); };
                    score = join_paths(paths, chain.tags(), through);
                }
                incoming(row, to) = score;
                scores(row, to) = score + emissions(row, to);
            }
            subtract_largest(chain.tags(), [&](Size tag) -> float& { return scores(row, tag); });
        }
    }
}

// A warp takes one sequence, and its lanes share the tokens.
KERNEL void crf_losses_in_f64(Floats out, Chain chain, Matrix incoming, Matrix scores, Table tags) {
    Segments sequences = chain.sequences;
    for (Size sequence : by_warp(sequences.count())) {
        double loss = 0;
        for (Size place : within_warp(sequences.start(sequence), sequences.stop(sequence))) {
            Size row = sequences.rows[place], from = tags[row];
            float own, all;
            if (place + 1 < sequences.stop(sequence)) {
                Size next = sequences.rows[place + 1];
                own = scores(row, from) + chain.table(from, tags[next]);
                all = incoming(next, tags[next]);
            } else {
                auto end = [&](Size tag) { return scores(row, tag) + chain.table(chain.end_row(), tag); };
                own = end(from);
                all = join_paths(Paths::All, chain.tags(), end);
            }
            loss += double(own == -infinity() ? infinity() : all - own);
        }
        loss = across_warp(loss, Plus{});
        if (lane() == 0) out[sequence] = float(loss);
    }
}

// A block takes one sequence. `d_emissions` first gets each token's probabilities, and a thread owns
// the transitions from its tags. `tags` and `d_losses` exist together or not at all.
KERNEL void crf_backward(Matrix d_emissions, Matrix d_tables, Chain chain, Matrix incoming,
                         Matrix scores, Table tags, Floats d_losses) {
    Segments sequences = chain.sequences;
    Size count = chain.tags();
    for (Size sequence : by_block(sequences.count())) {
        Size start = sequences.start(sequence), stop = sequences.stop(sequence);
        auto d_table = [&](Size from, Size to) -> float& { return d_tables(sequence, from * count + to); };
        for (Size element : within_block(0, d_tables.cols)) d_tables(sequence, element) = 0;
        if (start == stop) continue;

        Size first = sequences.rows[start], last = sequences.rows[stop - 1];
        auto at_end = [&](Size tag) -> float& { return d_emissions(last, tag); };
        for (Size tag : within_block(0, count)) {
            at_end(tag) = scores(last, tag) + chain.table(chain.end_row(), tag);
        }
        subtract_largest(count, at_end);
        for (Size tag : within_block(0, count)) at_end(tag) = expf(at_end(tag));
        normalise(count, at_end);

        for (Size place = stop - 1; place > start; place--) {
            Size row = sequences.rows[place], before = sequences.rows[place - 1];
            for (Size from : within_block(0, count)) {
                float sum = 0;
                for (Size to : in_turn(0, count)) {
                    float own = scores(before, from) + chain.table(from, to);
                    float share = expf(own - or_zero(incoming(row, to))) * d_emissions(row, to);
                    d_table(from, to) += share - (tags.exists() && tags[before] == from && tags[row] == to);
                    sum += share;
                }
                d_emissions(before, from) = sum;
            }
            normalise(count, [&](Size tag) -> float& { return d_emissions(before, tag); });
        }
        if (!tags.exists()) continue;

        float d = d_losses[sequence];
        for (Size tag : within_block(0, count)) {
            for (Size place : in_turn(start, stop)) {
                Size row = sequences.rows[place];
                d_emissions(row, tag) = d * (d_emissions(row, tag) - (tags[row] == tag));
            }
            for (Size to : in_turn(0, count)) d_table(tag, to) *= d;
            d_table(chain.start_row(), tag) = d_emissions(first, tag);
            d_table(chain.end_row(), tag) = d_emissions(last, tag);
        }
    }
}

// A warp takes one sequence, and its lanes share the tags.
KERNEL void crf_trace_back(Floats out, Chain chain, Matrix scores) {
    Segments sequences = chain.sequences;
    for (Size sequence : by_warp(sequences.count())) {
        Index next = NO_ROW;
        for (Size place = sequences.stop(sequence); place-- > sequences.start(sequence);) {
            Size row = sequences.rows[place];
            Candidate best = no_candidate();
            for (Size tag : within_warp(0, chain.tags())) {
                float onward = next == NO_ROW ? chain.table(chain.end_row(), tag) : chain.table(tag, next);
                best = Better{}(best, {scores(row, tag) + onward, Index(tag)});
            }
            best = across_warp(best, Better{});
            if (lane() == 0) out[row] = fabsf(best.score) < infinity() ? float(best.place) : NO_PATH;
            next = best.place;
        }
    }
}
