//! A name for each tensor in a pickle: the keys, indices and attributes that lead to it.

use std::collections::{HashMap, HashSet};

use super::budget::Budget;
use super::pickle::{Call, Id, Object, Pickle};
use super::tensors::{Rebuilt, View, rebuild};

/// The name of a tensor that was saved by itself.
const ROOT: &str = "tensor";

/// An object within another, and what it adds to the name, if anything.
type Child = (Option<String>, Id);

/// An object whose children are being visited.
struct Visit {
    id: Id,
    /// Whether it added to the path.
    has_label: bool,
    children: std::vec::IntoIter<Child>,
    /// The tensors that had been found before it.
    found_before: usize,
    /// Whether it holds an object that it lies within.
    closes_cycle: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Free,
    BeingVisited,
    /// A second visit would find nothing, or go round a cycle.
    Done,
}

/// An object that is shared gives its tensors under each of its names. The walk keeps its own stack,
/// since a file may nest deeper than the thread's allows.
pub fn name_tensors(pickle: &Pickle, budget: Budget) -> Result<Vec<(String, View)>, String> {
    let mut reader = Reader { pickle, budget };
    let mut marks = vec![Mark::Free; pickle.objects().len()];
    let (mut visits, mut path, mut found) = (Vec::<Visit>::new(), Vec::new(), Vec::new());
    let mut next = Some((None, pickle.root));
    loop {
        match (next, visits.last_mut()) {
            (Some((label, id)), _) if marks[id] == Mark::Free => {
                let (has_label, found_before) = (label.is_some(), found.len());
                path.extend(label);
                let (floats, children) = reader.open(id)?;
                if let Some(view) = floats {
                    let name = if path.is_empty() { ROOT.into() } else { path.join(".") };
                    reader.budget.spend(name.len() + size_of::<View>() + 16 * view.shape.len())?;
                    found.push((name, view));
                }
                marks[id] = Mark::BeingVisited;
                let children = children.into_iter();
                visits.push(Visit { id, has_label, children, found_before, closes_cycle: false });
            }
            (Some((_, id)), Some(visit)) => visit.closes_cycle |= marks[id] == Mark::BeingVisited,
            (None, Some(visit)) => {
                let is_done = visit.closes_cycle || found.len() == visit.found_before;
                marks[visit.id] = if is_done { Mark::Done } else { Mark::Free };
                path.truncate(path.len() - usize::from(visit.has_label));
                visits.pop();
            }
            (_, None) => return Ok(with_distinct_names(found)),
        }
        next = visits.last_mut().and_then(|visit| visit.children.next());
    }
}

/// Two paths can spell one name, as the keys `1` and `"1"` do. Later ones get `#2`, `#3` and so on.
fn with_distinct_names(mut found: Vec<(String, View)>) -> Vec<(String, View)> {
    let spelt: HashSet<_> = found.iter().map(|(name, _)| name.clone()).collect();
    let mut uses = HashMap::<String, usize>::new();
    for (name, _) in &mut found {
        let count = uses.entry(name.clone()).or_default();
        *count += 1;
        if *count > 1 {
            while spelt.contains(&format!("{name}#{count}")) {
                *count += 1;
            }
            *name = format!("{name}#{count}");
        }
    }
    found
}

struct Reader<'p> {
    pickle: &'p Pickle<'p>,
    budget: Budget,
}

impl Reader<'_> {
    /// The object's own floats if it is a tensor, and the objects within it.
    fn open(&mut self, id: Id) -> Result<(Option<View>, Vec<Child>), String> {
        let mut children = Vec::new();
        match self.pickle.get(id) {
            Object::Sequence(items) => self.add_items(items, &mut children)?,
            Object::Dict(entries) => self.add_entries(entries, &mut children)?,
            Object::Call(call) => match rebuild(self.pickle, call)? {
                Some(Rebuilt { floats, data, state }) => {
                    children.extend(data.map(|data| (None, data)));
                    for state in state.iter().chain(&call.states) {
                        self.add_state(*state, &mut children)?;
                    }
                    return Ok((floats, children));
                }
                None => self.add_object(call, &mut children)?,
            },
            _ => {}
        }
        Ok((None, children))
    }

    fn add_object(&mut self, call: &Call, children: &mut Vec<Child>) -> Result<(), String> {
        if let Some(entries) = self.ordered_dict_entries(call)? {
            self.add_entries(&entries, children)?;
        } else {
            // One argument is usually the content, as in `set(items)`.
            let only = self.pickle.sequence(call.arguments).filter(|all| all.len() == 1);
            children.push((None, only.map_or(call.arguments, |only| only[0])));
            self.add_entries(&call.entries, children)?;
        }
        self.add_items(&call.items, children)?;
        for &state in &call.states {
            if !self.add_module(state, children)? {
                self.add_state(state, children)?;
            }
        }
        Ok(())
    }

    /// Attributes are a dict, or with `__slots__` a pair of them.
    fn add_state(&mut self, state: Id, children: &mut Vec<Child>) -> Result<(), String> {
        self.budget.spend(size_of::<Child>())?;
        let is_dict = |id| matches!(self.pickle.get(id), Object::Dict(_) | Object::None);
        match self.pickle.sequence(state) {
            Some(&[own, slots]) if is_dict(own) && is_dict(slots) => {
                children.extend([(None, own), (None, slots)])
            }
            _ => children.push((None, state)),
        }
        Ok(())
    }

    /// If these are the attributes of an `nn.Module`, adds what its `state_dict` has and says so.
    fn add_module(&mut self, state: Id, children: &mut Vec<Child>) -> Result<bool, String> {
        let pickle = self.pickle;
        let attributes = self.entries(Some(state))?.unwrap_or_default();
        let attribute = |name: &[u8]| {
            attributes
                .iter()
                .find(|&&[key, _]| pickle.text(key) == Some(name))
                .map(|entry| entry[1])
        };
        let (Some(parameters), Some(buffers), Some(modules)) = (
            self.entries(attribute(b"_parameters"))?,
            self.entries(attribute(b"_buffers"))?,
            self.entries(attribute(b"_modules"))?,
        ) else {
            return Ok(false);
        };
        let mut unsaved = HashSet::new();
        for &name in set_items(pickle, attribute(b"_non_persistent_buffers_set")) {
            unsaved.insert(self.label(name)?);
        }
        self.add_entries(&parameters, children)?;
        for [name, buffer] in buffers {
            if !unsaved.contains(&self.label(name)?) {
                self.add_entries(&[[name, buffer]], children)?;
            }
        }
        self.add_entries(&modules, children)?;
        Ok(true)
    }

    fn add_items(&mut self, items: &[Id], children: &mut Vec<Child>) -> Result<(), String> {
        for (index, &item) in items.iter().enumerate() {
            self.budget.spend(size_of::<Child>())?;
            if self.may_hold_tensors(item) {
                children.push((Some(index.to_string()), item));
            }
        }
        Ok(())
    }

    fn add_entries(
        &mut self,
        entries: &[[Id; 2]],
        children: &mut Vec<Child>,
    ) -> Result<(), String> {
        for (index, &[key, value]) in entries.iter().enumerate() {
            self.budget.spend(size_of::<Child>())?;
            if self.may_hold_tensors(value) {
                children.push((Some(self.label(key)?.unwrap_or(index.to_string())), value));
            }
            if self.may_hold_tensors(key) {
                children.push((Some(format!("{index}.key")), key));
            }
        }
        Ok(())
    }

    fn may_hold_tensors(&self, id: Id) -> bool {
        matches!(self.pickle.get(id), Object::Sequence(_) | Object::Dict(_) | Object::Call(_))
    }

    /// A key as text, with dots between the parts of a tuple. `None` for a key that is an object.
    fn label(&mut self, key: Id) -> Result<Option<String>, String> {
        let (pickle, mut parts) = (self.pickle, Vec::new());
        self.budget.spend(1)?;
        for &part in pickle.sequence(key).unwrap_or(&[key]) {
            let text = match *pickle.get(part) {
                Object::Text(text) => String::from_utf8_lossy(text).into_owned(),
                Object::Int(number) => number.to_string(),
                Object::Float(number) => format!("{number:?}"),
                Object::Bool(true) => "True".into(),
                Object::Bool(false) => "False".into(),
                Object::None => "None".into(),
                _ => return Ok(None),
            };
            self.budget.spend(text.len() + 1)?;
            parts.push(text);
        }
        Ok(Some(parts.join(".")))
    }

    /// Those of a dict or an `OrderedDict`.
    fn entries(&mut self, id: Option<Id>) -> Result<Option<Vec<[Id; 2]>>, String> {
        match id.map(|id| self.pickle.get(id)) {
            Some(Object::Dict(entries)) => {
                self.budget.spend(size_of_val(&entries[..]))?;
                Ok(Some(entries.clone()))
            }
            Some(Object::Call(call)) => self.ordered_dict_entries(call),
            _ => Ok(None),
        }
    }

    /// Python 2 gave the entries as an argument, a list of pairs. Python 3 sets them afterwards.
    fn ordered_dict_entries(&mut self, call: &Call) -> Result<Option<Vec<[Id; 2]>>, String> {
        let pickle = self.pickle;
        if !matches!(pickle.global(call.function), Some((b"collections", b"OrderedDict"))) {
            return Ok(None);
        }
        let pairs = first_argument(pickle, call);
        self.budget.spend((pairs.len() + call.entries.len()) * size_of::<[Id; 2]>())?;
        let pairs = pairs.iter().filter_map(|&pair| pickle.sequence(pair)?.try_into().ok());
        Ok(Some(pairs.chain(call.entries.iter().copied()).collect()))
    }
}

/// Before protocol 4, a set is the call `set(items)`.
fn set_items<'p>(pickle: &'p Pickle, set: Option<Id>) -> &'p [Id] {
    match set.map(|set| pickle.get(set)) {
        Some(Object::Sequence(items)) => items,
        Some(Object::Call(call)) => first_argument(pickle, call),
        _ => &[],
    }
}

/// The items of a call's first argument, if it has one that is a sequence.
fn first_argument<'p>(pickle: &'p Pickle, call: &Call) -> &'p [Id] {
    let first = pickle.sequence(call.arguments).and_then(<[Id]>::first);
    first.and_then(|&first| pickle.sequence(first)).unwrap_or_default()
}
