//! Python's pickle format, read into a graph of objects.
//!
//! A pickle is a program for a stack machine. This one builds lists and dicts as Python does, but
//! where Python would import a name or call it, it only writes that down.

use std::collections::HashMap;

use super::budget::Budget;

/// An object's place in its [`Pickle`].
pub type Id = usize;

pub enum Object<'a> {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// A `str` or `bytes`.
    Text(&'a [u8]),
    /// A list, tuple or set.
    Sequence(Vec<Id>),
    /// Keys and values.
    Dict(Vec<[Id; 2]>),
    /// A class or function, by its module and its name.
    Global(&'a [u8], &'a [u8]),
    Call(Box<Call>),
    /// Something that is stored outside the pickle, and the object that says what.
    Persistent(Id),
    /// Something that can neither hold a tensor nor name one, such as a huge integer.
    Other,
}

/// What a function or class would return, and what would then be put into that.
pub struct Call {
    pub function: Id,
    pub arguments: Id,
    pub items: Vec<Id>,
    pub entries: Vec<[Id; 2]>,
    /// Its attributes, and any keyword arguments.
    pub states: Vec<Id>,
}

pub struct Pickle<'a> {
    objects: Vec<Object<'a>>,
    pub root: Id,
}

impl<'a> Pickle<'a> {
    /// Reads one pickle, and leaves `bytes` at its end.
    pub fn parse(bytes: &mut &'a [u8], mut budget: Budget) -> Result<Self, String> {
        let mut machine = Machine { rest: bytes, ..Machine::default() };
        loop {
            // An opcode makes about one object at most.
            budget.spend(size_of::<Object>())?;
            let at = bytes.len() - machine.rest.len();
            let broken = || format!("its pickle is broken at byte {at}");
            let [opcode] = machine.array().ok_or("its pickle is cut short")?;
            if opcode == b'.' {
                let root = machine.stack.pop().ok_or_else(broken)?;
                *bytes = machine.rest;
                return Ok(Self { objects: machine.objects, root });
            }
            machine.run(opcode).ok_or_else(broken)?;
        }
    }

    pub fn objects(&self) -> &[Object<'a>] {
        &self.objects
    }

    pub fn get(&self, id: Id) -> &Object<'a> {
        &self.objects[id]
    }

    pub fn text(&self, id: Id) -> Option<&'a [u8]> {
        match *self.get(id) {
            Object::Text(text) => Some(text),
            _ => None,
        }
    }

    /// An integer that is 0 or more.
    pub fn count(&self, id: Id) -> Option<usize> {
        match *self.get(id) {
            Object::Int(number) => number.try_into().ok(),
            _ => None,
        }
    }

    pub fn sequence(&self, id: Id) -> Option<&[Id]> {
        match self.get(id) {
            Object::Sequence(items) => Some(items),
            _ => None,
        }
    }

    /// The module and the name of a class or function.
    pub fn global(&self, id: Id) -> Option<(&'a [u8], &'a [u8])> {
        match *self.get(id) {
            Object::Global(module, name) => Some((module, name)),
            _ => None,
        }
    }
}

/// Its methods give `None` if the pickle is broken.
#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    objects: Vec<Object<'a>>,
    stack: Vec<Id>,
    /// The heights of the stack at which lists of unknown length start.
    marks: Vec<usize>,
    /// Objects that may be used again, by number.
    memo: HashMap<u32, Id>,
}

impl<'a> Machine<'a> {
    /// The opcodes are those of protocols 0 to 5, as Python's `pickletools` lists them.
    fn run(&mut self, opcode: u8) -> Option<()> {
        match opcode {
            0x80 => _ = self.take(1)?,                 // PROTO
            0x95 => _ = self.take(8)?,                 // FRAME
            b'(' => self.marks.push(self.stack.len()), // MARK
            b'0' if self.marks.last() == Some(&self.stack.len()) => _ = self.marks.pop(), // POP
            b'0' => _ = self.stack.pop()?,
            b'1' => _ = self.pop_to_mark()?,              // POP_MARK
            b'2' => self.stack.push(*self.stack.last()?), // DUP
            // PUT, BINPUT, LONG_BINPUT and MEMOIZE
            b'p' | b'q' | b'r' | 0x94 => {
                let number = self.memo_number(opcode)?;
                self.memo.insert(number, *self.stack.last()?);
            }
            // GET, BINGET and LONG_BINGET
            b'g' | b'h' | b'j' => {
                let number = self.memo_number(opcode)?;
                self.stack.push(*self.memo.get(&number)?);
            }
            b'a' => self.pop(1).and_then(|item| self.append(item))?, // APPEND
            b'e' | 0x90 => self.pop_to_mark().and_then(|items| self.append(items))?, // APPENDS, ADDITEMS
            b's' => self.pop(2).and_then(|pair| self.set_items(&pair))?,             // SETITEM
            b'u' => self.pop_to_mark().and_then(|pairs| self.set_items(&pairs))?,    // SETITEMS
            // BUILD
            b'b' => {
                let state = self.stack.pop()?;
                let Object::Call(call) = self.top()? else { return None };
                call.states.push(state);
            }
            _ => {
                let object = self.make(opcode)?;
                let id = self.add(object);
                self.stack.push(id);
            }
        }
        Some(())
    }

    /// The object of an opcode that makes one.
    fn make(&mut self, opcode: u8) -> Option<Object<'a>> {
        Some(match opcode {
            b'N' => Object::None,
            0x88 | 0x89 => Object::Bool(opcode == 0x88), // NEWTRUE, NEWFALSE
            b'K' => Object::Int(u8::from_le_bytes(self.array()?).into()), // BININT1
            b'M' => Object::Int(u16::from_le_bytes(self.array()?).into()), // BININT2
            b'J' => Object::Int(i32::from_le_bytes(self.array()?).into()), // BININT
            0x8a => long(self.counted(1)?),              // LONG1
            0x8b => long(self.counted(4)?),              // LONG4
            // INT, LONG
            b'I' | b'L' => {
                let digits = str::from_utf8(self.line()?).ok()?.trim_end_matches('L');
                digits.parse().map_or(Object::Other, Object::Int)
            }
            b'G' => Object::Float(f64::from_be_bytes(self.array()?)), // BINFLOAT
            // Three kinds of strings, with lengths of three sizes.
            b'U' | b'C' | 0x8c => Object::Text(self.counted(1)?),
            b'T' | b'B' | b'X' => Object::Text(self.counted(4)?),
            0x8d | 0x8e | 0x96 => Object::Text(self.counted(8)?),
            // FLOAT, STRING, UNICODE and PERSID are of protocol 0, in which PyTorch reads no tensors.
            b'F' | b'S' | b'V' | b'P' => self.line().map(|_| Object::Other)?,
            0x82..=0x84 => self.take(1 << (opcode - 0x82)).map(|_| Object::Other)?, // EXT1, 2 and 4

            b']' | b')' | 0x8f => Object::Sequence(Vec::new()), // EMPTY_LIST, _TUPLE and _SET
            b'l' | b't' | 0x91 => Object::Sequence(self.pop_to_mark()?), // LIST, TUPLE, FROZENSET
            0x85..=0x87 => Object::Sequence(self.pop(usize::from(opcode - 0x84))?), // TUPLE1, 2 and 3
            b'}' => Object::Dict(Vec::new()),                                       // EMPTY_DICT
            b'd' => Object::Dict(pairs(&self.pop_to_mark()?)?.to_vec()),            // DICT

            b'c' => Object::Global(self.line()?, self.line()?), // GLOBAL
            // STACK_GLOBAL
            0x93 => {
                let (name, module) = (self.stack.pop()?, self.stack.pop()?);
                match (&self.objects[module], &self.objects[name]) {
                    (Object::Text(module), Object::Text(name)) => Object::Global(module, name),
                    _ => return None,
                }
            }
            b'Q' => Object::Persistent(self.stack.pop()?), // BINPERSID
            // REDUCE, NEWOBJ, and NEWOBJ_EX with its keyword arguments
            b'R' | 0x81 | 0x92 => {
                let parts = self.pop(if opcode == 0x92 { 3 } else { 2 })?;
                call(parts[0], parts[1], parts[2..].to_vec())
            }
            // INST and OBJ, for Python 2's old classes
            b'i' | b'o' => {
                let mut arguments = self.pop_to_mark()?;
                let class = if opcode == b'i' {
                    let class = self.make(b'c')?;
                    self.add(class)
                } else {
                    (!arguments.is_empty()).then(|| arguments.remove(0))?
                };
                call(class, self.add(Object::Sequence(arguments)), Vec::new())
            }
            _ => return None,
        })
    }

    fn append(&mut self, new: Vec<Id>) -> Option<()> {
        match self.top()? {
            Object::Sequence(items) => items.extend(new),
            Object::Call(call) => call.items.extend(new),
            _ => return None,
        }
        Some(())
    }

    fn set_items(&mut self, keys_and_values: &[Id]) -> Option<()> {
        match self.top()? {
            Object::Dict(entries) => entries.extend(pairs(keys_and_values)?),
            Object::Call(call) => call.entries.extend(pairs(keys_and_values)?),
            _ => return None,
        }
        Some(())
    }

    fn memo_number(&mut self, opcode: u8) -> Option<u32> {
        match opcode {
            b'p' | b'g' => str::from_utf8(self.line()?).ok()?.parse().ok(),
            b'q' | b'h' => Some(u8::from_le_bytes(self.array()?).into()),
            b'r' | b'j' => Some(u32::from_le_bytes(self.array()?)),
            _ => self.memo.len().try_into().ok(),
        }
    }

    fn add(&mut self, object: Object<'a>) -> Id {
        self.objects.push(object);
        self.objects.len() - 1
    }

    fn top(&mut self) -> Option<&mut Object<'a>> {
        Some(&mut self.objects[*self.stack.last()?])
    }

    fn pop(&mut self, count: usize) -> Option<Vec<Id>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn pop_to_mark(&mut self) -> Option<Vec<Id>> {
        let mark = self.marks.pop()?;
        self.pop(self.stack.len().checked_sub(mark)?)
    }

    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..len)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    /// Bytes that follow their count, which takes `size` bytes.
    fn counted(&mut self, size: usize) -> Option<&'a [u8]> {
        let mut count = [0; 8];
        count[..size].copy_from_slice(self.take(size)?);
        self.take(u64::from_le_bytes(count).try_into().ok()?)
    }

    fn line(&mut self) -> Option<&'a [u8]> {
        let line = self.take(self.rest.iter().position(|&byte| byte == b'\n')?)?;
        self.take(1)?;
        Some(line)
    }
}

fn call<'a>(function: Id, arguments: Id, states: Vec<Id>) -> Object<'a> {
    let (items, entries) = (Vec::new(), Vec::new());
    Object::Call(Box::new(Call { function, arguments, items, entries, states }))
}

fn pairs(keys_and_values: &[Id]) -> Option<&[[Id; 2]]> {
    let (pairs, odd) = keys_and_values.as_chunks();
    odd.is_empty().then_some(pairs)
}

/// An integer in two's complement, with its lowest byte first.
fn long<'a>(bytes: &[u8]) -> Object<'a> {
    let is_negative = bytes.last().is_some_and(|&highest| highest >= 0x80);
    let mut widened = [if is_negative { 0xff } else { 0 }; 8];
    let Some(lowest) = widened.get_mut(..bytes.len()) else { return Object::Other };
    lowest.copy_from_slice(bytes);
    Object::Int(i64::from_le_bytes(widened))
}
