//! Noticing that one optimiser is used for several modules.

use std::collections::BTreeMap;

use crate::warn::warn;
use crate::{Gradients, Param};

/// How many parameters are remembered under one name.
const REMEMBERED: usize = 64;

/// The parameters that each name's moments have served, by id, the latest last.
///
/// A name may well move on to a new parameter, as after a clone or a reload. It is a mistake only if
/// the earlier parameter is still being trained.
#[derive(Clone, Default)]
pub(super) struct Owners {
    by_name: BTreeMap<String, Vec<u64>>,
    has_warned: bool,
}

impl Owners {
    /// Notes that the moments called `name` are about to update `param`.
    pub fn note(&mut self, name: &str, param: &Param, gradients: &Gradients) {
        let Some(ids) = self.by_name.get_mut(name) else {
            self.by_name.insert(name.into(), vec![param.id()]);
            return;
        };
        let latest = ids[ids.len() - 1];
        if latest == param.id() {
            return;
        }
        if !self.has_warned && (ids.contains(&param.id()) || gradients.has(latest)) {
            self.has_warned = true;
            warn(format_args!(
                "one optimiser alternates between modules that each have a parameter called \
                 {name:?}, which mixes their moments. Give each module its own optimiser, or put \
                 them in one struct with `impl_module!` or in one `Vec`."
            ));
        }
        if ids.len() == REMEMBERED {
            ids.remove(0);
        }
        ids.push(param.id());
    }
}

/// Ids differ from run to run, so they are not shown.
impl std::fmt::Debug for Owners {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Owners").finish_non_exhaustive()
    }
}
