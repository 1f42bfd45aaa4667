//! The instructions that a product needs.

/// The most rows of a register, and the most floats in each.
pub const SIDE: usize = 16;

/// The rows and the columns of each register. One that is not used has neither.
pub type Shapes = [(usize, usize); 8];

/// Registers are named by their numbers. Using one that has no shape ends the process, and so does a
/// product whose shapes do not fit.
pub trait Unit {
    /// Gives the registers their shapes, and fills them with zeros.
    fn configure(&mut self, shapes: Shapes);

    /// Lets the system stop saving the registers for this thread.
    fn release(&mut self);

    fn zero<const REGISTER: u8>(&mut self);

    /// # Safety
    /// `first` must lead to a matrix of the register's shape, whose rows start `stride` floats apart.
    #[expect(unsafe_code)]
    unsafe fn load<const REGISTER: u8>(&mut self, first: *const f32, stride: usize);

    /// # Safety
    /// As for [`Self::load`].
    #[expect(unsafe_code)]
    unsafe fn store<const REGISTER: u8>(&mut self, first: *mut f32, stride: usize);

    /// `SUMS += LEFT * RIGHT`, on bf16 pairs.
    fn multiply_add<const SUMS: u8, const LEFT: u8, const RIGHT: u8>(&mut self);

    /// The same on quads of bytes, unsigned on the left and signed on the right, with sums in i32.
    fn multiply_add_bytes<const SUMS: u8, const LEFT: u8, const RIGHT: u8>(&mut self);
}
