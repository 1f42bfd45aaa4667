//! The list of recorded operations, and the pass back over it.

use std::cell::{RefCell, RefMut};
use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use super::flow::Flow;
use super::masks::Masks;
use super::var::Source;
use super::{Operand, Var};
use crate::error::{check_shape, ensure};
use crate::packed::{Floats, Form, Like};
use crate::param::fresh_id;
use crate::{Error, Gradients, Result, Rng, Tensor};

/// Takes the gradients of an operation's results, of which at least one is there.
type Backward = Box<dyn FnOnce(Vec<Option<Tensor>>, &mut Flow) -> Result<()> + Send>;

/// Records one forward pass. See the [module](super) for the rules that all operations share.
///
/// Every operation refuses a value from another tape, and operands whose shapes or packings do not
/// fit, with an error that names it and both sides.
///
/// Operations take `&self`, so calls can nest. A tape can move to another thread, but not be shared.
///
/// ```
/// use packrnn::{Cell, Layout, Loss, Rng, Rnn, Tape, ndarray::Array3, pack_padded};
///
/// let rng = &mut Rng::new(1);
/// let gru = Rnn::builder(Cell::Gru, 8, 16).build(rng)?;
/// let x = pack_padded(&Array3::<f32>::ones((2, 5, 8)), &[5, 2], Layout::BatchFirst)?;
///
/// let tape = Tape::training(rng);
/// let y = tape.rnn(&gru, &x, None)?;
/// assert_eq!(y.output().shape(), [7, 16]); // [tokens, units]
/// assert_eq!(y.last().shape(), [2, 16]); // [sequences, units]
/// let loss = tape.squared_error(y.last(), &0.0, Loss::Mean)?;
/// let gradients = tape.backward(&loss)?;
/// assert!(gradients.missing(&gru).is_empty());
/// # Ok::<(), packrnn::Error>(())
/// ```
pub struct Tape {
    id: u64,
    recording: bool,
    /// `None` if dropout is off.
    masks: RefCell<Option<Masks>>,
    log: RefCell<Log>,
}

#[derive(Default)]
struct Log {
    /// Each operation, with the nodes of its results.
    entries: Vec<(Range<usize>, Backward)>,
    nodes: usize,
    inputs: Vec<(usize, Vec<usize>)>,
    /// Where the gradient of each value in each new shape goes.
    reshaped: HashMap<(Source, Vec<usize>), Source>,
}

impl Tape {
    /// A tape that records, with dropout on. Its masks are seeded from `rng`.
    pub fn training(rng: &mut Rng) -> Self {
        Self::recording().with_dropout(rng)
    }

    /// A tape that records, with dropout off.
    pub fn recording() -> Self {
        Self { recording: true, ..Self::inference() }
    }

    /// A tape that only computes, with dropout off: PyTorch's `eval` and `no_grad` together.
    pub fn inference() -> Self {
        Self {
            id: fresh_id(),
            recording: false,
            masks: RefCell::default(),
            log: RefCell::default(),
        }
    }

    /// The same tape with dropout on. If it was on already, the steps of a loop get new masks after
    /// this call.
    #[must_use]
    pub fn with_dropout(self, rng: &mut Rng) -> Self {
        Self { masks: Some(Masks::new(rng.fork())).into(), ..self }
    }

    /// Makes `x` a value whose gradient [`Gradients::input`] will give.
    pub fn input<X: Floats>(&self, x: &X) -> Like<X, Var> {
        let var = self.result(x.tensor(), self.recording);
        if let Source::Node(node) = var.source {
            self.log.borrow_mut().inputs.push((node, var.shape().to_vec()));
        }
        x.form().wrap(var)
    }

    /// Records an operation of your own, which made `output` from the values of `inputs`. Given the
    /// output's gradient, `backward` returns one gradient for each input.
    ///
    /// ```
    /// use packrnn::{Tape, Tensor, ndarray::array};
    ///
    /// let tape = Tape::recording();
    /// let x = tape.input(&array![0.0]);
    /// let cosine = x.value().view()?.cos();
    /// let sine = tape.custom([&x], x.value().view()?.sin(), move |d| Ok(vec![(cosine * d.view()?).into()]))?;
    /// assert_eq!(tape.backward(&sine)?.input(&x)?.values()?, [1.0]);
    /// # Ok::<(), packrnn::Error>(())
    /// ```
    pub fn custom<'a>(
        &self,
        inputs: impl IntoIterator<Item = &'a Var>,
        output: impl Into<Tensor>,
        backward: impl FnOnce(&Tensor) -> Result<Vec<Tensor>> + Send + 'static,
    ) -> Result<Var> {
        let own = inputs
            .into_iter()
            .map(|input| self.take("custom", input))
            .collect::<Result<Vec<_>>>()?;
        Ok(self.record(own.iter().any(Var::wants_gradient), output.into(), move |d, flow| {
            let gradients = backward(&d)?;
            let expected = format!("{} gradients", own.len());
            ensure(gradients.len() == own.len(), "custom: backward", expected, gradients.len())?;
            for (index, (input, d)) in own.iter().zip(gradients).enumerate() {
                check_shape(
                    format_args!("custom: the gradient of input {index}"),
                    d.shape(),
                    input.shape(),
                )?;
                flow.add(input.source, || Ok(d))?;
            }
            Ok(())
        }))
    }

    /// The gradients of `loss` with respect to the parameters and the [inputs](Self::input).
    ///
    /// # Errors
    /// If `loss` has more than one element or is from another tape, or this tape does not record.
    pub fn backward(self, loss: &Var) -> Result<Gradients> {
        let loss = self.take("backward", loss)?;
        ensure(self.recording, "backward", "a tape that records", "one from Tape::inference")?;
        if loss.tensor.len() != 1 {
            return Err(Error::shape("backward: loss", "[] (a scalar)", loss.shape()));
        }
        let Log { entries, nodes, inputs, .. } = self.log.into_inner();
        Gradients::from_pass(|gradients| {
            let mut flow = Flow { nodes: vec![None; nodes], gradients };
            let one = Tensor::scalar(loss.tensor.location(), 1.0);
            flow.add(loss.source, || one.reshape(loss.shape()))?;
            for (results, backward) in entries.into_iter().rev() {
                let d_results: Vec<_> = flow.nodes[results].iter_mut().map(Option::take).collect();
                if d_results.iter().any(Option::is_some) {
                    backward(d_results, &mut flow)?;
                }
            }
            for (node, shape) in inputs {
                let d = match flow.nodes[node].take() {
                    Some(d) => d,
                    None => Tensor::zeros(&shape)?,
                };
                flow.gradients.inputs.insert((self.id, node), d);
            }
            Ok(())
        })
    }

    /// An operand's value, if it may be used on this tape.
    pub(super) fn take(&self, operation: &str, operand: &impl Operand) -> Result<Var> {
        let var = operand.var();
        let owner = var.tape.unwrap_or(self.id);
        let expected =
            format_args!("a value from this tape (number {}), or a detached one", self.id);
        ensure(
            owner == self.id,
            operation,
            expected,
            format_args!("one from another tape (number {owner})"),
        )?;
        Ok(var)
    }

    /// Calls `draw` with the generator, if dropout is on.
    pub(super) fn with_rng<T>(&self, draw: impl FnOnce(Option<&mut Rng>) -> T) -> T {
        draw(self.masks().as_mut().map(|masks| &mut masks.rng))
    }

    pub(super) fn masks(&self) -> RefMut<'_, Option<Masks>> {
        self.masks.borrow_mut()
    }

    pub(super) fn is_recording(&self) -> bool {
        self.recording
    }

    fn result(&self, tensor: Tensor, tracked: bool) -> Var {
        let nodes = &mut self.log.borrow_mut().nodes;
        let source = if tracked { Source::Node(*nodes) } else { Source::Nowhere };
        *nodes += usize::from(tracked);
        Var::new(tensor, source, Some(self.id))
    }

    /// Records an operation with several results, if a gradient is `wanted` through it.
    pub(super) fn record_all(
        &self,
        wanted: bool,
        outputs: Vec<Tensor>,
        backward: impl FnOnce(Vec<Option<Tensor>>, &mut Flow) -> Result<()> + Send + 'static,
    ) -> Vec<Var> {
        let tracked = wanted && self.recording;
        self.append(outputs, tracked.then(|| Box::new(backward) as Backward))
    }

    fn append(&self, outputs: Vec<Tensor>, backward: Option<Backward>) -> Vec<Var> {
        let (tracked, first) = (backward.is_some(), self.log.borrow().nodes);
        let results = outputs.into_iter().map(|output| self.result(output, tracked)).collect();
        if let Some(backward) = backward {
            let Log { entries, nodes, .. } = &mut *self.log.borrow_mut();
            entries.push((first..*nodes, backward));
        }
        results
    }

    pub(super) fn record(
        &self,
        wanted: bool,
        output: Tensor,
        backward: impl FnOnce(Tensor, &mut Flow) -> Result<()> + Send + 'static,
    ) -> Var {
        let only = |mut d: Vec<Option<_>>, flow: &mut Flow| match d.pop().flatten() {
            Some(d) => backward(d, flow),
            None => Ok(()),
        };
        self.record_all(wanted, vec![output], only).swap_remove(0)
    }

    /// Records an operation on `x` alone. `backward` turns the output's gradient into `x`'s.
    pub(super) fn record_unary(
        &self,
        x: &Var,
        output: Tensor,
        backward: impl FnOnce(Tensor) -> Result<Tensor> + Send + 'static,
    ) -> Var {
        let source = x.source;
        self.record(x.wants_gradient(), output, move |d, flow| flow.add(source, || backward(d)))
    }

    /// Reshaping costs nothing, so a loop may reshape a long value at every step and then pick from it.
    /// All such results share one gradient, since a whole one for each step would take quadratic time.
    pub(super) fn record_reshape(&self, x: &Var, shape: &[usize]) -> Result<Var> {
        let (tensor, key) = (x.tensor.reshape(shape)?, (x.source, shape.to_vec()));
        if let Some(&source) = self.log.borrow().reshaped.get(&key) {
            return Ok(Var::new(tensor, source, Some(self.id)));
        }
        let old = x.shape().to_vec();
        let result = self.record_unary(x, tensor, move |d| d.reshape(&old));
        if result.wants_gradient() {
            self.log.borrow_mut().reshaped.insert(key, result.source);
        }
        Ok(result)
    }
}

impl fmt::Debug for Tape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("Tape");
        fields.field("recording", &self.recording).field("dropout", &self.masks.borrow().is_some());
        fields.field("operations", &self.log.borrow().entries.len()).finish()
    }
}
