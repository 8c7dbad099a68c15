//! One step of a training optimiser. The inputs are a learning rate, the number of earlier steps,
//! then all the parameters, all their gradients, and all of each kind of accumulator.

use super::prelude::*;

const TRAINING: &str = "ai.onnx.preview.training";

pub const OPERATORS: &[Operator] = &[
    multi("Adagrad", 1, adagrad).domain(TRAINING),
    multi("Adam", 1, adam).domain(TRAINING),
    multi("Momentum", 1, momentum).domain(TRAINING),
];

/// One element of a parameter and what goes with it, all in one type.
struct Element {
    rate: Expr,
    step: Expr,
    parameter: Expr,
    /// With the regularising term.
    gradient: Expr,
    accumulators: Vec<Expr>,
}

/// `update` gives the new parameter and accumulators, `N` in all.
fn optimise<const N: usize>(
    g: &mut Builder,
    n: &Node,
    update: impl Fn(Element) -> [Expr; N],
) -> Result<Vec<Value>> {
    let (rate, step) = (g.single(n.input(0)?)?, g.single(n.input(1)?)?);
    let (given, norm) = (n.inputs.len() - 2, n.get("norm_coefficient", 0.0)?);
    ensure!(given % (N + 1) == 0, "each parameter needs {} inputs", N + 1);
    let count = given / (N + 1);
    let output = |(kind, parameter): (usize, usize)| {
        let inputs: Vec<_> = (2 + parameter..)
            .step_by(count)
            .take(N + 1)
            .map(|at| n.float_input(at))
            .try_collect()?;
        same_type(&inputs)?;
        let (dtype, shape) = (inputs[0].dtype(), inputs[0].shape());
        let inputs: Vec<_> = inputs.iter().map(|input| g.stretch(input, shape)).try_collect()?;
        Ok(g.compute(dtype, shape, |i| {
            let mut elements = inputs.iter().map(|input| input.broadcast_at(i)).collect_vec();
            let (accumulators, parameter) = (elements.split_off(2), elements[0].clone());
            let [rate, step] = [&rate, &step].map(|x| x.cast(parameter.dtype()));
            let gradient = &parameter * norm + &elements[1];
            update(Element { rate, step, parameter, gradient, accumulators })[kind].clone()
        }))
    };
    (0..N).cartesian_product(0..count).map(output).collect()
}

fn adagrad(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (decay, epsilon) = (n.get("decay_factor", 0.0)?, n.get("epsilon", 1e-6)?);
    optimise(g, n, |Element { rate, step, parameter, gradient, accumulators }| {
        let squares = &gradient * &gradient + &accumulators[0];
        [parameter - rate / (step * decay + 1.0) * gradient / (squares.sqrt() + epsilon), squares]
    })
}

fn adam(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (alpha, beta) = (n.get("alpha", 0.9)?, n.get("beta", 0.999)?);
    let (epsilon, decay) = (n.get("epsilon", 1e-6)?, n.get("norm_coefficient_post", 0.0)?);
    optimise(g, n, |Element { rate, step, parameter, gradient, accumulators }| {
        let mean = &accumulators[0] * alpha + &gradient * (1.0 - alpha);
        let squares = &accumulators[1] * beta + &gradient * &gradient * (1.0 - beta);
        let warmed = |factor| -step.like(factor).pow(&step) + 1.0;
        let rate = step.gt(0).select(&(&rate * warmed(beta).sqrt() / warmed(alpha)), &rate);
        [(parameter - rate * &mean / (squares.sqrt() + epsilon)) * (1.0 - decay), mean, squares]
    })
}

fn momentum(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (alpha, beta) = (n.required::<f64>("alpha")?, n.required("beta")?);
    let nesterov = n.choice("mode", &[("standard", false), ("nesterov", true)])?;
    optimise(g, n, |Element { rate, step, parameter, gradient, accumulators }| {
        let velocity =
            &accumulators[0] * alpha + step.gt(0).select(&step.like(beta), 1.0) * &gradient;
        let direction = if nesterov { gradient + &velocity * alpha } else { velocity.clone() };
        [parameter - rate * direction, velocity]
    })
}
