// The layer-norm cells' equations. They use the slots as cpu/recurrence/cells does, where each cell
// has a table of them. Here every unit saves the scale, so that no thread reads another's.

// The parameters' numbers in cell.rs.
enum { SHIFT_IH = 4, SHIFT_HH, GAIN_IH, GAIN_HH, GAIN_CELL, SHIFT_CELL };

// From `STANDARD` on these are slots, which cpu/recurrence/cells/norm.rs explains.
template <int GATES, int GAIN, int BIAS, int STANDARD, int SCALE, int D_OUTPUT, int D_INPUT>
struct Norm {
    enum { d_output = D_OUTPUT, d_input = D_INPUT };

    Moments moments;

    // Finds the mean and the variance of `value(unit, gate)`.
    template <class Value>
    static Norm fit(Row<ForwardUnit> row, Value value) {
        auto of_unit = [&](Size col, Size gate) { return value(row.at(col), gate); };
        Moments moments = moments_of(row.units(), GATES, 1e-5f, of_unit);
        for (Size col : row.own_cols()) row.at(col).save(SCALE, moments.scale);
        return {moments};
    }

    float apply(ForwardUnit at, Size gate, float value) const {
        float standard = moments.standardise(value);
        at.save(STANDARD + gate, standard);
        return standard * at.parameter(GAIN, gate) + at.parameter(BIAS, gate);
    }

    static float output(BackwardUnit at, Size gate) {
        return at.slot(STANDARD + gate) * at.parameter(GAIN, gate) + at.parameter(BIAS, gate);
    }

    static void backward(Row<BackwardUnit> row) {
        auto standard = [&](Size col, Size gate) { return row.at(col).slot(STANDARD + gate); };
        auto d_standard = [&](Size col, Size gate) {
            return row.at(col).slot(D_OUTPUT + gate) * row.at(col).parameter(GAIN, gate);
        };
        Lost lost = lost_of(row.units(), GATES, standard, d_standard);
        for (Size col : row.own_cols()) {
            BackwardUnit at = row.at(col);
            float scale = at.slot(SCALE);
            for (Size gate : in_turn(0, GATES)) {
                float d = d_standard(col, gate) - lost.at(standard(col, gate));
                at.slot(D_INPUT + gate) = d * scale;
                at.slot(STANDARD + gate) *= at.slot(D_OUTPUT + gate);
            }
        }
    }
};

struct LayerNormLstm {
    enum { INPUT, FORGET, CANDIDATE, OUTPUT, D_SUMS = 16, OLD_CELL = D_SUMS };
    using OfInput = Norm<4, GAIN_IH, SHIFT_IH, 8, 5, D_SUMS, 0>;
    using OfState = Norm<4, GAIN_HH, SHIFT_HH, 12, 4, D_SUMS, 4>;
    using OfCell = Norm<1, GAIN_CELL, SHIFT_CELL, 20, 6, 21, 6>;

    static float new_cell(ForwardUnit at) {
        return at.slot(FORGET) * at.cell() + at.slot(INPUT) * at.slot(CANDIDATE);
    }

    static void run(Row<ForwardUnit> row) {
        auto of_input = OfInput::fit(row, [](auto at, Size gate) { return at.input(gate); });
        auto of_state = OfState::fit(row, [](auto at, Size gate) { return at.product(gate); });
        for (Size col : row.own_cols()) {
            ForwardUnit at = row.at(col);
            for (Size gate : in_turn(0, 4)) {
                float sum = of_input.apply(at, gate, at.input(gate)) +
                            of_state.apply(at, gate, at.product(gate));
                at.slot(gate) = gate == CANDIDATE ? tanhf(sum) : sigmoid(sum);
            }
        }
        auto of_cell = OfCell::fit(row, [](auto at, Size) { return new_cell(at); });
        for (Size col : row.own_cols()) {
            ForwardUnit at = row.at(col);
            float cell = new_cell(at);
            at.set_result(at.slot(OUTPUT) * tanhf(of_cell.apply(at, 0, cell)));
            at.save(OLD_CELL, at.cell());
            at.set_cell(cell);
        }
    }

    static void run(Row<BackwardUnit> row) {
        for (Size col : row.own_cols()) {
            BackwardUnit at = row.at(col);
            float output = at.slot(OUTPUT), d_hidden = at.take_d_result();
            float squashed = tanhf(OfCell::output(at, 0));
            at.slot(D_SUMS + OUTPUT) = d_hidden * squashed * sigmoid_slope(output);
            at.slot(OfCell::d_output) = d_hidden * output * tanh_slope(squashed);
        }
        OfCell::backward(row);
        for (Size col : row.own_cols()) {
            BackwardUnit at = row.at(col);
            float input = at.slot(INPUT), forget = at.slot(FORGET), candidate = at.slot(CANDIDATE);
            float old_cell = at.slot(OLD_CELL), d_cell = at.slot(OfCell::d_input) + at.d_new_cell();
            at.set_d_old_cell(d_cell * forget);
            at.slot(D_SUMS + INPUT) = d_cell * candidate * sigmoid_slope(input);
            at.slot(D_SUMS + FORGET) = d_cell * old_cell * sigmoid_slope(forget);
            at.slot(D_SUMS + CANDIDATE) = d_cell * input * tanh_slope(candidate);
        }
        OfInput::backward(row);
        OfState::backward(row);
    }
};

struct LayerNormGru {
    enum { RESET, UPDATE, CANDIDATE };
    using OfInput = Norm<3, GAIN_IH, SHIFT_IH, 6, 4, 12, 0>;
    using OfState = Norm<3, GAIN_HH, SHIFT_HH, 9, 3, 15, 3>;

    static void run(Row<ForwardUnit> row) {
        auto of_input = OfInput::fit(row, [](auto at, Size gate) { return at.input(gate); });
        auto of_state = OfState::fit(row, [](auto at, Size gate) { return at.product(gate); });
        for (Size col : row.own_cols()) {
            ForwardUnit at = row.at(col);
            auto from_input = [&](Size gate) { return of_input.apply(at, gate, at.input(gate)); };
            auto from_state = [&](Size gate) { return of_state.apply(at, gate, at.product(gate)); };
            float reset = sigmoid(from_input(RESET) + from_state(RESET));
            float update = sigmoid(from_input(UPDATE) + from_state(UPDATE));
            float candidate = tanhf(from_input(CANDIDATE) + reset * from_state(CANDIDATE));
            at.set_result(update * (at.hidden() - candidate) + candidate);

            at.save(RESET, reset);
            at.save(UPDATE, update);
            at.save(CANDIDATE, candidate);
        }
    }

    static void run(Row<BackwardUnit> row) {
        for (Size col : row.own_cols()) {
            BackwardUnit at = row.at(col);
            float reset = at.slot(RESET), update = at.slot(UPDATE), candidate = at.slot(CANDIDATE);
            float recurrent = OfState::output(at, CANDIDATE), d = at.take_d_result();
            at.add_d_hidden(d * update);

            float d_candidate = (d - d * update) * tanh_slope(candidate);
            float d_update = d * (at.hidden() - candidate) * sigmoid_slope(update);
            float d_reset = d_candidate * recurrent * sigmoid_slope(reset);
            Size of_input = OfInput::d_output, of_state = OfState::d_output;
            at.slot(of_input + RESET) = at.slot(of_state + RESET) = d_reset;
            at.slot(of_input + UPDATE) = at.slot(of_state + UPDATE) = d_update;
            at.slot(of_input + CANDIDATE) = d_candidate;
            at.slot(of_state + CANDIDATE) = d_candidate * reset;
        }
        OfInput::backward(row);
        OfState::backward(row);
    }
};
