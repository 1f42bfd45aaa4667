// Optimiser updates, each one pass over memory. primitives.rs says what the fields mean.

// update.rs has the same numbers.
enum class Rule { Sgd = 0, Momentum = 1, Nesterov = 2, Adam = 3, Rmsprop = 4, CentredRmsprop = 5 };

struct Update {
    Rule rule;
    float scale, decay, rate;
    // These are also the momentum of SGD and RMSprop, and RMSprop's alpha.
    float beta1, beta2;
    float epsilon, shrink;
};

// A parameter, and the buffers that the rule keeps beside it.
struct Trained {
    Floats weights, first, second, third;
};

float rmsprop_direction(Update update, Trained trained, Size element, float gradient) {
    float alpha = update.beta2, momentum = update.beta1;
    float variance = trained.first[element] * alpha + gradient * gradient * (1 - alpha);
    trained.first[element] = variance;
    Floats velocity = trained.second;
    if (update.rule == Rule::CentredRmsprop) {
        float mean = trained.second[element] * alpha + gradient * (1 - alpha);
        trained.second[element] = mean;
        // Under a steady gradient, rounding could take it below zero.
        variance = variance < mean * mean ? 0 : variance - mean * mean;
        velocity = trained.third;
    }
    float direction = gradient / (sqrtf(variance) + update.epsilon);
    return velocity.exists() ? velocity[element] = velocity[element] * momentum + direction : direction;
}

void descend(Update update, Trained trained, Size element, float gradient) {
    float weight = trained.weights[element];
    float direction = gradient * update.scale + weight * update.decay;
    if (update.rule == Rule::Adam) {
        float mean = trained.first[element] * update.beta1 + direction * (1 - update.beta1);
        float square =
            trained.second[element] * update.beta2 + direction * direction * (1 - update.beta2);
        trained.first[element] = mean;
        trained.second[element] = square;
        direction = mean / (sqrtf(square) + update.epsilon);
        weight *= update.shrink;
    } else if (update.rule == Rule::Rmsprop || update.rule == Rule::CentredRmsprop) {
        direction = rmsprop_direction(update, trained, element, direction);
    } else if (update.rule != Rule::Sgd) {
        float velocity = trained.first[element] * update.beta1 + direction;
        trained.first[element] = velocity;
        direction = update.rule == Rule::Nesterov ? velocity * update.beta1 + direction : velocity;
    }
    trained.weights[element] = weight - update.rate * direction;
}

KERNEL void update_all(Trained trained, Floats gradient, Update update) {
    for (Size element : by_thread(gradient.len)) descend(update, trained, element, gradient[element]);
}

// In these two, the gradient is that of some rising `rows` of a table.

KERNEL void update_given_rows(Trained trained, Table rows, Matrix gradient, Update update) {
    for (auto [index, col] : by_thread(gradient.rows, gradient.cols)) {
        descend(update, trained, rows[index] * gradient.cols + col, gradient(index, col));
    }
}

KERNEL void update_every_row(Trained trained, Table rows, Matrix gradient, Update update) {
    for (auto [row, col] : by_thread(trained.weights.len / gradient.cols, gradient.cols)) {
        // A binary search for the first of `rows` that is not below this one.
        Size low = 0, high = rows.len;
        while (low < high) {
            Size middle = (low + high) / 2;
            if (rows[middle] < row) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        bool is_given = low < rows.len && rows[low] == row;
        descend(update, trained, row * gradient.cols + col, is_given ? gradient(low, col) : 0);
    }
}
