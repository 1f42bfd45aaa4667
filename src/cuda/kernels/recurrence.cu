// One phase of one step of a recurrent layer, after its product.

// recurrence.rs has the same numbers.
enum class Equations {
    Lstm = 0, Gru = 1, ResetState = 2, ResetFirstCandidate = 3, Tanh = 4, Relu = 5, Identity = 6,
};
enum class RowEquations { LayerNormLstm = 0, LayerNormGru = 1 };

// A thread takes one unit of one token. `At` is `ForwardUnit` or `BackwardUnit`.
template <class At>
void run(Equations equations, At at) {
    switch (equations) {
        case Equations::Lstm: return Lstm::run(at);
        case Equations::Gru: return Gru::run(at);
        case Equations::ResetState: return ResetState::run(at);
        case Equations::ResetFirstCandidate: return ResetFirstCandidate::run(at);
        case Equations::Tanh: return ElmanTanh::run(at);
        case Equations::Relu: return ElmanRelu::run(at);
        case Equations::Identity: return Identity::run(at);
    }
}

KERNEL void forward_phase(Step step, Forward pass, Equations equations) {
    for (auto [row, col] : by_thread(pass.result.rows, pass.result.cols)) {
        run(equations, ForwardUnit{{step, row, col}, pass});
    }
}

KERNEL void backward_phase(Step step, Backward pass, Equations equations) {
    for (auto [row, col] : by_thread(pass.d_result.rows, pass.d_result.cols)) {
        run(equations, BackwardUnit{{step, row, col}, pass});
    }
}

// A block takes one token.
template <class At>
void run(RowEquations equations, Row<At> row) {
    switch (equations) {
        case RowEquations::LayerNormLstm: return LayerNormLstm::run(row);
        case RowEquations::LayerNormGru: return LayerNormGru::run(row);
    }
}

KERNEL void forward_phase_by_row(Step step, Forward pass, RowEquations equations) {
    for (Size row : by_block(pass.result.rows)) {
        run(equations, Row<ForwardUnit>{{{step, row, 0}, pass}});
    }
}

KERNEL void backward_phase_by_row(Step step, Backward pass, RowEquations equations) {
    for (Size row : by_block(pass.d_result.rows)) {
        run(equations, Row<BackwardUnit>{{{step, row, 0}, pass}});
    }
}
