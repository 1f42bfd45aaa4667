//! Cross-entropy, alone or fused with the output layer. Classes are the last axis.

use super::products::{Affine, AffineSums};
use crate::cpu::kernels::cross_entropy as cpu;
use crate::cpu::memory::MatBuf;
use crate::cpu::threads::Threads;
use crate::parts::at_least_one_part;
use crate::primitives::Labels;
use crate::{Result, Tensor};

/// Logits in a block, so that they stay in the last cache while they are used three times.
const BLOCK_LOGITS: usize = 1 << 21;
/// A smaller block would not repay a pass over the weights and their gradient.
const BLOCK_TOKENS: usize = 480;

/// `[tokens]`: each token's loss.
pub fn cross_entropy(logits: &Tensor, labels: &Labels) -> Result<Tensor> {
    let mut scratch = logits.clone();
    let losses = cpu::losses(Threads::all(), labels, 0, scratch.features_mut()?, None);
    Ok(Tensor::from_list(losses.collect()))
}

/// The gradient of the logits, from that of each token's loss.
pub fn cross_entropy_backward(
    mut logits: Tensor,
    labels: &Labels,
    d_losses: &Tensor,
) -> Result<Tensor> {
    let _ =
        cpu::losses(Threads::all(), labels, 0, logits.features_mut()?, Some(d_losses.values()?));
    Ok(logits)
}

/// The [`cross_entropy`] of `layer`'s outputs for `x`. It holds the logits of one block of tokens at a time.
///
/// Given the gradient of each token's loss, it also adds the layer's gradients to the sums, and
/// returns that of `x`.
pub fn linear_cross_entropy(
    layer: Affine,
    x: &Tensor,
    labels: &Labels,
    mut backward: Option<(&Tensor, &mut AffineSums)>,
) -> Result<(Tensor, Option<Tensor>)> {
    let (threads, inputs) = (Threads::all(), x.features()?);
    let classes = layer.weight.value().shape()[0];
    let d_losses = backward.as_ref().map(|(d_losses, _)| d_losses.values()).transpose()?;
    let mut d_x = backward.is_some().then(|| Tensor::unfilled(x.shape())).transpose()?;
    let mut losses = Vec::with_capacity(inputs.rows());
    let block_tokens = (BLOCK_LOGITS / classes.max(1)).max(BLOCK_TOKENS);
    for tokens in at_least_one_part(inputs.rows(), block_tokens) {
        let block = inputs.row_block(tokens.clone());
        let mut logits = MatBuf::unfilled(tokens.len(), classes);
        layer.forward_on_cpu(threads, logits.view_mut(), block)?;
        losses.extend(cpu::losses(threads, labels, tokens.start, logits.view_mut(), d_losses));
        if let (Some((_, sums)), Some(d_x)) = (&mut backward, &mut d_x) {
            let (d_logits, d_block) =
                (logits.view(), d_x.features_mut()?.block(tokens, 0..block.cols()));
            layer.input_gradient_on_cpu(threads, d_block, d_logits)?;
            sums.add_on_cpu(threads, d_logits, block)?;
        }
    }
    Ok((Tensor::from_list(losses), d_x))
}
