// Softmax and cross-entropy, fused. A block takes one token.

// The logits are `scores` plus any `bias`. Given `d_losses`, their gradients replace the scores.
// The last five arguments are the `Labels` of primitives.rs.
KERNEL void cross_entropy(Floats losses, Matrix scores, Floats bias, Floats d_losses,
                          Table classes, Floats class_weights, float own_fraction,
                          float spread_to_each, float spread_in_all) {
    for (Size token : by_block(scores.rows)) {
        Index target = classes[token];
        if (target == NO_ROW) {
            if (threadIdx.x == 0) losses[token] = 0;
            if (d_losses.exists()) {
                for (Size col : within_block(0, scores.cols)) scores(token, col) = 0;
            }
            continue;
        }
        auto logit = [&](Size col) { return scores(token, col) + bias.at_or(col, 0); };
        auto spread = [&](Size col) { return spread_to_each * class_weights.at_or(col, 1); };
        // It is read before the barriers below, after which another thread overwrites it.
        float target_logit = logit(target);
        float on_target = own_fraction * class_weights.at_or(target, 1);
        Normaliser normaliser = normaliser_of(scores.cols, logit);

        float loss = -on_target * normaliser.log_probability(target_logit);
        if (spread_to_each > 0) {
            float smoothed = 0;
            for (Size col : within_block(0, scores.cols)) {
                smoothed += spread(col) * (logit(col) - normaliser.max);
            }
            loss -= across_block(smoothed, Plus{}) - spread_in_all * logf(normaliser.sum);
        }
        if (threadIdx.x == 0) losses[token] = loss;

        if (d_losses.exists()) {
            float d = d_losses[token], factor = (on_target + spread_in_all) / normaliser.sum;
            for (Size col : within_block(0, scores.cols)) {
                float wanted = spread(col) + (col == target ? on_target : 0);
                scores(token, col) = d * (factor * expf(logit(col) - normaliser.max) - wanted);
            }
        }
    }
}
