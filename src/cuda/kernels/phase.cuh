// What a phase's equations can read and write, for one unit of one token. cell.rs explains phases and
// slots. Through these the equations know nothing of threads, dropout or zoneout.

// One step's rows of each matrix, for one direction. A row is a sequence that is still running.
struct Step {
    Matrix slots;
    // The columns from one slot to the next.
    Size units;
    // The hidden state from before this step, and state dropout's factors on it.
    Matrix hidden, state_mask;
    // The fractions of the old state that zoneout keeps.
    Matrix kept_hidden, kept_cell;
    // The parameters that the equations read, by their numbers in the cell's declaration.
    Floats vectors[10];
};

struct Unit {
    const Step& step;
    Size row, col;

    float& slot(Size number) const { return step.slots(row, number * step.units + col); }
    float parameter(int number, Size gate) const {
        return step.vectors[number][gate * step.units + col];
    }
    float hidden() const { return step.hidden(row, col); }
    float state_mask() const { return step.state_mask.at_or(row, col, 1); }
    float dropped_hidden() const { return hidden() * state_mask(); }
};

struct Forward {
    // The phase's product, with its gates side by side. Neither it nor the slots have their bias yet.
    Matrix sums;
    Floats bias, input_bias;
    Matrix cell, new_cell, cells_output;
    // The next phase's operand or, in the last phase, the step's output.
    Matrix result;
    // These exist in the last phase only. The second is for the backward pass, if there will be one.
    Matrix new_hidden, saved_hidden;
    Size saves;
};

struct ForwardUnit : Unit {
    const Forward& pass;

    // A gate of the input's projection.
    float input(Size gate) const {
        return slot(gate) + pass.input_bias.at_or(gate * step.units + col, 0);
    }

    // A gate of this phase's product. Unlike a slot, `gate` counts from the phase's first gate.
    float product(Size gate) const {
        Size at = gate * pass.result.cols + col;
        return pass.sums(row, at) + pass.bias.at_or(at, 0);
    }

    // Leaves a value for the backward pass, if there will be one.
    void save(Size number, float value) const {
        if (pass.saves) slot(number) = value;
    }

    float cell() const { return pass.cell(row, col); }

    void set_cell(float value) const {
        value = zone_out(step.kept_cell, cell(), value);
        pass.new_cell(row, col) = value;
        if (pass.cells_output.exists()) pass.cells_output(row, col) = value;
    }

    // It may overwrite the hidden state, so it comes after every use of that.
    void set_result(float value) const {
        if (pass.new_hidden.exists()) {
            if (pass.saved_hidden.exists()) pass.saved_hidden(row, col) = hidden();
            value = zone_out(step.kept_hidden, hidden(), value);
            pass.new_hidden(row, col) = value;
        }
        pass.result(row, col) = value;
    }

    float zone_out(Matrix kept, float old, float value) const {
        if (!kept.exists()) return value;
        return kept(row, col) * old + (1 - kept(row, col)) * value;
    }
};

struct Backward {
    // The gradient of the phase's result. In the last phase that is the new hidden state, and the
    // gradient of the step's output, if there is one, is still to be added.
    Matrix d_result, d_output;
    Matrix d_new_cell, d_cells_output;
    // Those of the state from before this step. They may be the same memory as those from after it.
    Matrix d_hidden, d_cell;
    Size first_gradient_slot, is_last;
};

struct BackwardUnit : Unit {
    const Backward& pass;

    // The equations must take it exactly once, and before they add to the hidden state's gradient.
    float take_d_result() const {
        float d = pass.d_result(row, col);
        if (!pass.is_last) return d;
        d += pass.d_output.at_or(row, col, 0);
        float kept = kept_part(step.kept_hidden, d);
        pass.d_hidden(row, col) = kept;
        return d - kept;
    }

    // The time loop adds what flows through the products.
    void add_d_hidden(float d) const { pass.d_hidden(row, col) += d; }
    void add_d_dropped_hidden(float d) const { add_d_hidden(d * state_mask()); }

    // The gradient of what the forward equations gave to `set_cell`.
    float d_new_cell() const {
        return d_cell_after_zoneout() - kept_part(step.kept_cell, d_cell_after_zoneout());
    }

    void set_d_old_cell(float d) const {
        pass.d_cell(row, col) = d + kept_part(step.kept_cell, d_cell_after_zoneout());
    }

    float d_cell_after_zoneout() const {
        return pass.d_new_cell(row, col) + pass.d_cells_output.at_or(row, col, 0);
    }

    // The part of a gradient that zoneout passes straight to the step before.
    float kept_part(Matrix kept, float d) const { return kept.exists() ? d * kept(row, col) : 0; }
};

// All the units of one token, for equations that read a whole row. A block shares them out, and each
// thread touches only its own. `At` is `ForwardUnit` or `BackwardUnit`.
template <class At>
struct Row {
    At first;

    Size units() const { return first.step.units; }
    Range own_cols() const { return within_block(0, units()); }
    At at(Size col) const { return {{first.step, first.row, col}, first.pass}; }
};
