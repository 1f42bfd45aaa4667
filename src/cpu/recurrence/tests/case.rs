//! A random problem, and the kernels' answer to it.

use std::collections::BTreeMap;

use super::reference::{Kind, Problem, Results, Rows};
use crate::Rng;
use crate::cell::{self, Cell, Declaration};
use crate::cpu::kernels::sums::add_rows;
use crate::cpu::matmul::{Format, PanelCache, Start, Weight, outer_product};
use crate::cpu::memory::{Mat, MatMut};
use crate::cpu::recurrence::schedule::Cut;
use crate::cpu::recurrence::{self, Backward, Direction, Forward, History, Steps, Term, Workspace};
use crate::cpu::threads::Threads;
use crate::layer_shape::{LayerShape, Masks, PerParameter, StateParts};

pub struct Case {
    pub problem: Problem,
    shape: LayerShape,
    offsets: Vec<usize>,
    reverse: bool,
    from_zero: bool,
}

fn declaration(kind: Kind) -> &'static Declaration {
    match kind {
        Kind::Lstm => Cell::Lstm.declaration(),
        Kind::ProjectedLstm => Cell::Lstm.declaration().projected.unwrap(),
        Kind::Gru => Cell::Gru.declaration(),
        Kind::GruResetFirst => Cell::GruResetFirst.declaration(),
        Kind::Tanh => Cell::RnnTanh.declaration(),
        Kind::Relu => Cell::RnnRelu.declaration(),
        Kind::LayerNormLstm => Cell::LayerNormLstm.declaration(),
        Kind::LayerNormGru => Cell::LayerNormGru.declaration(),
    }
}

fn draw(rows: usize, cols: usize, (low, high): (f32, f32), rng: &mut Rng) -> Rows {
    (0..rows).map(|_| (0..cols).map(|_| rng.uniform(low, high)).collect()).collect()
}

/// Half of the time there is none.
fn maybe(rows: usize, cols: usize, range: (f32, f32), rng: &mut Rng) -> Option<Rows> {
    (rng.below(2) == 0 && cols > 0).then(|| draw(rows, cols, range, rng))
}

impl Case {
    /// The first length must not be zero, and they must fall. Each option is on or off by chance.
    pub fn new(kind: Kind, units: usize, lengths: &[usize], rng: &mut Rng) -> Self {
        let width = if kind == Kind::ProjectedLstm { 1 + rng.below(units) } else { units };
        // A norm removes the scale of a lone input, whose gradient is then little but rounding.
        let has_norms = matches!(kind, Kind::LayerNormLstm | Kind::LayerNormGru);
        let fewest_inputs = if has_norms { 2 } else { 1 };
        let shape = LayerShape {
            has_raw_inputs: false,
            cell: declaration(kind),
            inputs: (1 + rng.below(20)).max(fewest_inputs),
            units,
            outputs: width,
        };
        let (reverse, from_zero, has_bias) =
            (rng.below(2) == 0, rng.below(3) == 0, rng.below(4) > 0);

        let mut offsets = vec![0];
        for time in 0..lengths[0] {
            offsets.push(offsets[time] + lengths.iter().filter(|&&length| length > time).count());
        }
        let mut sequences = Vec::new();
        for (sequence, &length) in lengths.iter().enumerate() {
            let mut tokens: Vec<_> =
                offsets[..length].iter().map(|first| first + sequence).collect();
            if reverse {
                tokens.reverse();
            }
            sequences.push(tokens);
        }

        let mut parameters = BTreeMap::new();
        for declared in shape.cell.parameters {
            let len = declared.shape.iter().map(|&size| shape.size(size)).product();
            let bound = (units as f32).sqrt().recip();
            let range = match declared.kind {
                cell::Kind::Bias if !has_bias => continue,
                cell::Kind::Absent => continue,
                // With gains near 1, a layer-norm LSTM magnifies rounding from step to step, in
                // PyTorch's f32 too. The comparison would then measure that, and not the kernels.
                cell::Kind::Vector { initial: Some(_), .. } => (0.1, 0.5),
                _ => (-bound, bound),
            };
            parameters.insert(declared.name, draw(1, len, range, rng).concat());
        }

        let (batch, tokens, cell) =
            (lengths.len(), lengths.iter().sum(), shape.state_widths().cell);
        let (signed, fraction) = ((-1.0, 1.0), (0.0, 1.0));
        let problem = Problem {
            kind,
            units,
            sequences,
            parameters,
            input: draw(tokens, shape.inputs, signed, rng),
            hidden: draw(batch, width, if from_zero { (0.0, 0.0) } else { signed }, rng),
            cell: draw(batch, cell, signed, rng),
            state_mask: maybe(batch, width, (0.0, 2.0), rng),
            kept_hidden: maybe(tokens, width, fraction, rng),
            kept_cell: maybe(tokens, cell, fraction, rng),
            d_output: maybe(tokens, width, signed, rng),
            d_cells: maybe(tokens, cell, signed, rng),
            d_hidden: draw(batch, width, signed, rng),
            d_cell: draw(batch, cell, signed, rng),
        };
        Self { problem, shape, offsets, reverse, from_zero }
    }

    /// What the kernels give. Without `trains` there are no gradients.
    pub fn run(&self, format: Format, threads: Threads, cut: Option<Cut>, trains: bool) -> Results {
        let (problem, shape) = (&self.problem, self.shape);
        let caches: [PanelCache; cell::MAX_PARAMETERS] = Default::default();
        let mut parameters = PerParameter::default();
        for (number, declared) in shape.cell.parameters.iter().enumerate() {
            if let Some(values) = problem.parameters.get(declared.name) {
                let cols = shape.size(*declared.shape.last().unwrap());
                let matrix = Mat::new(values, values.len() / cols, cols);
                let cache = &caches[number];
                parameters.set(number, Weight { matrix, format, has_only_panels: false, cache });
            }
        }
        let optional = |rows: &Option<Rows>| rows.as_ref().map(Matrix::of);
        let kept = StateParts { hidden: &problem.kept_hidden, cell: &problem.kept_cell };
        let masks = Masks { state: optional(&problem.state_mask), zoneout: kept.map(optional) };
        let direction = Direction {
            shape,
            steps: Steps { offsets: &self.offsets, reverse: self.reverse },
            parameters,
            masks: masks.try_map(|mask| Ok(mask.view())).unwrap(),
            threads,
            cut,
        };

        let input = Matrix::of(&problem.input);
        let initial = Matrix::of(&problem.hidden);
        let mut state = StateParts { hidden: &problem.hidden, cell: &problem.cell }.map(Matrix::of);
        let mut output = Matrix::filled(input.rows, shape.outputs, f32::NAN);
        let mut cells = Matrix::filled(input.rows, state.cell.cols, f32::NAN);
        let mut space = Workspace::default();
        let pass = Forward {
            input: input.view(),
            is_projected: false,
            seeks_repeats: true,
            output: output.view_mut(),
            cells: shape.cell.has_cell_state.then(|| cells.view_mut()),
            state: state.as_mut().map(Matrix::view_mut),
            from_zero: self.from_zero,
            save: trains,
        };
        recurrence::forward(&direction, pass, &mut space).unwrap();
        let mut results = Results::from([
            ("output".into(), output.wide()),
            ("cells".into(), cells.wide()),
            ("hidden".into(), state.hidden.wide()),
            ("cell".into(), state.cell.wide()),
        ]);
        if !trains {
            return results;
        }

        let history = History { initial: initial.view(), output: output.view() };
        let (d_output, d_cells) = (optional(&problem.d_output), optional(&problem.d_cells));
        let mut d_state =
            StateParts { hidden: &problem.d_hidden, cell: &problem.d_cell }.map(Matrix::of);
        let pass = Backward {
            slots: space.slots.view_mut(),
            history,
            d_output: d_output.as_ref().map(Matrix::view),
            d_cells: d_cells.as_ref().map(Matrix::view),
            d_state: d_state.as_mut().map(Matrix::view_mut),
        };
        recurrence::backward(&direction, pass).unwrap();
        let (slots, mut d_input) =
            (space.slots.view(), Matrix::filled(input.rows, input.cols, f32::NAN));
        recurrence::add_input_gradient(&direction, slots, d_input.view_mut(), Start::Zero).unwrap();
        results.insert("d_input".into(), d_input.wide());
        results.insert("d_hidden".into(), d_state.hidden.wide());
        results.insert("d_cell".into(), d_state.cell.wide());
        for (number, sum) in parameter_gradients(&direction, slots, input.view(), history).iter() {
            results.insert(format!("d_{}", shape.cell.parameters[number].name), sum.wide());
        }
        results
    }
}

fn parameter_gradients(
    direction: &Direction,
    slots: Mat,
    input: Mat,
    history: History,
) -> PerParameter<Matrix> {
    let zeros = |weight: &Weight| Matrix::filled(weight.matrix.rows(), weight.matrix.cols(), 0.0);
    let mut sums = direction.parameters.map(zeros);
    let add = |term: Term| {
        match term {
            Term::Product { weight, bias, first_row, d, x } => {
                let (rows, format) =
                    (first_row..first_row + d.cols(), direction.parameters[weight].format);
                let (weight, bias) = sums.with_bias(weight, bias);
                let out = weight.view_mut().block(rows.clone(), 0..x.cols());
                let bias = bias.map(|bias| &mut bias.values[rows]);
                outer_product(direction.threads, out, Start::Output, bias, d, x, format).unwrap();
            }
            Term::Sum { parameter, d } => add_rows(&mut sums[parameter].values, d),
        }
        Ok(())
    };
    recurrence::for_each_term(direction, slots, input, history, 0..input.rows(), add).unwrap();
    sums
}

/// Its memory ends with its last element, so that a sanitiser sees any access beyond.
struct Matrix {
    values: Box<[f32]>,
    rows: usize,
    cols: usize,
}

impl Matrix {
    fn of(rows: &Rows) -> Self {
        Self { values: rows.concat().into(), rows: rows.len(), cols: rows[0].len() }
    }

    fn filled(rows: usize, cols: usize, value: f32) -> Self {
        Self { values: vec![value; rows * cols].into(), rows, cols }
    }

    fn view(&self) -> Mat<'_> {
        Mat::new(&self.values, self.rows, self.cols)
    }

    fn view_mut(&mut self) -> MatMut<'_> {
        MatMut::new(&mut self.values, self.rows, self.cols)
    }

    fn wide(&self) -> Vec<f64> {
        self.values.iter().map(|&x| x.into()).collect()
    }
}
