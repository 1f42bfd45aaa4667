//! Holds packrnn's declarations of NVIDIA's constants and functions to cudarc's bindings, which are
//! generated from NVIDIA's headers. Nothing is called.
#![allow(non_snake_case, unreachable_code, clippy::too_many_arguments)]

use std::any::type_name;
use std::marker::PhantomData;

/// The size of an argument, and whether it travels as a float.
fn class_of<T>(_: &Place<T>) -> (usize, bool) {
    (size_of::<T>(), type_name::<T>() == "f32")
}

/// Stands for an argument, so that the compiler infers its type.
struct Place<T>(PhantomData<T>);

fn place<T>() -> Place<T> {
    Place(PhantomData)
}

impl<T> Place<T> {
    fn value(&self) -> T {
        unreachable!()
    }
}

macro_rules! constants {
    ($($library:ident::$kind:ident { $($name:ident = $value:expr),* $(,)? })*) => {
        #[test]
        fn constants() {
            $($(assert_eq!(cudarc::$library::sys::$kind::$name as i32, $value, stringify!($name));)*)*
        }
    };
}

macro_rules! library {
    ($(#[$doc:meta])* $library:ident in $module:ident {
        $(fn $name:ident($($argument:ident: $type:ty),* $(,)?);)*
    }) => {$(
        #[test]
        fn $name() {
            $(let $argument = crate::place();)*
            let status = crate::place();
            let _never_called =
                || [status.value(), unsafe { cudarc::$module::sys::$name($($argument.value()),*) }];
            assert_eq!(crate::class_of(&status), (4, false));
            $(assert_eq!(
                crate::class_of(&$argument),
                crate::class_of(&crate::place::<$type>()),
                stringify!($argument)
            );)*
        }
    )*};
}

#[allow(dead_code)]
#[path = "../../../src/cuda/api.rs"]
mod api;
