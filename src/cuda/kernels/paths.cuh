// What the dynamic programmes of the CRF and of CTC share. primitives.rs explains these names.

enum class Paths { All = 0, Best = 1 };
constexpr float NO_PATH = -1;

// Subtracting the result from -inf gives no NaN.
float or_zero(float x) { return x == -infinity() ? 0 : x; }

// The joined score of `count` paths, on one thread.
template <class Score>
float join_paths(Paths paths, Size count, Score score) {
    float best = -infinity(), sum = 0;
    for (Size path : in_turn(0, count)) best = fmaxf(best, score(path));
    if (paths == Paths::Best) return best;
    for (Size path : in_turn(0, count)) sum += expf(score(path) - or_zero(best));
    return or_zero(best) + logf(sum);
}

// In the next two, a block works on `count` elements, of which each thread has written its own share.
// Afterwards every thread may read them all.

// Returns what it subtracted.
template <class Element>
float subtract_largest(Size count, Element element) {
    float best = -infinity();
    for (Size index : within_block(0, count)) best = fmaxf(best, element(index));
    best = or_zero(across_block(best, Larger{}));
    for (Size index : within_block(0, count)) element(index) -= best;
    __syncthreads();
    return best;
}

// To a sum of 1, unless they are all zeros.
template <class Element>
void normalise(Size count, Element element) {
    float sum = 0;
    for (Size index : within_block(0, count)) sum += element(index);
    sum = across_block(sum, Plus{});
    for (Size index : within_block(0, count)) element(index) /= sum == 0 ? 1 : sum;
    __syncthreads();
}
