"""Shows that each rule of imports.py can fail."""

import unittest

from imports import Crate, circles, misplaced_imports, misplaced_unsafe

ORDER = ["cpu", "ops", "nn", "models"]
SOUND = {
    "lib.rs": "pub use cpu::{sums::total as add_up}; pub use nn::Linear;",
    "cpu/mod.rs": "pub mod sums;",
    "cpu/sums.rs": "#[expect(unsafe_code)] unsafe fn total() {}",
    "ops.rs": "use crate::cpu::{self, sums}; pub fn total() { cpu::sums::total() }",
    "nn/mod.rs": "mod linear; mod loss; pub use linear::Linear; pub use loss::Loss;",
    "nn/linear.rs": "use super::Loss; // use crate::cpu;\n"
    "#[cfg(test)]\nmod tests { use crate::cpu; }",
    "nn/loss.rs": 'use crate::ops; const NOTE: &str = "unsafe crate::cpu";',
    "models.rs": "use crate::Linear;",
}


def faults(changes: dict[str, str]) -> list[str]:
    crate = Crate(SOUND | changes)
    return [*circles(crate), *misplaced_imports(crate, ORDER), *misplaced_unsafe(crate)]


class Rules(unittest.TestCase):
    def test_a_sound_crate_passes(self) -> None:
        self.assertEqual(faults({}), [])

    def test_each_fault_is_named(self) -> None:
        for file, code, words in [
            ("nn/loss.rs", "use crate::{ops, cpu::sums::*};", "backend `cpu`"),
            ("nn/loss.rs", "fn f() { super::super::cpu::sums::total() }", "backend `cpu`"),
            ("nn/loss.rs", "fn f() { crate::add_up() }", "backend `cpu`"),
            ("nn/loss.rs", "use crate::Linear;", "import each other"),
            ("nn/loss.rs", "fn f() { unsafe {} }", "belongs in a backend"),
            ("cpu/mod.rs", "use crate::models; pub mod sums;", "comes after"),
            ("cpu/mod.rs", "#[allow(unsafe_code)]\npub mod sums;", "for a module"),
            ("cpu/sums.rs", "#![allow(unsafe_code)]", "for a module"),
            ("models.rs", "use crate::ops::total;", "a model computes"),
            ("extra.rs", "", "not in the table"),
        ]:
            with self.subTest(code):
                self.assertIn(words, " ".join(faults({file: code})))


if __name__ == "__main__":
    unittest.main()
