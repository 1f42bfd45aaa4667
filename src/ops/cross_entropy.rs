//! Cross-entropy, alone or fused with the output layer. Classes are the last axis.

use super::products::{Affine, AffineSums};
use super::views::location_of;
use crate::cpu::kernels::cross_entropy as cpu;
use crate::cpu::memory::MatBuf;
use crate::cpu::threads::Threads;
use crate::cuda::kernels::copy::converted;
use crate::cuda::kernels::cross_entropy::CrossEntropy;
use crate::cuda::{Element, Gpu, Matrix};
use crate::device::HOST;
use crate::parts::at_least_one_part;
use crate::primitives::Labels;
use crate::{Result, Tensor};

/// Logits in a block, so that they stay in the last cache while they are used three times.
const BLOCK_LOGITS: usize = 1 << 21;
/// A smaller block would not repay a pass over the weights and their gradient.
const BLOCK_TOKENS: usize = 480;
/// A GPU wants large products, so its blocks only put a limit on the memory: 256 MiB.
const GPU_BLOCK_LOGITS: usize = 1 << 26;

/// The gradient of each token's loss, and the sums that the layer's gradients go to.
type Backward<'a> = Option<(&'a Tensor, &'a mut AffineSums)>;

/// A new `[tokens]` tensor, and what fills it with their losses.
fn losses_on<'a>(
    gpu: &'static Gpu,
    labels: &'a Labels,
    d_losses: Option<&Tensor>,
) -> Result<(Tensor, CrossEntropy<'a>)> {
    let losses = Tensor::unfilled(Some(gpu), &[labels.classes.len()])?;
    let d_losses = d_losses.map(|d| d.array_on(gpu)).transpose()?;
    let kernel = CrossEntropy::new(gpu, labels, losses.array_on(gpu)?, d_losses)?;
    Ok((losses, kernel))
}

/// `[tokens]`: each token's loss.
pub fn cross_entropy(logits: &Tensor, labels: &Labels) -> Result<Tensor> {
    if let Some(gpu) = logits.location() {
        let (losses, kernel) = losses_on(gpu, labels, None)?;
        kernel.run(0..losses.len(), &logits.features_on(gpu)?, None)?;
        return Ok(losses);
    }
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
    if let Some(gpu) = location_of([&logits, d_losses]) {
        let (losses, kernel) = losses_on(gpu, labels, Some(d_losses))?;
        kernel.run(0..losses.len(), &logits.features_mut_on(gpu)?, None)?;
        return Ok(logits);
    }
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
    backward: Backward,
) -> Result<(Tensor, Option<Tensor>)> {
    match layer.location() {
        HOST => fused_on_cpu(layer, x, labels, backward),
        Some(gpu) => fused_on_gpu(gpu, layer, x, labels, backward),
    }
}

fn fused_on_cpu(
    layer: Affine,
    x: &Tensor,
    labels: &Labels,
    mut backward: Backward,
) -> Result<(Tensor, Option<Tensor>)> {
    let (threads, inputs) = (Threads::all(), x.features()?);
    let classes = layer.weight.value().shape()[0];
    let d_losses = backward.as_ref().map(|(d_losses, _)| d_losses.values()).transpose()?;
    let mut d_x = backward.is_some().then(|| Tensor::unfilled(HOST, x.shape())).transpose()?;
    let mut losses = Vec::with_capacity(inputs.rows());
    let block_tokens = (BLOCK_LOGITS / classes.max(1)).max(BLOCK_TOKENS);
    for tokens in at_least_one_part(inputs.rows(), block_tokens) {
        let block = inputs.row_block(tokens.clone());
        let mut logits = MatBuf::unfilled(tokens.len(), classes)?;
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

fn fused_on_gpu(
    gpu: &'static Gpu,
    layer: Affine,
    x: &Tensor,
    labels: &Labels,
    mut backward: Backward,
) -> Result<(Tensor, Option<Tensor>)> {
    // Two products read the inputs, and two the logits' gradient, so each is rounded once for both.
    let element = Element::of(layer.weight.device().precision());
    let inputs = converted(&x.features_on(gpu)?, element)?;
    let classes = layer.weight.value().shape()[0];
    let bias = layer.bias.map(|bias| bias.value().array_on(gpu)).transpose()?;
    let (losses, kernel) =
        losses_on(gpu, labels, backward.as_ref().map(|(d_losses, _)| *d_losses))?;
    let d_x = backward.is_some().then(|| Tensor::unfilled(Some(gpu), x.shape())).transpose()?;
    let block_tokens = (GPU_BLOCK_LOGITS / classes.max(1)).max(BLOCK_TOKENS);
    for tokens in at_least_one_part(inputs.rows, block_tokens) {
        let block = inputs.row_block(tokens.clone());
        let logits = Matrix::unfilled(gpu, tokens.len(), classes, Element::F32)?;
        Affine { bias: None, ..layer }.forward_on_gpu(&logits, &block)?;
        kernel.run(tokens.clone(), &logits, bias.as_ref())?;
        if let (Some((_, sums)), Some(d_x)) = (&mut backward, &d_x) {
            let d_logits = converted(&logits, element)?;
            layer.input_gradient_on_gpu(&d_x.features_on(gpu)?.row_block(tokens), &d_logits)?;
            sums.weight.add_on_gpu(0, &d_logits, Some(&block))?;
            if let Some(bias) = &mut sums.bias {
                bias.add_on_gpu(0, &logits, None)?;
            }
        }
    }
    Ok((losses, d_x))
}
