// The highest scores.

// A score, and where it lies. With `NO_ROW` there it stands for none.
struct Candidate {
    float score;
    Index place;
};

Candidate no_candidate() { return {-infinity(), NO_ROW}; }

Candidate from_other_lane(Candidate own, int distance) {
    return {from_other_lane(own.score, distance), from_other_lane(own.place, distance)};
}

// NaN beats every number, and of equals the first wins.
bool beats(Candidate a, Candidate b) {
    if (is_nan(a.score) != is_nan(b.score)) return is_nan(a.score);
    return a.score > b.score || (!(a.score < b.score) && a.place < b.place);
}

struct Better {
    Candidate operator()(Candidate a, Candidate b) const { return beats(a, b) ? a : b; }
};

// `x` has the shape [.., len, inner], and a warp searches one line along its middle axis.
KERNEL void argmax(Table out, Floats x, Size len, Size inner) {
    for (auto [outer, col] : by_warp(out.len / inner, inner)) {
        Candidate best = no_candidate();
        for (Size place : within_warp(0, len)) {
            best = Better{}(best, {x[(outer * len + place) * inner + col], Index(place)});
        }
        best = across_warp(best, Better{});
        if (lane() == 0) out[outer * inner + col] = best.place;
    }
}

struct Request {
    Index first_row, end_row, first_col, end_col, first_answer, end_answer;
};

struct Answer {
    Index row, col;
    float score;
};

// A block takes one request. `leaders` holds the best score of each row that has not been given yet,
// so each answer needs only its own row searched again. Where scores run out, an answer's is -inf.
KERNEL void top_k(List<Answer> answers, List<Candidate> leaders, Matrix scores, Floats row_terms,
                  List<Request> requests) {
    for (Size number : by_block(requests.len)) {
        Request request = requests[number];
        // Finds the best of a row, among those that `given` beats if there is one.
        auto find_leader = [&](Size row, Candidate given) {
            Candidate best = no_candidate();
            for (Size col : within_block(request.first_col, request.end_col)) {
                Candidate own = {row_terms[row] + scores(row, col), Index(col)};
                if (given.place == NO_ROW || beats(given, own)) best = Better{}(best, own);
            }
            best = across_block(best, Better{});
            if (threadIdx.x == 0) leaders[row] = best;
            __syncthreads();
        };
        for (Size row : in_turn(request.first_row, request.end_row)) {
            find_leader(row, no_candidate());
        }
        for (Size answer : in_turn(request.first_answer, request.end_answer)) {
            Candidate best = no_candidate();
            for (Size row : within_block(request.first_row, request.end_row)) {
                best = Better{}(best, {leaders[row].score, Index(row)});
            }
            Index row = across_block(best, Better{}).place;
            Candidate given = leaders[row];
            if (threadIdx.x == 0) answers[answer] = {row, given.place, given.score};
            if (given.score != -infinity()) find_leader(row, given);
        }
    }
}
