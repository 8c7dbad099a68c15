//! Products with constant weights by Winograd's inner product, for processors whose adders would
//! otherwise stand idle.
//!
//! `(a + d)(b + c)` is `ac + bd` but for `ab`, which belongs to a row, and `cd`, which belongs to a
//! column. So [two multiplies and two adds](Expr::crossed) do the work of three multiplies.
//!
//! That is accurate only if inputs and weights are of a size, so both are [balanced](balance) first.
//! Rows never mix. One that is huge or not finite stops the run with `IMPRECISE`.

mod balance;
mod product;

use crate::build::Table;
use crate::graph::Graph;
use crate::plan::Groups;
use crate::{Algorithms, Goal};
use balance::Scale;
use product::Product;
use tensor_ir::{Binary, BufferId, Expr, Index, Substitution, Var};

/// The most that a row's results may typically be. They are off by a ten-millionth of that, even
/// those that the row's large inputs have no part in.
const GREATEST_RESULT: f64 = 65_536.0;

/// Adds the stages that prepare each row to the kernel of its product.
pub(crate) fn rewrite(graph: &mut Graph, groups: &mut Groups, goal: Goal) {
    for id in graph.prune().into_iter().filter(|_| goal.algorithms != Algorithms::Direct) {
        let product = Product::recognise(graph, id).filter(|_| !groups.contains_key(&id));
        if let Some(product) = product.filter(|it| goal.knobs.flag(it, it.pays(goal.machine))) {
            graph.label_as(id);
            groups.extend(cross(graph, &product).map(|member| (member, id)));
        }
    }
}

/// Redefines the product's node, and returns the new nodes that belong in its kernel.
fn cross(graph: &mut Graph, product: &Product) -> [BufferId; 4] {
    let Product { stage, left, right, row, columns, taps, third, step, .. } = product;
    let (row, summed) =
        (std::slice::from_ref(row), [&taps[..], std::slice::from_ref(step)].concat());
    let depth = [&taps[..], &[third.clone(), step.clone()]].concat();

    let signs = graph.constant(product.signs()).at(&[third.into(), step.into()]);
    let channel = Scale::new(graph, &depth, columns, right, |unit| unit * signs);
    let (left, right) = (left * channel.unit.at, right * channel.inverse.at);
    let of_column = Scale::new(graph, columns, &depth, &right, |unit| unit);
    let greatest = GREATEST_RESULT / (product.depth() as f64).sqrt();
    let of_row = Scale::new(graph, row, &depth, &left, |unit| unit.lt(greatest).vouch_for(unit));

    let inputs = Table::new(graph, &[row, &depth].concat(), &(left * of_row.inverse.at));
    let weights = right * of_column.inverse.at;
    let [inputs_thirds, weights] = [&inputs.at, &weights].map(|side| thirds(side, third));
    let excess = |[a, b, _]: &[Expr; 3]| Expr::reduce_over(Binary::Add, summed.clone(), a * b);
    let row_excess = Table::new(graph, row, &excess(&inputs_thirds));
    let column_excess = Table::new(graph, columns, &excess(&weights));

    let total = Expr::reduce_over(Binary::Add, summed, Expr::crossed(&inputs_thirds, &weights));
    let total = (total - column_excess.at - row_excess.at) * of_column.unit.at * of_row.unit.at;
    graph.set_stage(stage.buffer, stage.with_reduction(&total));
    [of_row.unit.id, of_row.inverse.id, inputs.id, row_excess.id]
}

fn thirds(side: &Expr, third: &Var) -> [Expr; 3] {
    [0, 1, 2].map(|n| Substitution::of([(third.clone(), Index::from(n))]).apply(side))
}
