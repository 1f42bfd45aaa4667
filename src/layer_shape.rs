//! The sizes of a recurrent layer, and containers for its parameters and its state.

use crate::Result;
use crate::cell::{Declaration, MAX_PARAMETERS, Size};

/// A cell with the sizes of one layer.
#[derive(Clone, Copy, Debug)]
pub struct LayerShape {
    pub cell: &'static Declaration,
    /// I.
    pub inputs: usize,
    /// H.
    pub units: usize,
    /// P: H, or the width of the projection.
    pub outputs: usize,
    /// Whether int8 leaves the product of its input in f32.
    pub has_raw_inputs: bool,
}

impl LayerShape {
    pub fn size(&self, size: Size) -> usize {
        match size {
            Size::Inputs => self.inputs,
            Size::Units => self.units,
            Size::Outputs => self.outputs,
            Size::AllGates => self.cell.gates * self.units,
        }
    }

    /// The width of each part of one direction's state. It is 0 for a part that the cell lacks.
    pub fn state_widths(&self) -> StateParts<usize> {
        let cell = if self.cell.has_cell_state { self.units } else { 0 };
        StateParts { hidden: self.outputs, cell }
    }
}

/// Something for each part of a layer's state.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StateParts<T> {
    pub hidden: T,
    pub cell: T,
}

impl<T> StateParts<T> {
    pub fn as_ref(&self) -> StateParts<&T> {
        StateParts { hidden: &self.hidden, cell: &self.cell }
    }

    pub fn as_mut(&mut self) -> StateParts<&mut T> {
        StateParts { hidden: &mut self.hidden, cell: &mut self.cell }
    }

    pub fn zip<U>(self, other: StateParts<U>) -> StateParts<(T, U)> {
        StateParts { hidden: (self.hidden, other.hidden), cell: (self.cell, other.cell) }
    }

    /// Calls `f` on the hidden part, and then on the cell part.
    pub fn map<U>(self, mut f: impl FnMut(T) -> U) -> StateParts<U> {
        StateParts { hidden: f(self.hidden), cell: f(self.cell) }
    }

    pub fn try_map<U>(self, mut f: impl FnMut(T) -> Result<U>) -> Result<StateParts<U>> {
        Ok(StateParts { hidden: f(self.hidden)?, cell: f(self.cell)? })
    }
}

/// Something for each parameter that one direction of a layer has, under the parameter's number in
/// its cell's [`Declaration`].
#[derive(Clone, Debug)]
pub struct PerParameter<T>([Option<T>; MAX_PARAMETERS]);

impl<T> Default for PerParameter<T> {
    fn default() -> Self {
        Self([const { None }; MAX_PARAMETERS])
    }
}

impl<T> PerParameter<T> {
    pub fn set(&mut self, number: usize, value: T) {
        self.0[number] = Some(value);
    }

    pub fn get(&self, number: usize) -> Option<&T> {
        self.0[number].as_ref()
    }

    pub fn get_mut(&mut self, number: usize) -> Option<&mut T> {
        self.0[number].as_mut()
    }

    /// A weight and, if there is one, its bias.
    pub fn with_bias(&mut self, weight: usize, bias: Option<usize>) -> (&mut T, Option<&mut T>) {
        let Some(bias) = bias else { return (&mut self[weight], None) };
        let [weight, bias] = self.0.get_disjoint_mut([weight, bias]).expect("they are two");
        (weight.as_mut().expect(ONLY_BIASES_ARE_OPTIONAL), bias.as_mut())
    }

    /// Those that are there, with their numbers.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        self.0.iter().enumerate().filter_map(|(number, own)| Some((number, own.as_ref()?)))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (usize, &mut T)> {
        self.0.iter_mut().enumerate().filter_map(|(number, own)| Some((number, own.as_mut()?)))
    }

    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.0.into_iter().flatten()
    }

    pub fn map<'a, U>(&'a self, mut f: impl FnMut(&'a T) -> U) -> PerParameter<U> {
        PerParameter(self.0.each_ref().map(|own| own.as_ref().map(&mut f)))
    }

    pub fn try_map<'a, U>(
        &'a self,
        mut f: impl FnMut(&'a T) -> Result<U>,
    ) -> Result<PerParameter<U>> {
        let mut mapped = PerParameter::default();
        for (number, own) in self.iter() {
            mapped.set(number, f(own)?);
        }
        Ok(mapped)
    }
}

const ONLY_BIASES_ARE_OPTIONAL: &str =
    "a layer has all its cell's parameters, except perhaps biases";

impl<T> std::ops::Index<usize> for PerParameter<T> {
    type Output = T;

    fn index(&self, number: usize) -> &T {
        self.get(number).expect(ONLY_BIASES_ARE_OPTIONAL)
    }
}

impl<T> std::ops::IndexMut<usize> for PerParameter<T> {
    fn index_mut(&mut self, number: usize) -> &mut T {
        self.get_mut(number).expect(ONLY_BIASES_ARE_OPTIONAL)
    }
}

/// The regularisers that act inside the time loop. B counts sequences and N tokens.
#[derive(Clone, Copy, Debug)]
pub struct Masks<T> {
    /// `[B, P]`: state dropout's factors on the hidden state, where it enters a product.
    pub state: Option<T>,
    /// `[N, P]` and `[N, H]`: the fraction of its old value that zoneout keeps in each unit.
    pub zoneout: StateParts<Option<T>>,
}

impl<T> Masks<T> {
    pub fn try_map<'a, U>(&'a self, mut f: impl FnMut(&'a T) -> Result<U>) -> Result<Masks<U>> {
        let mut optional = |mask: &'a Option<T>| mask.as_ref().map(&mut f).transpose();
        Ok(Masks {
            state: optional(&self.state)?,
            zoneout: self.zoneout.as_ref().try_map(optional)?,
        })
    }
}
