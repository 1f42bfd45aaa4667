//! A bound on the memory and time that a small file can ask for.

/// How many times its own size a file may unpack to.
const MAX_GROWTH: usize = 64;

/// The bytes that one stage of reading may still make.
pub struct Budget(usize);

impl Budget {
    pub fn of(file: &[u8]) -> Self {
        Self(file.len().max(1 << 20).saturating_mul(MAX_GROWTH))
    }

    pub fn spend(&mut self, bytes: usize) -> Result<(), String> {
        let left = self.0.checked_sub(bytes);
        self.0 = left.ok_or_else(|| format!("it unpacks to over {MAX_GROWTH} times its size"))?;
        Ok(())
    }
}
