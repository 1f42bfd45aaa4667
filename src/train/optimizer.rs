//! Optimisers: their settings, their groups and their state.

use std::collections::BTreeMap;

use super::owners::Owners;
use super::update::{Algorithm, Settings};
use crate::error::{check_non_negative, ensure};
use crate::param::distinct_params;
use crate::{Error, Gradients, Module, Result, Tensor, Weights, ops};

/// Parameters with a rate or a weight decay of their own.
#[derive(Clone, Debug, PartialEq)]
pub struct ParamGroup {
    pattern: String,
    rate: Option<f32>,
    weight_decay: Option<f32>,
}

impl ParamGroup {
    /// The parameters whose names match `pattern`, where `*` stands for any text: `"encoder.*"`, `"*bias*"`.
    pub fn new(pattern: impl Into<String>) -> Self {
        Self { pattern: pattern.into(), rate: None, weight_decay: None }
    }

    /// The group's learning rate.
    #[must_use]
    pub fn rate(self, rate: f32) -> Self {
        Self { rate: Some(rate), ..self }
    }

    /// The group's weight decay.
    #[must_use]
    pub fn weight_decay(self, decay: f32) -> Self {
        Self { weight_decay: Some(decay), ..self }
    }

    fn holds(&self, name: &str) -> bool {
        let parts: Vec<_> = self.pattern.split('*').collect();
        let [first, middle @ .., last] = parts.as_slice() else { return name == self.pattern };
        let inner = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
        let after =
            |rest: &'_ str, at: usize, part: &&str| Some(at + rest[at..].find(part)? + part.len());
        inner
            .and_then(|inner| middle.iter().try_fold(0, |at, part| after(inner, at, part)))
            .is_some()
    }
}

/// What an optimiser remembers of one parameter.
#[derive(Clone, Debug, Default)]
struct Memory {
    steps: u64,
    buffers: Vec<Tensor>,
}

/// The base of the two digits in which a count of steps is stored, each exact in an f32.
const STEP_BASE: u64 = 1 << 24;

/// SGD, Adam, AdamW, lazy Adam or RMSprop, with PyTorch's formulas and defaults.
///
/// It holds no parameters. It keeps its moments by the parameters' names, so it still works after the
/// model is cloned or reloaded. Use one optimiser for each model: if two take turns, their moments
/// would mix, and it warns on standard error.
///
/// ```
/// use packrnn::{Loss, Optimizer, Param, Tape, ndarray::array};
///
/// let mut weight = Param::new(array![1.0, 2.0]);
/// let mut optimizer = Optimizer::sgd(0.25);
///
/// let tape = Tape::recording();
/// let loss = tape.squared_error(&weight, &0.0, Loss::Sum)?;
/// let gradients = tape.backward(&loss)?; // 2 * weight
/// optimizer.step(&mut weight, &gradients)?;
/// assert_eq!(weight.value().values()?, [0.5, 1.0]);
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Optimizer {
    plain: Settings,
    groups: Vec<ParamGroup>,
    factor: f32,
    memory: BTreeMap<String, Memory>,
    owners: Owners,
}

impl Optimizer {
    pub(crate) fn new(rule: Algorithm, rate: f32, weight_decay: f32) -> Self {
        let plain = Settings {
            rule,
            rate,
            weight_decay,
            momentum: 0.0,
            nesterov: false,
            beta1: 0.9,
            beta2: if rule.is_rmsprop() { 0.99 } else { 0.999 },
            epsilon: 1e-8,
        };
        Self {
            plain,
            groups: Vec::new(),
            factor: 1.0,
            memory: BTreeMap::new(),
            owners: Owners::default(),
        }
    }

    /// Stochastic gradient descent. Without momentum and decay it touches only the rows of an embedding that were used.
    pub fn sgd(rate: f32) -> Self {
        Self::new(Algorithm::Sgd, rate, 0.0)
    }

    /// Adam. Weight decay is added to the gradient.
    pub fn adam(rate: f32) -> Self {
        Self::new(Algorithm::Adam, rate, 0.0)
    }

    /// Adam with decoupled weight decay, 0.01 unless set.
    pub fn adamw(rate: f32) -> Self {
        Self::new(Algorithm::Adamw, rate, 0.01)
    }

    /// Adam that leaves the unused rows of an embedding and their moments alone, as PyTorch's
    /// `SparseAdam`. Other parameters get plain Adam.
    pub fn lazy_adam(rate: f32) -> Self {
        Self::new(Algorithm::LazyAdam, rate, 0.0)
    }

    /// RMSprop. Weight decay is added to the gradient.
    pub fn rmsprop(rate: f32) -> Self {
        Self::new(Algorithm::Rmsprop, rate, 0.0)
    }

    /// RMSprop that divides by the gradient's deviation from its mean: PyTorch's `centered=True`.
    pub fn centered_rmsprop(rate: f32) -> Self {
        Self::new(Algorithm::CenteredRmsprop, rate, 0.0)
    }

    /// How slowly RMSprop forgets: 0.99 unless set. In Adam it is the second of the [betas](Self::betas).
    #[must_use]
    pub fn alpha(self, alpha: f32) -> Self {
        Self { plain: Settings { beta2: alpha, ..self.plain }, ..self }
    }

    /// The momentum of SGD or RMSprop.
    #[must_use]
    pub fn momentum(self, momentum: f32) -> Self {
        Self { plain: Settings { momentum, ..self.plain }, ..self }
    }

    /// Whether SGD's momentum looks ahead.
    #[must_use]
    pub fn nesterov(self, nesterov: bool) -> Self {
        Self { plain: Settings { nesterov, ..self.plain }, ..self }
    }

    /// How slowly Adam forgets the gradient and its square: 0.9 and 0.999 unless set.
    #[must_use]
    pub fn betas(self, first: f32, second: f32) -> Self {
        Self { plain: Settings { beta1: first, beta2: second, ..self.plain }, ..self }
    }

    /// What Adam or RMSprop adds to its denominator: 1e-8 unless set.
    #[must_use]
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { plain: Settings { epsilon, ..self.plain }, ..self }
    }

    /// The weight decay of every parameter, unless its [group](Self::group) has its own.
    #[must_use]
    pub fn weight_decay(self, weight_decay: f32) -> Self {
        Self { plain: Settings { weight_decay, ..self.plain }, ..self }
    }

    /// Adds a group. Where groups overlap, the later one's settings win.
    #[must_use]
    pub fn group(mut self, group: ParamGroup) -> Self {
        self.groups.push(group);
        self
    }

    /// Sets the factor on every group's rate, as a [`Schedule`](super::Schedule) or [`Plateau`](super::Plateau) gives it.
    pub fn set_rate_factor(&mut self, factor: f32) {
        self.factor = factor;
    }

    /// Updates every parameter of `model` that has a gradient and is not frozen. As in PyTorch, a
    /// gradient that is NaN makes its weights NaN: [`Gradients::norm`] shows that beforehand.
    ///
    /// # Errors
    /// If a setting is out of range, a group matches no parameter, the state has other shapes than
    /// the parameters, all the gradients are another model's (as are those of a clone), or memory runs
    /// out. Nothing changes then.
    pub fn step(
        &mut self,
        model: &mut (impl Module + ?Sized),
        gradients: &Gradients,
    ) -> Result<()> {
        self.check(model)?;
        let params = model.params();
        let mut trained =
            params.iter().map(|(_, param)| param).filter(|param| !param.is_frozen()).peekable();
        let related = trained.peek().is_none()
            || gradients.is_empty()
            || trained.any(|param| gradients.has(param.id()));
        ensure(related, "step", "gradients of this model's parameters", "only those of others")?;
        let mut prepared = Vec::new();
        for (name, param) in model.params_mut() {
            let Some(gradient) = gradients.stored(param)?.filter(|_| !param.is_frozen()) else {
                continue;
            };
            let settings = self.settings(&name);
            let known =
                self.memory.get_mut(&name).map_or(&mut [][..], |memory| &mut memory.buffers);
            let zeros = |_| ops::filled(param.value().location(), param.shape(), 0.0);
            let missing = known.len()..settings.buffer_names().len();
            let new = missing.map(zeros).collect::<Result<Vec<_>>>()?;
            let gradient = ops::prepare_update(param.value_mut(), known, &gradient)?;
            prepared.push((name, param, settings, new, gradient));
        }
        for (name, param, settings, new, gradient) in prepared {
            if !settings.buffer_names().is_empty() {
                self.owners.note(&name, param, gradients);
            }
            let Memory { steps, buffers } = self.memory.entry(name).or_default();
            buffers.extend(new);
            *steps += 1;
            settings.apply(*steps, param, buffers, &gradient, gradients.factor())?;
        }
        Ok(())
    }

    fn settings(&self, name: &str) -> Settings {
        let own = || self.groups.iter().rev().filter(|group| group.holds(name));
        let rate = own().find_map(|group| group.rate).unwrap_or(self.plain.rate) * self.factor;
        let weight_decay =
            own().find_map(|group| group.weight_decay).unwrap_or(self.plain.weight_decay);
        Settings { rate, weight_decay, ..self.plain }
    }

    pub(super) fn rate_factor(&self) -> f32 {
        self.factor
    }

    pub(crate) fn check(&self, model: &(impl Module + ?Sized)) -> Result<()> {
        check_non_negative("rate factor", self.factor)?;
        let params = distinct_params(model);
        for group in &self.groups {
            if !params.iter().any(|(name, _)| group.holds(name)) {
                let names: Vec<_> = params.iter().map(|(name, _)| name).collect();
                return Err(Error::invalid(
                    "parameter group",
                    format!("a pattern that matches one of {names:?}"),
                    &group.pattern,
                ));
            }
        }
        for (name, param) in &params {
            self.settings(name).check()?;
            for buffer in self.memory.get(name).into_iter().flat_map(|memory| &memory.buffers) {
                let argument = format_args!("the optimiser's state for {name}");
                crate::error::check_shape(argument, buffer.shape(), param.shape())?;
            }
        }
        Ok(())
    }

    /// The moments and counts of steps, under each parameter's name. Nothing is copied.
    pub fn state(&self) -> Weights {
        let mut state = Weights::default();
        for (name, memory) in &self.memory {
            let steps = ndarray::array![
                (memory.steps / STEP_BASE) as f32,
                (memory.steps % STEP_BASE) as f32
            ];
            let buffers =
                self.plain.buffer_names().iter().copied().zip(memory.buffers.iter().cloned());
            state.extend(
                buffers
                    .chain([("steps", steps.into())])
                    .map(|(part, value)| (format!("{name}.{part}"), value)),
            );
        }
        state
    }

    /// Takes over a [state](Self::state).
    ///
    /// # Errors
    /// If it is that of another kind of optimiser.
    pub fn load_state(&mut self, state: &Weights) -> Result<()> {
        let (mut memory, parts) = (BTreeMap::new(), self.plain.buffer_names());
        for (name, steps) in
            state.iter().filter_map(|(name, steps)| Some((name.strip_suffix(".steps")?, steps)))
        {
            let buffers = parts
                .iter()
                .filter_map(|part| state.get(&format!("{name}.{part}")).cloned())
                .collect::<Vec<_>>();
            if let (&[high, low], true) = (steps.values()?, buffers.len() == parts.len()) {
                let steps = u64::from(high as u32) * STEP_BASE + u64::from(low as u32);
                memory.insert(name.to_owned(), Memory { steps, buffers });
            }
        }
        let names: Vec<_> = state.iter().map(|(name, _)| name).collect();
        let expected = format_args!("the steps and {parts:?} of each parameter");
        ensure(
            names.len() == memory.len() * (parts.len() + 1),
            "optimiser state",
            expected,
            format_args!("{names:?}"),
        )?;
        self.memory = memory;
        self.owners = Owners::default();
        Ok(())
    }
}
