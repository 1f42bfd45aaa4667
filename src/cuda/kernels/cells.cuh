// The cells' equations, forward and backward. They use the slots as cpu/recurrence/cells does.

// The derivatives of the two activations, from their values.
float sigmoid_slope(float y) { return y - y * y; }
float tanh_slope(float y) { return 1 - y * y; }

struct Lstm {
    enum { INPUT, FORGET, CANDIDATE, OUTPUT, OLD_CELL };

    static void run(ForwardUnit at) {
        float input = sigmoid(at.input(INPUT) + at.product(INPUT));
        float forget = sigmoid(at.input(FORGET) + at.product(FORGET));
        float candidate = tanhf(at.input(CANDIDATE) + at.product(CANDIDATE));
        float output = sigmoid(at.input(OUTPUT) + at.product(OUTPUT));
        float old_cell = at.cell(), cell = forget * old_cell + input * candidate;
        at.set_result(output * tanhf(cell));
        at.set_cell(cell);

        at.save(INPUT, input);
        at.save(FORGET, forget);
        at.save(CANDIDATE, candidate);
        at.save(OUTPUT, output);
        at.save(OLD_CELL, old_cell);
    }

    static void run(BackwardUnit at) {
        float input = at.slot(INPUT), forget = at.slot(FORGET), candidate = at.slot(CANDIDATE);
        float output = at.slot(OUTPUT), old_cell = at.slot(OLD_CELL);
        float squashed = tanhf(forget * old_cell + input * candidate);

        float d_hidden = at.take_d_result();
        float d_cell = d_hidden * output * tanh_slope(squashed) + at.d_new_cell();
        at.set_d_old_cell(d_cell * forget);
        at.slot(INPUT) = d_cell * candidate * sigmoid_slope(input);
        at.slot(FORGET) = d_cell * old_cell * sigmoid_slope(forget);
        at.slot(CANDIDATE) = d_cell * input * tanh_slope(candidate);
        at.slot(OUTPUT) = d_hidden * squashed * sigmoid_slope(output);
    }
};

// What both kinds of GRU have in common.
struct GruSlots {
    // The last is, in PyTorch's GRU, the slot for the candidate's recurrent sum.
    enum { RESET, UPDATE, CANDIDATE, RECURRENT };

    // Goes back through `update * hidden + (1 - update) * candidate`. It leaves the gradients of the
    // two gates' sums in their slots, and returns the candidate's.
    static float through_update(BackwardUnit at) {
        float update = at.slot(UPDATE), candidate = at.slot(CANDIDATE), d = at.take_d_result();
        at.add_d_hidden(d * update);
        at.slot(UPDATE) = d * (at.hidden() - candidate) * sigmoid_slope(update);
        return at.slot(CANDIDATE) = (d - d * update) * tanh_slope(candidate);
    }
};

struct Gru : GruSlots {
    static void run(ForwardUnit at) {
        float reset = sigmoid(at.input(RESET) + at.product(RESET));
        float update = sigmoid(at.input(UPDATE) + at.product(UPDATE));
        float recurrent = at.product(CANDIDATE);
        float candidate = tanhf(at.input(CANDIDATE) + reset * recurrent);
        at.set_result(update * (at.hidden() - candidate) + candidate);

        at.save(RESET, reset);
        at.save(UPDATE, update);
        at.save(CANDIDATE, candidate);
        at.save(RECURRENT, recurrent);
    }

    static void run(BackwardUnit at) {
        float reset = at.slot(RESET), recurrent = at.slot(RECURRENT);
        float d_candidate = through_update(at);
        at.slot(RESET) = d_candidate * recurrent * sigmoid_slope(reset);
        at.slot(RECURRENT) = d_candidate * reset;
    }
};

// The first phase of the GRU that resets first: both gates, and the state as the candidate sees it.
struct ResetState : GruSlots {
    static void run(ForwardUnit at) {
        float reset = sigmoid(at.input(RESET) + at.product(RESET));
        at.slot(UPDATE) = sigmoid(at.input(UPDATE) + at.product(UPDATE));
        at.set_result(reset * at.dropped_hidden());
        at.save(RESET, reset);
    }

    static void run(BackwardUnit at) {
        float reset = at.slot(RESET), d = at.take_d_result();
        at.slot(RESET) = d * at.dropped_hidden() * sigmoid_slope(reset);
        at.add_d_dropped_hidden(d * reset);
    }
};

// Its second phase: the candidate, which is its product's only gate, and the new state.
struct ResetFirstCandidate : GruSlots {
    static void run(ForwardUnit at) {
        float candidate = tanhf(at.input(CANDIDATE) + at.product(0));
        at.set_result(at.slot(UPDATE) * (at.hidden() - candidate) + candidate);
        at.save(CANDIDATE, candidate);
    }

    static void run(BackwardUnit at) { through_update(at); }
};

struct ElmanTanh {
    static void run(ForwardUnit at) {
        float hidden = tanhf(at.input(0) + at.product(0));
        at.set_result(hidden);
        at.save(0, hidden);
    }

    static void run(BackwardUnit at) { at.slot(0) = at.take_d_result() * tanh_slope(at.slot(0)); }
};

struct ElmanRelu {
    static void run(ForwardUnit at) {
        float sum = at.input(0) + at.product(0), hidden = sum < 0 ? 0 : sum;
        at.set_result(hidden);
        at.save(0, hidden);
    }

    static void run(BackwardUnit at) {
        float d = at.take_d_result();
        at.slot(0) = at.slot(0) <= 0 ? 0 : d;
    }
};

// A phase that is only a product, such as an LSTM's projection.
struct Identity {
    static void run(ForwardUnit at) { at.set_result(at.product(0)); }
    static void run(BackwardUnit at) { at.slot(at.pass.first_gradient_slot) = at.take_d_result(); }
};
