//! The three passes. Beyond the real library's checks they refuse null or short buffers, calls out
//! of order, and anything that has changed since the forward pass.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::graph::Graph;
use super::network::{Ends, LSTM, Network};
use super::real::{BAD_PARAM, Handle, NO_CUDA, real};
use crate::machine::{self, Checked, count, enqueue, gpu_bytes, require};

struct Trace {
    network: Network,
    graph: Graph,
    given: Ends,
    results: Ends,
    /// Set by the backward pass for data.
    gradients: Option<Vec<f64>>,
}

/// Training passes by the address of their reserve space.
static TRACES: Mutex<BTreeMap<usize, Trace>> = Mutex::new(BTreeMap::new());

/// What the passes leave in the reserve space.
const FORWARDED: u8 = 1;
const DATA_DONE: u8 = 2;

/// Queues `compute`, but only if the real library took the arguments, as its `status` says.
fn after(
    status: i32,
    handle: &Handle,
    (rnn, data, weight_bytes): (usize, usize, usize),
    compute: impl FnOnce(Network) -> Checked + Send + 'static,
) -> i32 {
    if status != NO_CUDA {
        return if status == 0 { BAD_PARAM } else { status };
    }
    count("cuDNN passes", 1);
    machine::status(BAD_PARAM, || {
        let network = Network::describe(std::ptr::from_ref(handle).addr(), rnn, data, weight_bytes);
        let network = network.ok_or("the data is not packed")?;
        enqueue(handle.stream, move || compute(network))
    })
}

fn bytes<T>(address: usize, len: usize, use_them: impl FnOnce(&mut [u8]) -> T) -> Checked<T> {
    require(address.is_multiple_of(256), "a buffer is not aligned")?;
    gpu_bytes(address, len).map(use_them)
}

impl Network {
    fn read(&self, address: usize, len: usize) -> Checked<Vec<f64>> {
        let float = |bytes: &[u8]| {
            f64::from(f32::from_bits(
                bytes.iter().fold(0, |bits, &byte| bits >> 8 | u32::from(byte) << 24),
            ))
        };
        bytes(address, len * self.element, |bytes| bytes.chunks(self.element).map(float).collect())
    }

    fn read_state(&self, address: usize, width: usize) -> Checked<Vec<f64>> {
        if address == 0 {
            Ok(vec![0.0; self.state_len(width)])
        } else {
            self.read(address, self.state_len(width))
        }
    }

    fn encode(&self, values: impl Iterator<Item = f64>) -> Vec<u8> {
        let half_a_unit = if self.element == 2 { 0x8000 } else { 0 };
        values
            .flat_map(|x| {
                (x as f32)
                    .to_bits()
                    .saturating_add(half_a_unit)
                    .to_le_bytes()
                    .into_iter()
                    .skip(4 - self.element)
            })
            .collect()
    }

    fn write(&self, address: usize, places: &[usize], values: &[f64]) -> Checked {
        let encoded = self.encode(places.iter().map(|&place| values[place]));
        bytes(address, encoded.len(), |bytes| bytes.copy_from_slice(&encoded))
    }

    /// Writes the rows, and each state that is wanted.
    fn write_ends(&self, [rows, h, c]: [usize; 3], ends: &Ends, values: &[f64]) -> Checked {
        let states = [(h, &ends.h), (if self.cell == LSTM { c } else { 0 }, &ends.c)]
            .into_iter()
            .filter(|(address, _)| *address != 0);
        states
            .chain([(rows, &ends.rows)])
            .try_for_each(|(address, places)| self.write(address, places, values))
    }
}

impl Trace {
    fn check_unchanged(&self, address: usize, places: &[usize]) -> Checked {
        let expected = self.network.encode(places.iter().map(|&place| self.graph.values[place]));
        let same = if address == 0 {
            expected.iter().all(|&byte| byte == 0)
        } else {
            bytes(address, expected.len(), |bytes| *bytes == expected)?
        };
        require(same, "a buffer differs from the forward pass's")
    }
}

/// Takes out the trace of a reserve space that the pass `before` was the last to touch.
fn resume(network: Network, (reserve, len): (usize, usize), before: u8) -> Checked<Trace> {
    let intact = bytes(reserve, len, |bytes| bytes.iter().all(|&byte| byte == before))?;
    let trace = TRACES
        .lock()
        .unwrap()
        .remove(&reserve)
        .filter(|_| intact)
        .ok_or("the passes are out of order, or the reserve space changed")?;
    require(network == trace.network, "the descriptors differ from the forward pass's")?;
    Ok(trace)
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetRNNTempSpaceSizes(
    handle: usize,
    rnn: usize,
    mode: i32,
    data: usize,
    work: usize,
    reserve: usize,
) -> i32 {
    match real!(cudnnGetRNNTempSpaceSizes(handle, rnn, mode, data, work, reserve)) {
        NO_CUDA => 0,
        status => status,
    }
}

#[rustfmt::skip]
#[unsafe(no_mangle)]
extern "C" fn cudnnRNNForward(
    handle: &Handle, rnn: usize, mode: i32, lengths: usize, x_desc: usize, x: usize, y_desc: usize, y: usize,
    h_desc: usize, hx: usize, hy: usize, c_desc: usize, cx: usize, cy: usize,
    w_len: usize, w: usize, work_len: usize, work: usize, reserve_len: usize, reserve: usize,
) -> i32 {
    let status = real!(cudnnRNNForward(
        handle, rnn, mode, lengths, x_desc, x, y_desc, y, h_desc, hx, hy, c_desc, cx, cy,
        w_len, w, work_len, work, reserve_len, reserve
    ));
    after(status, handle, (rnn, x_desc, w_len), move |network| {
        let mut graph = Graph::default();
        graph.given(&network.read(w, w_len / network.element)?);
        let given = Ends {
            rows: graph.given(&network.read(x, network.tokens() * network.inputs)?),
            h: graph.given(&network.read_state(hx, network.width)?),
            c: graph.given(&network.read_state(cx, network.units)?),
        };
        let results = network.run(&mut graph, &given);
        bytes(work, work_len, |bytes| bytes.fill(0xff))?;
        network.write_ends([y, hy, cy], &results, &graph.values)?;
        if mode == 1 {
            bytes(reserve, reserve_len, |bytes| bytes.fill(FORWARDED))?;
            let trace = Trace { network, graph, given, results, gradients: None };
            TRACES.lock().unwrap().insert(reserve, trace);
        }
        Ok(())
    })
}

#[rustfmt::skip]
#[unsafe(no_mangle)]
extern "C" fn cudnnRNNBackwardData_v8(
    handle: &Handle, rnn: usize, lengths: usize, y_desc: usize, y: usize, dy: usize, x_desc: usize, dx: usize,
    h_desc: usize, hx: usize, dhy: usize, dhx: usize, c_desc: usize, cx: usize, dcy: usize, dcx: usize,
    w_len: usize, w: usize, work_len: usize, work: usize, reserve_len: usize, reserve: usize,
) -> i32 {
    let status = real!(cudnnRNNBackwardData_v8(
        handle, rnn, lengths, y_desc, y, dy, x_desc, dx, h_desc, hx, dhy, dhx, c_desc, cx, dcy, dcx,
        w_len, w, work_len, work, reserve_len, reserve
    ));
    after(status, handle, (rnn, x_desc, w_len), move |network| {
        let trace = resume(network, (reserve, reserve_len), FORWARDED)?;
        let Trace { network, graph, given, results, .. } = &trace;
        let weights: Vec<_> = (0..w_len / network.element).collect();
        for (address, places) in [(y, &results.rows), (hx, &given.h), (cx, &given.c), (w, &weights)] {
            trace.check_unchanged(address, places)?;
        }
        let seeds = [
            network.read(dy, results.rows.len())?,
            network.read_state(dhy, network.width)?,
            network.read_state(dcy, network.units)?,
        ];
        let places = [&results.rows, &results.h, &results.c].into_iter().flatten().copied();
        let gradients = graph.backward(places.zip(seeds.concat()));
        bytes(work, work_len, |bytes| bytes.fill(0xff))?;
        bytes(reserve, reserve_len, |bytes| bytes.fill(DATA_DONE))?;
        network.write_ends([dx, dhx, dcx], given, &gradients)?;
        TRACES.lock().unwrap().insert(reserve, Trace { gradients: Some(gradients), ..trace });
        Ok(())
    })
}

#[rustfmt::skip]
#[unsafe(no_mangle)]
extern "C" fn cudnnRNNBackwardWeights_v8(
    handle: &Handle, rnn: usize, mode: i32, lengths: usize, x_desc: usize, x: usize, h_desc: usize, hx: usize,
    y_desc: usize, y: usize, w_len: usize, dw: usize, work_len: usize, work: usize, reserve_len: usize, reserve: usize,
) -> i32 {
    let status = real!(cudnnRNNBackwardWeights_v8(
        handle, rnn, mode, lengths, x_desc, x, h_desc, hx, y_desc, y, w_len, dw, work_len, work, reserve_len, reserve
    ));
    after(status, handle, (rnn, x_desc, w_len), move |network| {
        let trace = resume(network, (reserve, reserve_len), DATA_DONE)?;
        let Trace { network, given, results, gradients, .. } = &trace;
        for (address, places) in [(x, &given.rows), (hx, &given.h), (y, &results.rows)] {
            trace.check_unchanged(address, places)?;
        }
        let earlier = network.read(dw, w_len / network.element)?;
        let sums: Vec<_> = earlier.iter().zip(gradients.iter().flatten()).map(|(a, b)| a + b).collect();
        bytes(work, work_len, |bytes| bytes.fill(0xff))?;
        network.write(dw, &(0..sums.len()).collect::<Vec<_>>(), &sums)
    })
}
