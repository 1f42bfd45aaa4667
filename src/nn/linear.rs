//! The fully connected layer.

use crate::error::{check_positive, check_shape};
use crate::ops::{self, Affine, AffineSums};
use crate::packed::{Floats, Form, Like};
use crate::param::keep_only_int8;
use crate::shape::{check_features, with_axis};
use crate::{
    Device, Error, Gradients, Module, Param, Precision, Recorded, Result, Rng, Tensor, Weights,
};

/// `y = x Wᵀ + b` on the last axis, as PyTorch's `nn.Linear`.
///
/// Its parameters are `weight`, `[outputs, inputs]`, and `bias`, `[outputs]`.
///
/// ```
/// use packrnn::{Linear, Rng, ndarray::Array3};
///
/// let layer = Linear::new(8, 3, &mut Rng::new(1))?;
/// assert_eq!(layer.weight().shape(), [3, 8]);
/// let y = layer.forward(&Array3::<f32>::ones((5, 2, 8)))?;
/// assert_eq!(y.shape(), [5, 2, 3]);
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Linear {
    weight: Param,
    bias: Option<Param>,
}

crate::impl_module!(Linear { weight, bias });

impl Linear {
    /// A layer with a bias, drawn evenly from ±1/√`inputs`.
    ///
    /// # Errors
    /// If a size is zero or too large.
    pub fn new(inputs: usize, outputs: usize, rng: &mut Rng) -> Result<Self> {
        check_positive("linear: inputs", inputs)?;
        check_positive("linear: outputs", outputs)?;
        let bound = (inputs as f32).sqrt().recip();
        let weight = Param::uniform(&[outputs, inputs], bound, rng)?;
        Ok(Self { weight, bias: Some(Param::uniform(&[outputs], bound, rng)?) })
    }

    /// The same layer with no bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// A layer of the sizes that `weights` have.
    ///
    /// # Errors
    /// As [`Module::load_weights`].
    pub fn from_weights(weights: &Weights) -> Result<Self> {
        let [outputs, inputs] = weights.layer_matrix_shape("weight", |name| name == "bias")?;
        let bias = weights.get("bias").map(|_| Param::unloaded(&[outputs])).transpose()?;
        let mut layer = Self { weight: Param::unloaded(&[outputs, inputs])?, bias };
        layer.load_weights(weights).map(|()| layer)
    }

    /// The same layer on `device`, for inference alone. See [`Rnn::for_inference`](crate::Rnn::for_inference).
    pub fn for_inference(mut self, device: &Device) -> Result<Self> {
        self.set_device(device)?;
        if device.precision() == Precision::Int8 {
            // A pass lays out the weight as every later pass needs it.
            self.forward(&Tensor::zeros(&[1, self.weight.shape()[1]])?)?;
            keep_only_int8(&mut self);
        }
        Ok(self)
    }

    /// `[outputs, inputs]`.
    pub fn weight(&self) -> &Param {
        &self.weight
    }

    /// `[outputs]`.
    pub fn bias(&self) -> Option<&Param> {
        self.bias.as_ref()
    }

    /// From `[.., inputs]` to `[.., outputs]`.
    ///
    /// # Errors
    /// If the last axis has another size.
    pub fn forward<X: Floats>(&self, x: &X) -> Result<Like<X, Tensor>> {
        LinearRef::from(self).forward(x)
    }

    /// As [`Self::forward`], with a record for the backward pass.
    ///
    /// ```
    /// use packrnn::{Gradients, Linear, Rng, Tensor, ndarray::{Array2, array}};
    ///
    /// let layer = Linear::new(8, 2, &mut Rng::new(1))?;
    /// let pass = layer.forward_train(&Array2::<f32>::ones((1, 8)))?;
    /// assert_eq!(pass.output.shape(), [1, 2]);
    ///
    /// let mut gradients = Gradients::new();
    /// let d_input = pass.record.backward(&Tensor::from(array![[1.0, -1.0]]), &mut gradients)?;
    /// assert_eq!(d_input.shape(), [1, 8]);
    /// assert_eq!(gradients.get(layer.weight())?.unwrap().shape(), [2, 8]);
    /// # Ok::<(), packrnn::Error>(())
    /// ```
    ///
    /// # Errors
    /// Also in int8.
    pub fn forward_train<X: Floats>(
        &self,
        x: &X,
    ) -> Result<Recorded<Like<X, Tensor>, LinearRecord>> {
        LinearRef::from(self).forward_train(x)
    }

    /// Zeros in the shape of the output for `rows` inputs, on the layer's device.
    pub(crate) fn zero_output(&self, rows: usize) -> Result<Tensor> {
        ops::filled(self.weight.device().location(), &[rows, self.weight.shape()[0]], 0.0)
    }
}

/// A linear layer that borrows its parameters, such as an output layer tied to an embedding.
///
/// ```
/// use packrnn::{Embedding, LinearRef, Rng, ndarray::Array2};
///
/// let embedding = Embedding::builder(100, 8).build(&mut Rng::new(1))?;
/// let output = LinearRef::new(embedding.weight(), None);
/// let logits = output.forward(&Array2::<f32>::ones((5, 8)))?;
/// assert_eq!(logits.shape(), [5, 100]); // [tokens, words]
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct LinearRef<'a> {
    weight: &'a Param,
    bias: Option<&'a Param>,
}

impl<'a> From<&'a Linear> for LinearRef<'a> {
    fn from(layer: &'a Linear) -> Self {
        Self::new(&layer.weight, layer.bias.as_ref())
    }
}

impl<'a> LinearRef<'a> {
    /// From a weight, `[outputs, inputs]`, and a bias, `[outputs]`. Their shapes are checked on use.
    pub fn new(weight: &'a Param, bias: Option<&'a Param>) -> Self {
        Self { weight, bias }
    }

    /// See [`Linear::forward`].
    pub fn forward<X: Floats>(self, x: &X) -> Result<Like<X, Tensor>> {
        self.apply(&x.tensor(), x.form())
    }

    /// See [`Linear::forward_train`].
    pub fn forward_train<X: Floats>(
        self,
        x: &X,
    ) -> Result<Recorded<Like<X, Tensor>, LinearRecord>> {
        self.check_can_train()?;
        let input = x.tensor();
        Ok(Recorded { output: self.apply(&input, x.form())?, record: self.record(input) })
    }

    fn apply<F: Form>(self, input: &Tensor, form: &F) -> Result<F::Of<Tensor>> {
        self.output_shape(input.shape(), form)?;
        Ok(form.wrap(self.affine().forward(input)?))
    }

    /// The weight's shape, if the bias fits it.
    pub(crate) fn checked_shape(self) -> Result<[usize; 2]> {
        let &[outputs, inputs] = self.weight.shape() else {
            return Err(Error::shape("linear: weight", "[outputs, inputs]", self.weight.shape()));
        };
        if let Some(bias) = self.bias {
            check_shape("linear: bias", bias.shape(), &[outputs])?;
        }
        Ok([outputs, inputs])
    }

    pub(crate) fn output_shape(self, input: &[usize], form: &impl Form) -> Result<Vec<usize>> {
        let [outputs, inputs] = self.checked_shape()?;
        let axis = check_features("linear: input", input, inputs)?;
        if axis == 0 && form.sequences().is_some() {
            return Err(Error::shape("linear: ragged input", format!("[N, .., {inputs}]"), input));
        }
        Ok(with_axis(input, axis, outputs))
    }

    pub(super) fn check_can_train(self) -> Result<()> {
        self.weight.device().check_can_train()
    }

    pub(crate) fn affine(self) -> Affine<'a> {
        Affine { weight: self.weight.weight(), bias: self.bias.map(Param::weight) }
    }

    /// Lets `add` add to this layer's gradients.
    pub(super) fn add_gradients<T>(
        self,
        gradients: &mut Gradients,
        add: impl FnOnce(&mut AffineSums) -> Result<T>,
    ) -> Result<T> {
        let mut lend = |param: &Param| gradients.lend(param.handle(), param.weight());
        let mut sums =
            AffineSums { weight: lend(self.weight)?, bias: self.bias.map(lend).transpose()? };
        let result = add(&mut sums);
        gradients.take_back(self.weight.handle(), sums.weight);
        if let Some((bias, sum)) = self.bias.zip(sums.bias) {
            gradients.take_back(bias.handle(), sum);
        }
        result
    }

    pub(super) fn record(self, input: Tensor) -> LinearRecord {
        LinearRecord { weight: self.weight.snapshot(), bias: self.bias.map(Param::snapshot), input }
    }
}

/// What [`Linear::forward_train`] keeps for the backward pass.
#[derive(Debug)]
pub struct LinearRecord {
    weight: Param,
    bias: Option<Param>,
    pub(super) input: Tensor,
}

impl LinearRecord {
    pub(super) fn layer(&self) -> LinearRef<'_> {
        LinearRef::new(&self.weight, self.bias.as_ref())
    }

    /// Adds the parameters' gradients to `gradients`, and returns the input's.
    ///
    /// # Errors
    /// Unless `d_output` has the shape of the output's data.
    pub fn backward(self, d_output: &Tensor, gradients: &mut Gradients) -> Result<Tensor> {
        self.backward_params(d_output, gradients)?;
        self.layer().affine().input_gradient(d_output)
    }

    pub(crate) fn backward_params(
        &self,
        d_output: &Tensor,
        gradients: &mut Gradients,
    ) -> Result<()> {
        let shape = self.layer().output_shape(self.input.shape(), &crate::packed::Plain)?;
        check_shape("linear: d_output", d_output.shape(), &shape)?;
        self.layer().add_gradients(gradients, |sums| sums.add(d_output, &self.input))
    }
}
