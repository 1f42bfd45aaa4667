//! Modules and launches. A launch is held to the PTX that was loaded, and `emulator.cpp` runs the
//! kernel's source.

use std::ffi::{CStr, CString, c_char};

use crate::driver::INVALID_VALUE;
use crate::machine::{Checked, count, current_gpu, enqueue, function_in, require, status};

/// The most bytes of arguments, and of shared memory, that every GPU allows.
const MOST_ARGUMENTS: usize = 4096;
const MOST_SHARED: u32 = 48 << 10;

/// What the PTX says of a kernel.
struct Kernel {
    gpu: usize,
    name: CString,
    argument_bytes: usize,
    most_threads: u32,
}

struct Module {
    gpu: usize,
    ptx: String,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: &mut *const Module, image: *const c_char) -> i32 {
    // SAFETY: PTX is a terminated string.
    let ptx = unsafe { CStr::from_ptr(image) }.to_string_lossy().into_owned();
    status(INVALID_VALUE, || {
        require(
            ptx.contains(".version 8.0\n.target sm_50\n"),
            "some drivers cannot read this PTX",
        )?;
        *module = Box::leak(Box::new(Module { gpu: current_gpu()?, ptx }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    kernel: &mut *const Kernel,
    module: &Module,
    name: *const c_char,
) -> i32 {
    // SAFETY: the name is terminated.
    let name = unsafe { CStr::from_ptr(name) }.to_owned();
    status(INVALID_VALUE, || {
        let entry = format!(".entry {}(", name.to_string_lossy());
        let (_, rest) = module.ptx.split_once(&entry).ok_or("the PTX has no such kernel")?;
        let (parameters, rest) = rest.split_once(")\n.maxntid ").ok_or("no launch bounds")?;
        let (argument_bytes, most_threads) = (bytes_of(parameters), leading_number(rest) as u32);
        *kernel =
            Box::leak(Box::new(Kernel { gpu: module.gpu, name, argument_bytes, most_threads }));
        Ok(())
    })
}

fn leading_number(text: &str) -> usize {
    text.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()
}

/// A parameter is `.param .u64 name`, or for a struct `.param .align 8 .b8 name[32]`.
fn bytes_of(parameters: &str) -> usize {
    let mut end: usize = 0;
    for parameter in parameters.split(',') {
        let (alignment, bytes) = match parameter.split_whitespace().collect::<Vec<_>>()[..] {
            [_, ".align", alignment, _, name] => {
                (leading_number(alignment), leading_number(name.split_once('[').unwrap().1))
            }
            [_, kind, _] => (leading_number(&kind[2..]) / 8, leading_number(&kind[2..]) / 8),
            _ => panic!("an unknown kind of parameter: {parameter}"),
        };
        end = end.next_multiple_of(alignment) + bytes;
    }
    end
}

/// The bytes of the arguments, from a list of extras: marks, each followed by a pointer.
unsafe fn arguments_in(extras: *const [usize; 5]) -> Checked<Vec<u8>> {
    // SAFETY: the list ends with a 0, and points to the bytes and to their count.
    unsafe {
        let Some(&[1, bytes, 2, len, 0]) = extras.as_ref() else {
            return Err("the extras are not a buffer and its size".into());
        };
        Ok(std::slice::from_raw_parts(bytes as *const u8, *(len as *const usize)).to_vec())
    }
}

#[rustfmt::skip]
#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    kernel: &'static Kernel, columns: u32, rows: u32, grid_depth: u32,
    threads: u32, block_rows: u32, block_depth: u32,
    shared_bytes: u32, stream: usize, parameters: usize, extras: *const [usize; 5],
) -> i32 {
    count("launches", 1);
    status(INVALID_VALUE, || {
        // SAFETY: the caller keeps to the driver's documentation.
        let arguments = unsafe { arguments_in(extras) }?;
        require(parameters == 0, "there are both parameters and extras")?;
        require(kernel.gpu == current_gpu()?, "the kernel is another GPU's")?;
        require(arguments.len() == kernel.argument_bytes, "the arguments do not fit the PTX")?;
        require(arguments.len() <= MOST_ARGUMENTS && shared_bytes <= MOST_SHARED, "it is too large")?;
        require((1..1 << 31).contains(&columns) && (1..1 << 16).contains(&rows), "the grid is unfit")?;
        require([grid_depth, block_rows, block_depth] == [1; 3], "only rows of a grid are emulated")?;
        let fits = (1..=kernel.most_threads).contains(&threads) && threads.is_multiple_of(32);
        require(fits, "the block is unfit")?;
        enqueue(stream, move || emulate(kernel, &arguments, [columns, rows], threads, shared_bytes))
    })
}

fn emulate(
    kernel: &Kernel,
    arguments: &[u8],
    [columns, rows]: [u32; 2],
    threads: u32,
    shared_bytes: u32,
) -> Checked {
    type Emulate =
        extern "C" fn(*const c_char, *const u8, usize, u32, u32, u32, usize, bool) -> *const c_char;
    let reversed = std::env::var_os("STAND_IN_ORDER").is_some_and(|order| order == "reversed");
    // SAFETY: that is the function's signature, and it returns null or a terminated string.
    unsafe {
        let emulate: Emulate =
            std::mem::transmute(function_in(c"libemulated_kernels.so", c"emulate"));
        let (name, bytes, len) = (kernel.name.as_ptr(), arguments.as_ptr(), arguments.len());
        let fault =
            emulate(name, bytes, len, columns, rows, threads, shared_bytes as usize, reversed);
        if fault.is_null() {
            Ok(())
        } else {
            Err(format!("{:?}: {:?}", kernel.name, CStr::from_ptr(fault)))
        }
    }
}
