//! A network as the real library describes it, and the plain loop that runs it.

use super::graph::Graph;
use super::real::{HALF, real};

const PACKED: i32 = 1;
pub const RELU: i32 = 0;
pub const LSTM: i32 = 2;
pub const GRU: i32 = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    pub cell: i32,
    pub directions: usize,
    pub inputs: usize,
    pub units: usize,
    pub width: usize,
    pub layers: usize,
    pub lengths: Vec<usize>,
    pub element: usize,
    /// For each layer and direction, where each gate's matrix and bias start among the weights.
    places: Vec<Vec<(usize, Option<usize>)>>,
}

/// The places of a pass's inputs or results in its graph.
pub struct Ends {
    pub rows: Vec<usize>,
    pub h: Vec<usize>,
    pub c: Vec<usize>,
}

impl Network {
    /// `None` if the data is not packed.
    pub fn describe(handle: usize, rnn: usize, data: usize, weight_bytes: usize) -> Option<Self> {
        let (mut n, mut dropout) = ([0i32; 13], 0usize);
        let at = n.each_mut().map(std::ptr::from_mut);
        real!(cudnnGetRNNDescriptor_v8(
            rnn,
            at[0],
            at[1],
            at[2],
            at[3],
            at[4],
            at[5],
            at[6],
            at[7],
            at[8],
            at[9],
            at[10],
            at[11],
            &raw mut dropout,
            at[12]
        ));
        let mut d = [0i32; 5];
        let mut lengths = vec![0i32; 1 << 17];
        let mut fill = 0f64;
        let at = d.each_mut().map(std::ptr::from_mut);
        real!(cudnnGetRNNDataDescriptor(
            data,
            at[0],
            at[1],
            at[2],
            at[3],
            at[4],
            lengths.len() as i32,
            lengths.as_mut_ptr(),
            &raw mut fill
        ));
        let [inputs, units, width, layers] = [8, 9, 10, 11].map(|index| n[index] as usize);
        let element = if n[5] == HALF { 2 } else { 4 };
        let (cell, directions) = (n[1], 1 + n[3] as usize);
        let ids = 2 * [1, 1, 4, 3][cell as usize] + i32::from(width < units);
        let (mut tensors, base) = ([0usize; 2], 1usize << 40);
        tensors.iter_mut().for_each(|tensor| {
            assert_eq!(real!(cudnnCreateTensorDescriptor(std::ptr::from_mut(tensor))), 0)
        });
        let place = |direction: usize, id: i32| {
            let (mut matrix, mut bias) = (0usize, 0usize);
            let status = real!(cudnnGetRNNWeightParams(
                handle,
                rnn,
                direction as i32,
                weight_bytes,
                base,
                id,
                tensors[0],
                &raw mut matrix,
                tensors[1],
                &raw mut bias
            ));
            assert_eq!(status, 0);
            ((matrix - base) / element, bias.checked_sub(base).map(|offset| offset / element))
        };
        let places = (0..layers * directions)
            .map(|direction| (0..ids).map(|id| place(direction, id)).collect())
            .collect();
        tensors
            .into_iter()
            .for_each(|tensor| assert_eq!(real!(cudnnDestroyTensorDescriptor(tensor)), 0));
        let lengths = lengths[..d[3] as usize].iter().map(|&length| length as usize).collect();
        (d[1] == PACKED).then_some(Self {
            cell,
            directions,
            inputs,
            units,
            width,
            layers,
            lengths,
            element,
            places,
        })
    }

    pub fn tokens(&self) -> usize {
        self.lengths.iter().sum()
    }

    pub fn state_len(&self, width: usize) -> usize {
        self.layers * self.directions * self.lengths.len() * width
    }

    /// Runs each sequence by itself. The graph must start with the weights.
    pub fn run(&self, graph: &mut Graph, given: &Ends) -> Ends {
        let batch = self.lengths.len();
        let mut rows = given.rows.clone();
        let mut h = Vec::new();
        let mut c = Vec::new();
        let first_rows: Vec<usize> = (0..self.lengths[0])
            .map(|step| self.lengths.iter().map(|&length| length.min(step)).sum())
            .collect();
        for layer in 0..self.layers {
            let inputs = rows.len() / self.tokens();
            let mut outputs = vec![Vec::new(); self.tokens() * self.directions];
            for (direction, sequence) in (0..self.directions)
                .flat_map(|direction| (0..batch).map(move |sequence| (direction, sequence)))
            {
                let (own, length) = (layer * self.directions + direction, self.lengths[sequence]);
                let at = own * batch + sequence;
                let mut state = [
                    given.h[at * self.width..][..self.width].to_vec(),
                    given.c[at * self.units..][..self.units].to_vec(),
                ];
                for turn in 0..length {
                    let row = first_rows[if direction == 0 { turn } else { length - 1 - turn }]
                        + sequence;
                    state =
                        self.step(graph, &self.places[own], &rows[row * inputs..][..inputs], state);
                    outputs[row * self.directions + direction] = state[0].clone();
                }
                h.extend(&state[0]);
                c.extend(&state[1]);
            }
            rows = outputs.concat();
        }
        Ends { rows, h, c }
    }

    fn step(
        &self,
        graph: &mut Graph,
        places: &[(usize, Option<usize>)],
        x: &[usize],
        [h, c]: [Vec<usize>; 2],
    ) -> [Vec<usize>; 2] {
        let gates = places.len() / 2;
        let terms: Vec<_> = (0..2 * gates)
            .map(|id| graph.affine(places[id], self.units, if id < gates { x } else { &h }))
            .collect();
        let sums: Vec<_> =
            (0..gates).map(|gate| graph.add(&terms[gate], &terms[gates + gate])).collect();
        match self.cell {
            LSTM => {
                let [input, forget, output] = [0, 1, 3].map(|gate| graph.sigmoid(&sums[gate]));
                let candidate = graph.tanh(&sums[2]);
                let (kept, new) = (graph.mul(&forget, &c), graph.mul(&input, &candidate));
                let c = graph.add(&kept, &new);
                let squashed = graph.tanh(&c);
                let h = graph.mul(&output, &squashed);
                [
                    places
                        .get(8)
                        .map_or(h.clone(), |&projection| graph.affine(projection, self.width, &h)),
                    c,
                ]
            }
            GRU => {
                let [reset, update] = [0, 1].map(|gate| graph.sigmoid(&sums[gate]));
                let recalled = graph.mul(&reset, &terms[5]);
                let sum = graph.add(&terms[2], &recalled);
                let candidate = graph.tanh(&sum);
                let kept = graph.mul(&update, &h);
                let new = graph.zip(&update, &candidate, |z, n| [(1.0 - z) * n, -n, 1.0 - z]);
                [graph.add(&kept, &new), c]
            }
            RELU => [
                graph.zip(
                    &sums[0],
                    &sums[0],
                    |x, _| if x <= 0.0 { [0.0; 3] } else { [x, 1.0, 0.0] },
                ),
                c,
            ],
            _ => [graph.tanh(&sums[0]), c],
        }
    }
}
