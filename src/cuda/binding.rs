//! The two macros in which `api.rs` is written.

/// Declares some of NVIDIA's constants, under the name of the C enum that they belong to.
macro_rules! constants {
    ($($library:ident::$kind:ident { $($name:ident = $value:expr),* $(,)? })*) => {
        $($(
            #[allow(non_upper_case_globals, reason = "the names are NVIDIA's")]
            pub const $name: i32 = $value;
        )*)*
    };
}

/// Declares a library as a struct of functions that each return a status. Calling one gives a `Result`
/// whose error names the function.
macro_rules! library {
    ($(#[$doc:meta])* $library:ident in $module:ident {
        $(fn $name:ident($($argument:ident: $type:ty),* $(,)?);)*
    }) => {
        $(#[$doc])*
        #[allow(non_snake_case)]
        pub struct $library {
            pub(super) explainer: super::status::Explainer,
            $(pub(super) $name: unsafe extern "C" fn($($type),*) -> i32,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        #[expect(unsafe_code)]
        impl $library {
            /// # Safety
            /// `library` must be this library, and must stay open for as long as the result is used.
            pub(super) unsafe fn bind(library: &super::loader::Library) -> Result<Self, String> {
                // SAFETY: the declarations are those of NVIDIA's headers.
                unsafe {
                    Ok(Self {
                        explainer: super::status::Explainer::$module(library)?,
                        $($name: library.function(stringify!($name))?,)*
                    })
                }
            }

            $(
                #[allow(dead_code, reason = "a caller may want the bare status")]
                pub unsafe fn $name(&self, $($argument: $type),*) -> crate::Result<()> {
                    // SAFETY: the caller keeps to NVIDIA's documentation.
                    let status = unsafe { (self.$name)($($argument),*) };
                    self.explainer.check(stringify!($name), status)
                }
            )*
        }
    };
}
