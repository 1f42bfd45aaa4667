//! The instructions in plain Rust, for any CPU. It panics where the hardware would fault.

use bytemuck::{cast, cast_slice_mut};

use super::unit::{SIDE, Shapes, Unit};

#[derive(Default)]
pub struct Model {
    shapes: Shapes,
    values: [[[f32; SIDE]; SIDE]; 8],
}

impl Model {
    fn shape(&self, register: u8) -> (usize, usize) {
        let shape = self.shapes[usize::from(register)];
        assert!(shape != (0, 0), "register {register} has no shape");
        shape
    }

    /// The rows, the depth and the columns of a product.
    fn product_shape(&self, sums: u8, left: u8, right: u8) -> (usize, usize, usize) {
        let ((rows, depth), (_, cols)) = (self.shape(left), self.shape(right));
        assert!(sums != left && sums != right && left != right);
        assert_eq!((self.shape(sums), self.shape(right)), ((rows, cols), (depth, cols)));
        (rows, depth, cols)
    }
}

/// The unit reads and writes subnormal numbers as zeros.
fn flush(x: f32) -> f32 {
    if x.is_subnormal() { 0f32.copysign(x) } else { x }
}

fn unpair(pair: f32) -> [f32; 2] {
    [pair.to_bits() << 16, pair.to_bits() & 0xffff_0000].map(|bits| flush(f32::from_bits(bits)))
}

impl Unit for Model {
    fn configure(&mut self, shapes: Shapes) {
        for (rows, cols) in shapes {
            assert!(rows <= SIDE && cols <= SIDE && (rows == 0) == (cols == 0), "{shapes:?}");
        }
        *self = Self { shapes, ..Self::default() };
    }

    fn release(&mut self) {
        self.shapes = Shapes::default();
    }

    fn zero<const REGISTER: u8>(&mut self) {
        let (rows, _) = self.shape(REGISTER);
        self.values[usize::from(REGISTER)][..rows].fill([0.0; SIDE]);
    }

    #[expect(unsafe_code)]
    unsafe fn load<const REGISTER: u8>(&mut self, first: *const f32, stride: usize) {
        let (rows, cols) = self.shape(REGISTER);
        for (row, values) in self.values[usize::from(REGISTER)][..rows].iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { first.add(row * stride).copy_to_nonoverlapping(values.as_mut_ptr(), cols) }
        }
    }

    #[expect(unsafe_code)]
    unsafe fn store<const REGISTER: u8>(&mut self, first: *mut f32, stride: usize) {
        let (rows, cols) = self.shape(REGISTER);
        for (row, values) in self.values[usize::from(REGISTER)][..rows].iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { first.add(row * stride).copy_from_nonoverlapping(values.as_ptr(), cols) }
        }
    }

    /// As in Intel's manual, the pairs' earlier and later halves are summed apart, each from zero.
    fn multiply_add<const SUMS: u8, const LEFT: u8, const RIGHT: u8>(&mut self) {
        let (rows, depth, cols) = self.product_shape(SUMS, LEFT, RIGHT);
        let [left, right] = [LEFT, RIGHT].map(|register| self.values[usize::from(register)]);
        for (sums, left) in self.values[usize::from(SUMS)].iter_mut().zip(left).take(rows) {
            for (col, sum) in sums[..cols].iter_mut().enumerate() {
                let mut halves = [0.0; 2];
                for (left, right) in left.into_iter().zip(&right).take(depth) {
                    let (left, right) = (unpair(left), unpair(right[col]));
                    // The product of two bf16 numbers is exact in f32.
                    halves = [0, 1].map(|half| flush(halves[half] + left[half] * right[half]));
                }
                *sum = flush(flush(*sum) + flush(halves[0] + halves[1]));
            }
        }
    }

    fn multiply_add_bytes<const SUMS: u8, const LEFT: u8, const RIGHT: u8>(&mut self) {
        let (rows, depth, cols) = self.product_shape(SUMS, LEFT, RIGHT);
        let [left, right] = [LEFT, RIGHT].map(|register| self.values[usize::from(register)]);
        for (sums, left) in self.values[usize::from(SUMS)].iter_mut().zip(left).take(rows) {
            for (col, sum) in cast_slice_mut::<f32, i32>(&mut sums[..cols]).iter_mut().enumerate() {
                for (left, right) in left.into_iter().zip(&right).take(depth) {
                    let (left, right): ([u8; 4], [i8; 4]) = (cast(left), cast(right[col]));
                    for (left, right) in left.into_iter().zip(right) {
                        *sum = sum.wrapping_add(i32::from(left) * i32::from(right));
                    }
                }
            }
        }
    }
}
