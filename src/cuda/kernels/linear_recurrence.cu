// `h = a * h_before + b` along each sequence. A thread takes one column of one sequence.

KERNEL void linear_recurrence(Matrix h, Segments sequences, Matrix a, Matrix initial, Matrix b) {
    for (auto [sequence, col] : by_thread(initial.rows, initial.cols)) {
        float state = initial(sequence, col);
#pragma unroll 4
        for (Size place : in_turn(sequences.start(sequence), sequences.stop(sequence))) {
            Size row = sequences.rows[place];
            h(row, col) = state = a(row, col) * state + b(row, col);
        }
    }
}

KERNEL void linear_recurrence_backward(Matrix d_a, Matrix d_b, Matrix d_initial, Segments sequences,
                                       Matrix a, Matrix initial, Matrix h, Matrix d_h) {
    for (auto [sequence, col] : by_thread(initial.rows, initial.cols)) {
        Size start = sequences.start(sequence);
        float d_state = 0;
        for (Size place = sequences.stop(sequence); place-- > start;) {
            Size row = sequences.rows[place];
            float before = place > start ? h(sequences.rows[place - 1], col) : initial(sequence, col);
            float d = d_h(row, col) + d_state;
            d_b(row, col) = d;
            d_a(row, col) = d * before;
            d_state = d * a(row, col);
        }
        d_initial(sequence, col) = d_state;
    }
}
