//! `RNN`, `GRU` and `LSTM`. Each direction is one product of all the inputs with their weights,
//! then a loop whose body holds only the product with the hidden state and the gates.

use super::activation::{elu, leaky, relu, sigmoid, softplus};
use super::cumulative::directed;
use super::prelude::*;
use crate::nest::{self, Outcome};
use crate::scope::Item;

pub const OPERATORS: &[Operator] =
    &[multi("RNN", 7, rnn), multi("GRU", 7, gru), multi("LSTM", 7, lstm)];

/// A function of an element and of the parameters alpha and beta.
type Function = fn(Expr, [f64; 2]) -> Expr;

/// Each activation, with the defaults of the parameters that it takes.
const ACTIVATIONS: &[(&str, &[f64], Function)] = &[
    ("Sigmoid", &[], |x, _| sigmoid(&x)),
    ("Tanh", &[], |x, _| x.tanh()),
    ("Relu", &[], |x, _| relu(&x)),
    ("Affine", &[1.0, 0.0], |x, [alpha, beta]| x * alpha + beta),
    ("LeakyRelu", &[0.01], |x, [alpha, _]| leaky(&x, &x.like(alpha))),
    ("ThresholdedRelu", &[1.0], |x, [alpha, _]| x.gt(alpha).select(&x, 0.0)),
    ("ScaledTanh", &[1.0, 1.0], |x, [alpha, beta]| (x * beta).tanh() * alpha),
    ("HardSigmoid", &[0.2, 0.5], |x, [alpha, beta]| (x * alpha + beta).max(0.0).min(1.0)),
    ("Elu", &[1.0], |x, [alpha, _]| elu(&x, alpha)),
    ("Softsign", &[], |x, _| &x / (x.abs() + 1.0)),
    ("Softplus", &[], |x, _| softplus(&x)),
];

#[derive(Clone, Copy)]
struct Activation {
    function: Function,
    parameters: [f64; 2],
    clip: Option<f64>,
}

impl Activation {
    fn of(self, x: Expr) -> Expr {
        let clipped = self.clip.map(|clip| x.max(-clip).min(clip));
        (self.function)(clipped.unwrap_or(x), self.parameters)
    }
}

fn activations(n: &Node, defaults: Vec<&str>) -> Result<Vec<Activation>> {
    let names = n.get("activations", defaults.clone())?;
    ensure!(names.len() >= defaults.len(), "there must be {} activations", defaults.len());
    let given = |name| n.get::<Vec<f64>>(name, Vec::new()).map(Vec::into_iter);
    let (mut given, clip) =
        ([given("activation_alpha")?, given("activation_beta")?], n.attribute("clip")?);
    let activation = |name: &&str| {
        let row = ACTIVATIONS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name));
        let &(_, defaults, function) =
            row.ok_or_else(|| unsupported!("the activation {name:?}"))?;
        let parameters = [0, 1]
            .map(|at| defaults.get(at).map_or(0.0, |&default| given[at].next().unwrap_or(default)));
        Ok(Activation { function, parameters, clip })
    };
    names.iter().map(activation).collect()
}

/// Multiplies `[rows, depth]` by one direction's weights, which may be several tensors, and gives
/// `[rows, columns]` in the register type.
pub type Product<'a> = &'a dyn Fn(&mut Builder, &Value, &[Value]) -> Result<Value>;

/// The product with one matrix `[columns, depth]`.
fn dense(g: &mut Builder, x: &Value, weights: &[Value]) -> Result<Value> {
    let (weights, [rows, depth]) = (&weights[0], dims(x)?);
    let depth = g.same_size(depth, &weights.shape()[1])?;
    Ok(g.compute(x.dtype().register(), &[rows.clone(), weights.shape()[0].clone()], |i| {
        let at = |matrix: &Value, row: &Index, r: &[Index]| matrix.at(&[row.clone(), r[0].clone()]);
        Expr::sum(&[depth], |r| at(x, &i[0], r) * at(weights, &i[1], r))
    }))
}

/// What the three operators share. States and gates are held in the register type.
struct Layer<'a> {
    n: &'a Node<'a>,
    /// The input, as `[steps, batch, features]`.
    x: Value,
    hidden: Index,
    /// The size of all the gates together.
    width: Index,
    /// For each direction, whether it runs backwards.
    reversed: &'static [bool],
    batch_first: bool,
    /// Those of the first direction, then those of the second.
    activations: Vec<Activation>,
}

/// One direction's work before its loop.
struct Prepared {
    /// The inputs' share of every gate, as `[steps, batch, width]`.
    projected: Value,
    /// What the cell needs at every step.
    weights: Vec<Value>,
}

/// What a cell has for one step.
struct Step<'a> {
    projected: Value,
    states: Vec<Value>,
    weights: Vec<Value>,
    activations: &'a [Activation],
}

impl<'a> Layer<'a> {
    fn new(
        g: &mut Builder,
        n: &'a Node,
        hidden: &Index,
        gates: i64,
        defaults: &[&str],
    ) -> Result<Self> {
        let (x, batch_first) = (n.float_input(0)?, n.get("layout", false)?);
        dims::<3>(x)?;
        let directions: [(_, &[bool]); 3] =
            [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
        let reversed = n.choice("direction", &directions)?;
        let mut activations = activations(n, defaults.repeat(reversed.len()))?;
        activations.truncate(defaults.len() * reversed.len());
        let declared = n.attribute::<i64>("hidden_size")?.map_or(hidden.clone(), Index::from);
        let hidden = g.same_size(hidden, &declared)?;
        let x = g.move_axis(x, batch_first.into(), 0);
        Ok(Self { n, x, width: &hidden * gates, hidden, reversed, batch_first, activations })
    }

    fn dtype(&self) -> DType {
        self.x.dtype().register()
    }

    fn state_shape(&self) -> [Index; 2] {
        [self.x.shape()[1].clone(), self.hidden.clone()]
    }

    /// One direction's slice of a value whose first axis runs over them.
    fn slice(&self, g: &mut Builder, value: &Value, direction: usize) -> Result<Value> {
        g.same_size(
            &value.shape()[sizes::axis(0, value.rank())?],
            &(self.reversed.len() as i64).into(),
        )?;
        Ok(g.row(value, &(direction as i64).into()))
    }

    /// One direction's slice of an optional input, whose default is zero.
    fn parameter(
        &self,
        g: &mut Builder,
        given: Option<&Value>,
        direction: usize,
        shape: &[Index],
    ) -> Result<Value> {
        let Some(given) = given else { return Ok(g.fill(self.dtype(), shape, 0.into())) };
        let slice = self.slice(g, given, direction)?;
        g.same_shape(slice.shape(), shape)?;
        Ok(g.cast(&slice, self.dtype()))
    }

    /// One direction's matrix from the input at `position`.
    fn matrix(&self, g: &mut Builder, position: usize, direction: usize) -> Result<Value> {
        let weights = self.n.input(position)?;
        same_type(&[&self.x, weights])?;
        g.same_size(&dims::<3>(weights)?[1], &self.width)?;
        self.slice(g, weights, direction)
    }

    fn biases(&self, g: &mut Builder, direction: usize) -> Result<Value> {
        self.parameter(g, self.n.optional(3)?, direction, &[&self.width * 2])
    }

    /// The product of every step's input with `weights`, plus the input's biases, plus the first
    /// `merged` of the hidden state's.
    fn project(
        &self,
        g: &mut Builder,
        product: Product,
        weights: &[Value],
        biases: &Value,
        merged: &Index,
    ) -> Result<Value> {
        let [steps, batch, features] = dims(&self.x)?;
        let rows = g.reshape(&self.x, &[steps * batch, features.clone()]);
        let products = product(g, &rows, weights)?;
        g.same_shape(products.shape(), &[steps * batch, self.width.clone()])?;
        let bias = g.compute(self.dtype(), std::slice::from_ref(&self.width), |i| {
            biases.at(i) + Expr::guard([merged - &i[0] - 1], biases.at(&[&i[0] + &self.width]), 0.0)
        });
        let biased =
            g.compute(self.dtype(), products.shape(), |i| products.at(i) + bias.at(&i[1..]));
        Ok(g.reshape(&biased, &replaced(self.x.shape(), 2, &self.width)))
    }

    /// The element of one gate, among several that lie side by side.
    fn gate(&self, gates: &Value, gate: i64, index: &[Index]) -> Expr {
        gates.broadcast_at(&replaced(index, 1, &self.hidden * gate + &index[1]))
    }

    fn state(&self, g: &mut Builder, element: impl FnOnce(&[Index]) -> Expr) -> Value {
        g.compute(self.dtype(), &self.state_shape(), element)
    }

    /// Gives the hidden state of every step, then each of the `states` after the last.
    fn run(
        &self,
        g: &mut Builder,
        states: usize,
        prepare: impl Fn(&mut Builder, usize) -> Result<Prepared>,
        cell: impl Fn(&mut Builder, Step) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let mut outputs = vec![Vec::new(); 1 + states];
        for direction in 0..self.reversed.len() {
            let initial =
                (0..states).map(|state| self.initial(g, state, direction)).try_collect()?;
            let prepared = prepare(g, direction)?;
            let Outcome { states, rows } = self.sweep(g, direction, initial, prepared, &cell)?;
            let in_order = directed(g, &rows[0], 0, self.reversed[direction]);
            outputs[0].push(g.unsqueeze(&in_order, 1));
            for (parts, state) in outputs[1..].iter_mut().zip(states) {
                parts.push(g.unsqueeze(state.tensor()?, 0));
            }
        }
        let join = |parts: &Vec<Value>| {
            let batch_axis = parts[0].rank() - 2;
            let joined = g.concat(&parts.iter().collect_vec(), batch_axis - 1)?;
            let joined =
                g.move_axis(&joined, batch_axis, if self.batch_first { 0 } else { batch_axis });
            Ok(g.cast(&joined, self.x.dtype()))
        };
        outputs.iter().map(join).collect()
    }

    fn initial(&self, g: &mut Builder, state: usize, direction: usize) -> Result<Item> {
        let mut given = self.n.optional(5 + state)?.cloned();
        if let Some(given) = &mut given {
            dims::<3>(given)?;
            *given = g.move_axis(given, self.batch_first.into(), 0);
        }
        let state = self.parameter(g, given.as_ref(), direction, &self.state_shape())?;
        Ok(Item::Tensor(self.state(g, |i| state.at(i))))
    }

    /// One direction's loop. Beyond its own length, a sequence keeps its states and gives zeros.
    fn sweep(
        &self,
        g: &mut Builder,
        direction: usize,
        initial: Vec<Item>,
        Prepared { projected, weights }: Prepared,
        cell: &impl Fn(&mut Builder, Step) -> Result<Vec<Value>>,
    ) -> Result<Outcome> {
        let [steps, batch, _] = dims(&self.x)?;
        if let Some(lengths) = self.n.optional(4)? {
            g.same_shape(lengths.shape(), std::slice::from_ref(batch))?;
        }
        let tensors = [projected].into_iter().chain(weights).map(Item::Tensor);
        let invariants = [self.n.item(4)].into_iter().chain(tensors).collect_vec();
        let each = self.activations.len() / self.reversed.len();
        let activations = &self.activations[direction * each..][..each];
        nest::sweep(g, steps, &initial, &invariants, &|g, trip, states, invariants| {
            let time = if self.reversed[direction] { steps - trip - 1 } else { trip.clone() };
            let (old, weights) = (Item::tensors(&states)?, Item::tensors(&invariants[2..])?);
            let projected = g.row(invariants[1].tensor()?, &time);
            let mut new = cell(g, Step { projected, states: old.clone(), weights, activations })?;
            let mut output = new[0].clone();
            if let Item::Tensor(lengths) = &invariants[0] {
                let running =
                    |i: &[Index]| Expr::index(&time).lt(lengths.at(&i[..1]).cast(DType::I64));
                output = self.state(g, |i| running(i).select(&output.at(i), 0.0));
                for (new, old) in new.iter_mut().zip(&old) {
                    *new = self.state(g, |i| running(i).select(&new.at(i), old.at(i)));
                }
            }
            Ok(Outcome { states: new.into_iter().map(Item::Tensor).collect(), rows: vec![output] })
        })
    }
}

fn hidden_size<'n>(n: &'n Node) -> Result<&'n Index> {
    Ok(&dims::<3>(n.input(2)?)?[2])
}

fn rnn(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let layer = Layer::new(g, n, hidden_size(n)?, 1, &["Tanh"])?;
    let prepare = |g: &mut Builder, direction| {
        let (input, biases) = (layer.matrix(g, 1, direction)?, layer.biases(g, direction)?);
        let projected = layer.project(g, &dense, &[input], &biases, &layer.width)?;
        Ok(Prepared { projected, weights: vec![layer.matrix(g, 2, direction)?] })
    };
    layer.run(g, 1, prepare, |g, Step { projected, states, weights, activations }| {
        let recurrent = dense(g, &states[0], &weights)?;
        Ok(vec![layer.state(g, |i| activations[0].of(projected.at(i) + recurrent.at(i)))])
    })
}

/// The gates are update, reset and candidate.
fn gru(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let layer = Layer::new(g, n, hidden_size(n)?, 3, &["Sigmoid", "Tanh"])?;
    let (hidden, resets_product) = (&layer.hidden, n.get("linear_before_reset", false)?);
    let prepare = |g: &mut Builder, direction| {
        let (input, biases) = (layer.matrix(g, 1, direction)?, layer.biases(g, direction)?);
        let recurrent = layer.matrix(g, 2, direction)?;
        let (merged, weights) = match resets_product {
            true => (hidden * 2, [recurrent, g.narrow(&biases, 0, &(hidden * 5), hidden)]),
            false => (
                hidden * 3,
                [(0, 2), (2, 1)].map(|(first, count)| {
                    g.narrow(&recurrent, 0, &(hidden * first), &(hidden * count))
                }),
            ),
        };
        let projected = layer.project(g, &dense, &[input], &biases, &merged)?;
        Ok(Prepared { projected, weights: weights.into() })
    };
    layer.run(g, 1, prepare, |g, Step { projected, states, weights, activations }| {
        let (old, recurrent) = (&states[0], dense(g, &states[0], &weights[..1])?);
        let gate = |gate, i: &[Index]| {
            activations[0].of(layer.gate(&projected, gate, i) + layer.gate(&recurrent, gate, i))
        };
        let remembered = if resets_product {
            layer.state(g, |i| gate(1, i) * (layer.gate(&recurrent, 2, i) + weights[1].at(&i[1..])))
        } else {
            let reset = layer.state(g, |i| gate(1, i) * old.at(i));
            dense(g, &reset, &weights[1..])?
        };
        Ok(vec![layer.state(g, |i| {
            let (update, candidate) =
                (gate(0, i), activations[1].of(layer.gate(&projected, 2, i) + remembered.at(i)));
            (-&update + 1.0) * candidate + update * old.at(i)
        })])
    })
}

fn lstm(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (input, recurrent) = (n.input(1)?, n.input(2)?);
    same_type(&[n.input(0)?, input, recurrent])?;
    dims::<3>(input)?;
    lstm_with(g, n, hidden_size(n)?, [&[input], &[recurrent]], &dense)
}

/// An LSTM with weights in any form. The first axis of each of the input's and the hidden state's
/// weights runs over the directions, and `product` is given one direction's slices. The attributes
/// and inputs 0 and 3 to 7 are those of `LSTM`. The gates are input, output, forget and candidate.
pub fn lstm_with(
    g: &mut Builder,
    n: &Node,
    hidden: &Index,
    [input, recurrent]: [&[&Value]; 2],
    product: Product,
) -> Result<Vec<Value>> {
    let layer = Layer::new(g, n, hidden, 4, &["Sigmoid", "Tanh", "Tanh"])?;
    let (peepholes, coupled) = (n.optional(7)?, n.get("input_forget", false)?);
    let prepare = |g: &mut Builder, direction| {
        let mut slices = |all: &[&Value]| {
            all.iter().map(|x| layer.slice(g, x, direction)).collect::<Result<Vec<_>>>()
        };
        let (input, mut weights) = (slices(input)?, slices(recurrent)?);
        weights.push(layer.parameter(g, peepholes, direction, &[&layer.hidden * 3])?);
        let biases = layer.biases(g, direction)?;
        Ok(Prepared {
            projected: layer.project(g, product, &input, &biases, &layer.width)?,
            weights,
        })
    };
    layer.run(g, 2, prepare, |g, Step { projected, states, weights, activations }| {
        let (peephole, weights) = weights.split_last().expect("the peepholes come last");
        let recurrent = product(g, &states[0], weights)?;
        g.same_shape(recurrent.shape(), projected.shape())?;
        let sums =
            g.compute(layer.dtype(), projected.shape(), |i| recurrent.at(i) + projected.at(i));
        let gate = |gate, cell: &Value, i: &[Index]| {
            let sum = layer.gate(&sums, gate, i);
            let peeped = peepholes.map(|_| &sum + layer.gate(peephole, gate, i) * cell.at(i));
            activations[0].of(peeped.unwrap_or(sum))
        };
        let cell = layer.state(g, |i| {
            let admitted = gate(0, &states[1], i);
            let kept = if coupled { -&admitted + 1.0 } else { gate(2, &states[1], i) };
            kept * states[1].at(i) + admitted * activations[1].of(layer.gate(&sums, 3, i))
        });
        let squash = Activation { clip: None, ..activations[2] };
        Ok(vec![layer.state(g, |i| gate(1, &cell, i) * squash.of(cell.at(i))), cell])
    })
}
