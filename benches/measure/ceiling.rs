//! The most f32 arithmetic that the cores can do: multiply-adds that never leave the registers.

use std::hint::black_box;

use anyhow::{Context, Result};
use fearless_simd::{Level, prelude::*};

use crate::clock::time;

/// Independent sums, enough to hide the latency of two multiply-add units.
const SUMS: usize = 12;
const TURNS: usize = 1 << 20;

/// Operations a second on all threads, with the instruction set that the kernels use.
pub fn flops() -> Result<f64> {
    let set = packrnn::instruction_set()?;
    let work = || -> Option<usize> {
        match set {
            #[cfg(target_arch = "x86_64")]
            #[allow(unsafe_code, reason = "fearless_simd has no level for AVX-512F alone")]
            // SAFETY: the kernels name only a set that the CPU has.
            "avx512" | "avx512f" => Some(unsafe { multiply_add_512() }),
            #[cfg(target_arch = "x86_64")]
            "avx2" => Level::new().as_avx2().map(multiply_add),
            #[cfg(target_arch = "aarch64")]
            "neon" => Level::new().as_neon().map(multiply_add),
            _ => None,
        }
    };
    let operations = work().with_context(|| format!("no ceiling is known for {set}"))?;
    let seconds = time(|| anyhow::Ok(rayon::broadcast(|_| work())))?;
    Ok((operations * rayon::current_num_threads()) as f64 / seconds)
}

/// Returns the count of operations.
fn multiply_add<S: Simd>(simd: S) -> usize {
    simd.vectorize(
        #[inline(always)]
        || {
            let [a, b] = black_box([S::f32s::splat(simd, 0.001); 2]);
            let mut sums = black_box([a; SUMS]);
            for _ in 0..TURNS {
                for sum in &mut sums {
                    *sum = a.mul_add(b, *sum);
                }
            }
            black_box(sums);
        },
    );
    2 * S::f32s::LEN * SUMS * TURNS
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
fn multiply_add_512() -> usize {
    use std::arch::x86_64::{_mm512_fmadd_ps, _mm512_set1_ps};

    let [a, b] = black_box([_mm512_set1_ps(0.001); 2]);
    let mut sums = black_box([a; SUMS]);
    for _ in 0..TURNS {
        for sum in &mut sums {
            *sum = _mm512_fmadd_ps(a, b, *sum);
        }
    }
    black_box(sums);
    2 * 16 * SUMS * TURNS
}
