// CTC. primitives.rs explains states and lattices, and cpu/kernels/ctc.rs the method.

constexpr Size MARGIN = 2;

struct Alignments {
    Segments frames;
    // Its rows are the states' classes.
    Segments states;
    Table lattice_bounds;
};

// One sequence's lattice, or another array of that layout.
struct Lattice {
    const Alignments& all;
    Floats cells;
    Size sequence;

    Size frames() const { return all.frames.stop(sequence) - all.frames.start(sequence); }
    Size states() const { return all.states.stop(sequence) - all.states.start(sequence); }
    Size row_of(Size frame) const { return all.frames.rows[all.frames.start(sequence) + frame]; }
    Size class_of(Size state) const { return all.states.rows[all.states.start(sequence) + state]; }

    // `done` counts the frames that have been read.
    float& operator()(Size done, Size state) const {
        return cells[all.lattice_bounds[sequence] + done * (MARGIN + states()) + MARGIN + state];
    }

    // The score with which a path comes to `state` with the next frame, from `back` states before it.
    float arrival(Size done, Size state, Size back) const {
        bool may = back <= state && (back < 2 || class_of(state) != class_of(state - 2));
        return may ? (*this)(done, state - back) : -infinity();
    }

    float incoming(Paths paths, Size done, Size state) const {
        return join_paths(paths, 3, [&](Size back) { return arrival(done, state, back); });
    }
};

// A block takes one sequence, and its threads share the states. An alignment ends in one of the last
// two states, as if it went on to stay in the last.
KERNEL void ctc_forward_in_f64(Floats lattices, Floats losses, Alignments all,
                               Matrix log_probabilities, Paths paths) {
    for (Size sequence : by_block(losses.len)) {
        Lattice lattice{all, lattices, sequence};
        Size states = lattice.states();
        for (Size state : within_block(0, states)) lattice(0, state) = state == 0 ? 0 : -infinity();
        __syncthreads();
        double shifts = 0;
        for (Size frame : in_turn(0, lattice.frames())) {
            auto score = [&](Size state) -> float& { return lattice(frame + 1, state); };
            for (Size state : within_block(0, states)) {
                float own = log_probabilities(lattice.row_of(frame), lattice.class_of(state));
                score(state) = own + lattice.incoming(paths, frame, state);
            }
            shifts += double(subtract_largest(states, score));
        }
        float at_end = lattice.incoming(paths, lattice.frames(), states - 1);
        if (threadIdx.x == 0) losses[sequence] = float(0 - shifts - double(at_end));
    }
}

// A block takes one sequence. Its threads first share the states, to fill `work` with each one's
// probability in each frame. Then they share the frames, so that no two add to one row.
KERNEL void ctc_backward(Matrix d_log_probabilities, Floats work, Alignments all, Floats lattices,
                         Floats d_losses) {
    for (Size sequence : by_block(d_losses.len)) {
        Lattice lattice{all, lattices, sequence}, probability{all, work, sequence};
        Size states = lattice.states(), frames = lattice.frames();
        for (Size done = frames; done > 0; done--) {
            for (Size state : within_block(0, states)) {
                float sum = 0;
                for (Size to : in_turn(state, smaller(state + 3, states))) {
                    float later = done == frames ? to + 1 == states : probability(done + 1, to);
                    float all_arrivals = or_zero(lattice.incoming(Paths::All, done, to));
                    sum += later * expf(lattice.arrival(done, to, to - state) - all_arrivals);
                }
                probability(done, state) = sum;
            }
            normalise(states, [&](Size state) -> float& { return probability(done, state); });
        }
        for (Size frame : within_block(0, frames)) {
            for (Size state : in_turn(0, states)) {
                float& d = d_log_probabilities(lattice.row_of(frame), lattice.class_of(state));
                d -= d_losses[sequence] * probability(frame + 1, state);
            }
        }
    }
}

// A thread takes one sequence.
KERNEL void ctc_trace_back(Floats out, Alignments all, Floats lattices) {
    for (Size sequence : by_thread(all.frames.count())) {
        Lattice lattice{all, lattices, sequence};
        Size state = lattice.states() - 1;
        for (Size done = lattice.frames(); done > 0; done--) {
            Size back = 0;
            for (Size other : in_turn(1, 3)) {
                if (lattice.arrival(done, state, other) > lattice.arrival(done, state, back)) back = other;
            }
            bool is_finite = fabsf(lattice.arrival(done, state, back)) < infinity();
            state -= back;
            out[lattice.row_of(done - 1)] = is_finite ? float(lattice.class_of(state)) : NO_PATH;
        }
    }
}
