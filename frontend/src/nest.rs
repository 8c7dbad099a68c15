//! Branches and loops, as calls of nested graphs.
//!
//! A nested graph takes what it reads from outside as its last inputs, except for values that are
//! known in advance, which it copies.

use crate::builder::Builder;
use crate::error::{Result, ensure};
use crate::layout::{Boundary, Layout, varying};
use crate::scope::Item;
use crate::sequence::{Members, Packed, Sequence};
use graph::Value;
use itertools::Itertools;
use tensor_ir::plan::Call;
use tensor_ir::{DType, Index, Var};

/// A nested graph under construction.
struct Nest<'o> {
    outer: &'o Builder,
    g: Builder,
    /// The outer values that it takes as invariant inputs.
    passed: Vec<Value>,
}

impl<'o> Nest<'o> {
    fn new(outer: &'o Builder) -> Self {
        Self { outer, g: outer.nested(), passed: Vec::new() }
    }

    /// Brings in `items` and the counters of the loops around. No input may be declared after this.
    fn capture(&mut self, items: &[Item]) -> Vec<Item> {
        for counter in &self.outer.counters {
            let counter = self.value(counter);
            self.g.counters.push(counter);
        }
        items.iter().map(|item| self.item(item)).collect()
    }

    fn value(&mut self, value: &Value) -> Value {
        self.g.copy_known(self.outer, value).unwrap_or_else(|| {
            self.passed.push(value.clone());
            self.g.input_from(self.outer, value)
        })
    }

    fn item(&mut self, item: &Item) -> Item {
        match item {
            Item::Tensor(value) => Item::Tensor(self.value(value)),
            Item::Sequence(Sequence { dtype, members }) => {
                let members = match members {
                    Members::Listed(list) => {
                        Members::Listed(list.iter().map(|x| self.value(x)).collect())
                    }
                    Members::Packed(Packed { data, shapes, shared }) => Members::Packed(Packed {
                        data: self.value(data),
                        shapes: self.value(shapes),
                        shared: shared.clone(),
                    }),
                };
                Item::Sequence(Sequence { dtype: *dtype, members })
            }
            Item::Absent => Item::Absent,
        }
    }

    /// Declares inputs that carry items of these layouts.
    fn receive(&mut self, layouts: &[Layout]) -> Vec<Item> {
        let (types, binds) = declare(layouts);
        binds.iter().for_each(|size| self.g.bind(size));
        assemble(layouts, &mut types.iter().map(|(dtype, shape)| self.g.input("", *dtype, shape)))
    }

    fn give(&mut self, layouts: &[Layout], items: &[Item]) -> Result<()> {
        split(&mut self.g, layouts, items)?.iter().for_each(|value| self.g.output("", value));
        Ok(())
    }
}

fn declare(layouts: &[Layout]) -> (Vec<(DType, Vec<Index>)>, Vec<Var>) {
    let mut binds = Vec::new();
    (layouts.iter().flat_map(|layout| layout.declare(&mut binds)).collect(), binds)
}

fn split(g: &mut Builder, layouts: &[Layout], items: &[Item]) -> Result<Vec<Value>> {
    layouts.iter().zip(items).map(|(layout, item)| layout.split(g, item)).flatten_ok().collect()
}

fn assemble(layouts: &[Layout], values: &mut impl Iterator<Item = Value>) -> Vec<Item> {
    layouts.iter().map(|layout| layout.assemble(values)).collect()
}

impl Boundary {
    fn layouts(&self, items: &[Item]) -> Result<Vec<Layout>> {
        items.iter().map(|item| self.layout(item)).collect()
    }

    /// Widens `layouts` to fit `items` too.
    fn join(&self, layouts: &[Layout], items: &[Item]) -> Result<Vec<Layout>> {
        ensure!(
            layouts.len() == items.len(),
            "a subgraph gives {} values, not {}",
            items.len(),
            layouts.len()
        );
        layouts.iter().zip(items).map(|(layout, item)| layout.join(&self.layout(item)?)).collect()
    }
}

/// Chooses as the model runs. `branch` builds the side for each value of the condition.
pub fn choose(
    g: &mut Builder,
    condition: &Value,
    captures: &[Item],
    branch: impl Fn(&mut Builder, bool, &[Item]) -> Result<Vec<Item>>,
) -> Result<Vec<Item>> {
    let boundary = Boundary::now();
    let side = |taken| {
        let mut nest = Nest::new(g);
        let captures = nest.capture(captures);
        branch(&mut nest.g, taken, &captures).map(|items| (nest, items))
    };
    let ((mut then, if_true), (mut otherwise, if_false)) = (side(true)?, side(false)?);
    let layouts = boundary.join(&boundary.layouts(&if_true)?, &if_false)?;
    then.give(&layouts, &if_true)?;
    otherwise.give(&layouts, &if_false)?;
    let inputs = [vec![condition.clone()], then.passed].concat();
    let call =
        Call::If { then: Box::new(then.g.finish()), otherwise: Box::new(otherwise.g.finish()) };
    let (results, binds) = declare(&layouts);
    Ok(assemble(&layouts, &mut g.call(call, &inputs, &results, binds).into_iter()))
}

/// A loop, with the `int64` limit on its trips and the boolean that lets it start.
pub struct Loop<'a> {
    pub limit: Value,
    pub start: Value,
    pub states: &'a [Item],
    pub invariants: &'a [Item],
}

/// What an iteration gives, or what a whole loop does.
pub struct Outcome {
    pub states: Vec<Item>,
    /// One iteration's values, or those of all along a new first axis.
    pub rows: Vec<Value>,
}

/// Builds an iteration from its number, the states and the invariants.
pub type Body<'a, Number, Gives> =
    dyn Fn(&mut Builder, &Number, Vec<Item>, &[Item]) -> Result<Gives> + 'a;

impl Loop<'_> {
    /// `body` also gives the scalar that says whether to go on. It is built again for as long as it
    /// shows that more of the states' sizes vary.
    pub fn build(&self, g: &mut Builder, body: &Body<Value, (Value, Outcome)>) -> Result<Outcome> {
        let boundary = Boundary::now();
        let mut layouts = boundary.layouts(self.states)?;
        let (mut nest, going, Outcome { states, rows }) = loop {
            let mut nest = Nest::new(g);
            let counter = nest.g.input("", DType::I64, &[]);
            nest.g.input("", DType::Bool, &[]);
            nest.g.counters.push(counter.clone());
            let states = nest.receive(&layouts);
            let invariants = nest.capture(self.invariants);
            let (going, outcome) = body(&mut nest.g, &counter, states, &invariants)?;
            match boundary.join(&layouts, &outcome.states)? {
                settled if settled == layouts => break (nest, going, outcome),
                wider => layouts = wider,
            }
        };
        nest.g.output("", &going);
        nest.give(&layouts, &states)?;
        rows.iter().for_each(|row| nest.g.output("", row));
        let (passed, body) = (nest.passed, Box::new(nest.g.finish()));

        let initial = split(g, &layouts, self.states)?;
        let call = Call::Loop { body, carried: initial.len() };
        let inputs = [vec![self.limit.clone(), self.start.clone()], initial, passed].concat();
        let (mut results, mut binds) = declare(&layouts);
        let never_stops = [&self.start, &going].iter().all(|x| x.uniform() == Some(true.into()));
        let trips = match g.known(&self.limit) {
            Some(limit) if never_stops => limit[0].greater(0),
            // With nothing stacked, no result could bind the count.
            _ if rows.is_empty() => Index::default(),
            _ => varying(&mut binds),
        };
        for row in rows {
            let (dtype, shape) = boundary.layout(&Item::Tensor(row))?.declare(&mut binds).remove(0);
            results.push((dtype, [vec![trips.clone()], shape].concat()));
        }
        let mut values = g.call(call, &inputs, &results, binds).into_iter();
        Ok(Outcome { states: assemble(&layouts, &mut values), rows: values.collect() })
    }
}

/// Runs `body` for each index below `length`.
pub fn sweep(
    g: &mut Builder,
    length: &Index,
    states: &[Item],
    invariants: &[Item],
    body: &Body<Index, Outcome>,
) -> Result<Outcome> {
    let always = |g: &mut Builder| g.fill(DType::Bool, &[], true.into());
    let (limit, start) = (g.sizes(DType::I64, &[], vec![length.clone()]), always(g));
    Loop { limit, start, states, invariants }.build(g, &|g, counter, states, invariants| {
        // Read as a size, the counter keeps the body's loads affine.
        let step = g.indices(counter)?.remove(0);
        Ok((always(g), body(g, &step, states, invariants)?))
    })
}
