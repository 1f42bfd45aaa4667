// Functions of each element. primitives.rs says what each means, and elementwise.rs has the same
// numbers. `p` and `q` are a variant's fields, in order.

enum class Unary {
    Tanh = 0, Sigmoid = 1, Exp = 2, Relu = 3, Sqrt = 4, Log = 5, Abs = 6, Power = 7, Clamp = 8,
    Scale = 9, Softplus = 10, LogSigmoid = 11, Gelu = 12, Silu = 13, LeakyRelu = 14,
    ZeroIfInfinite = 15,
};

float softplus(float x) { return (x < 0 ? 0 : x) + log1pf(expf(-fabsf(x))); }
// The standard normal distribution's probability below `x`, and its density there.
float normal_below(float x) { return 0.5f * erfcf(-0.70710678f * x); }
float normal_density(float x) { return 0.39894228f * expf(-0.5f * x * x); }

float apply(Unary op, float p, float q, float x) {
    switch (op) {
        case Unary::Tanh: return tanhf(x);
        case Unary::Sigmoid: return sigmoid(x);
        case Unary::Exp: return expf(x);
        case Unary::Relu: return x < 0 ? 0 : x;
        case Unary::Sqrt: return sqrtf(x);
        case Unary::Log: return logf(x);
        case Unary::Abs: return fabsf(x);
        case Unary::Power: return powf(x, p);
        case Unary::Clamp: return x < p ? p : x > q ? q : x;
        case Unary::Scale: return x * p;
        case Unary::Softplus: return softplus(x);
        case Unary::LogSigmoid: return -softplus(-x);
        case Unary::Gelu: return x * normal_below(x);
        case Unary::Silu: return x * sigmoid(x);
        case Unary::LeakyRelu: return x > 0 ? x : x * p;
        case Unary::ZeroIfInfinite: return x == infinity() ? 0 : x;
    }
    __builtin_unreachable();
}

KERNEL void unary(Floats out, Floats x, Unary op, float p, float q) {
    for (Size element : by_thread(out.len)) out[element] = apply(op, p, q, x[element]);
}

enum class Binary {
    Add = 0, Sub = 1, Mul = 2, Div = 3, Max = 4, Min = 5, ExpOfDifference = 6, MoveTowards = 7,
    MaskedFill = 8, SquaredError = 9, LogisticLoss = 10, KlTerm = 11, TanhBackward = 12,
    SigmoidBackward = 13, ReluBackward = 14, SqrtBackward = 15, NormBackward = 16,
    AbsBackward = 17, PowerBackward = 18, ClampBackward = 19, DivPartialB = 20, MaxPartialA = 21,
    SquaredErrorPartialA = 22, LogisticLossPartialA = 23, KlTermPartialB = 24,
    SoftplusBackward = 25, LogSigmoidBackward = 26, GeluBackward = 27, SiluBackward = 28,
    LeakyReluBackward = 29,
};

float apply(Binary op, float p, float q, float a, float b) {
    switch (op) {
        case Binary::Add: return a + b;
        case Binary::Sub: return a - b;
        case Binary::Mul: return a * b;
        case Binary::Div: return a / b;
        case Binary::Max: return a > b || is_nan(a) ? a : b;
        case Binary::Min: return a < b || is_nan(a) ? a : b;
        case Binary::ExpOfDifference: return expf(a - b);
        case Binary::MoveTowards: return a + (b - a) * p;
        case Binary::MaskedFill: return b == 0 ? a : p;

        case Binary::SquaredError: return (a - b) * (a - b);
        case Binary::LogisticLoss: return fmaxf(a, 0) - a * b + log1pf(expf(-fabsf(a)));
        case Binary::KlTerm: return b == 0 ? 0 : b * (logf(b) - a);

        case Binary::TanhBackward: return a * (1 - b * b);
        case Binary::SigmoidBackward: return a * b * (1 - b);
        case Binary::ReluBackward: return b <= 0 ? 0 : a;
        case Binary::SqrtBackward: return a / (2 * b);
        case Binary::NormBackward: return b == 0 ? 0 : a / (2 * b);

        case Binary::AbsBackward: return b == 0 ? 0 : is_nan(b) ? b : b < 0 ? -a : a;
        case Binary::PowerBackward: return p == 0 ? 0 : a * p * powf(b, p - 1);
        case Binary::ClampBackward: return p <= b && b <= q ? a : 0;
        case Binary::SoftplusBackward: return a * sigmoid(b);
        case Binary::LogSigmoidBackward: return a * sigmoid(-b);
        case Binary::GeluBackward: return a * (normal_below(b) + b * normal_density(b));
        case Binary::SiluBackward: return a * sigmoid(b) * (1 + b * (1 - sigmoid(b)));
        case Binary::LeakyReluBackward: return b > 0 ? a : a * p;

        case Binary::DivPartialB: return -(a / b) / b;
        case Binary::MaxPartialA: return a == b ? 0.5f : a > b;
        case Binary::SquaredErrorPartialA: return 2 * (a - b);
        case Binary::LogisticLossPartialA: return sigmoid(a) - b;
        case Binary::KlTermPartialB: return b == 0 ? 0 : logf(b) + 1 - a;
    }
    __builtin_unreachable();
}

// A constant, or values that each serve `repeats` elements in a row and start again at their end.
struct Operand {
    Floats values;
    Index repeats;
    float constant;

    float at(Size element, Size elements) const {
        if (!values.exists()) return constant;
        return values[values.len == elements ? element : element / repeats % values.len];
    }
};

KERNEL void binary(Floats out, Operand a, Operand b, Binary op, float p, float q) {
    for (Size element : by_thread(out.len)) {
        out[element] = apply(op, p, q, a.at(element, out.len), b.at(element, out.len));
    }
}

// `out = start + a * b`, where `start` and `b` need not exist.
KERNEL void multiply_add(Matrix out, Matrix start, Matrix a, Matrix b) {
    for (auto [row, col] : by_thread(out.rows, out.cols)) {
        out(row, col) = start.at_or(row, col, 0) + a(row, col) * b.at_or(row, col, 1);
    }
}
