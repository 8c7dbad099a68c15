//! `Einsum`, as contractions of two operands at a time.

use super::prelude::*;
use std::collections::BTreeMap;

pub const OPERATORS: &[Operator] = &[op("Einsum", 12, einsum)];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Label {
    /// An axis under an ellipsis, counted back from zero at its end.
    Elided(isize),
    Letter(char),
}

/// An operand, with a label for each axis.
struct Factor {
    value: Value,
    labels: Vec<Label>,
}

type Sizes = BTreeMap<Label, Index>;

/// The labels of one term, in which an ellipsis stands for `elided(letters)` axes.
fn parse(term: &str, elided: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let (front, back) = term.split_once("...").unwrap_or((term, ""));
    let letters = front.chars().chain(back.chars());
    ensure!(letters.clone().all(|c| c.is_ascii_alphabetic()), "cannot read the term {term:?}");
    let count = if term.contains("...") { elided(letters.count()) as isize } else { 0 };
    let [front, back] = [front, back].map(|part| part.chars().map(Label::Letter));
    Ok(front.chain((-count..0).map(Label::Elided)).chain(back).collect())
}

fn einsum(g: &mut Builder, n: &Node) -> Result<Value> {
    let (operands, equation) = (n.variadic()?, n.required::<&str>("equation")?.replace(' ', ""));
    let (terms, result) =
        equation.split_once("->").map_or((&*equation, None), |(a, b)| (a, Some(b)));
    ensure!(terms.split(',').count() == operands.len(), "there must be a term for each input");
    let (mut factors, mut sizes) = (Vec::new(), Sizes::new());
    for (term, &value) in terms.split(',').zip(&operands) {
        let labels = parse(term, |letters| value.rank().saturating_sub(letters))?;
        ensure!(labels.len() == value.rank(), "the term {term:?} does not fit its input's rank");
        for (label, size) in labels.iter().zip(value.shape()) {
            let known = sizes.entry(*label).or_insert(1.into());
            *known = g.broadcast_shape([known, size].map(std::slice::from_ref)).remove(0);
        }
        factors.push(Factor { value: value.clone(), labels });
    }
    for factor in &mut factors {
        factor.value = g.stretch(&factor.value, &shape(&factor.labels, &sizes))?;
    }
    let output = output_labels(result, &factors, &sizes)?;
    // Each operand in turn is contracted with the product so far, over the labels that end there.
    let mut product = None;
    for (position, factor) in factors.iter().enumerate() {
        let later = factors[position + 1..].iter().flat_map(|factor| &factor.labels);
        let pair = product.iter().chain([factor]).collect_vec();
        let own = pair.iter().flat_map(|factor| &factor.labels).unique();
        let needed = output.iter().chain(later).collect_vec();
        let kept = match position + 1 == factors.len() {
            true => output.clone(),
            false => own.filter(|label| needed.contains(label)).copied().collect(),
        };
        product = Some(contract(g, &pair, kept, &sizes)?);
    }
    Ok(g.cast(&product.expect("there is an input").value, operands[0].dtype()))
}

fn output_labels(term: Option<&str>, factors: &[Factor], sizes: &Sizes) -> Result<Vec<Label>> {
    let is_elided = |label: &&Label| matches!(label, Label::Elided(_));
    let Some(term) = term else {
        let uses = factors.iter().flat_map(|factor| &factor.labels).counts();
        return Ok(sizes
            .keys()
            .filter(|label| is_elided(label) || uses[label] == 1)
            .copied()
            .collect());
    };
    let labels = parse(term, |_| sizes.keys().filter(is_elided).count())?;
    let fits = labels.iter().all_unique() && labels.iter().all(|label| sizes.contains_key(label));
    ensure!(fits, "the output {term:?} must have distinct labels from the inputs");
    Ok(labels)
}

fn shape(labels: &[Label], sizes: &Sizes) -> Vec<Index> {
    labels.iter().map(|label| sizes[label].clone()).collect()
}

/// The product of `factors`, summed over every label that is not `kept`.
fn contract(
    g: &mut Builder,
    factors: &[&Factor],
    kept: Vec<Label>,
    sizes: &Sizes,
) -> Result<Factor> {
    let labels = factors.iter().flat_map(|factor| &factor.labels).unique();
    let summed = labels.filter(|label| !kept.contains(label)).copied().collect_vec();
    let dtype = factors[0].value.dtype().register();
    ensure!(dtype != DType::Bool, "the inputs must hold numbers");
    sizes::check_limits(&shape(&kept, sizes))?;
    let value = g.compute(dtype, &shape(&kept, sizes), |i| {
        Expr::sum(&shape(&summed, sizes), |r| {
            let labels = kept.iter().chain(&summed).copied();
            let index: Sizes = labels.zip(i.iter().chain(r).cloned()).collect();
            let loads = factors.iter().map(|x| x.value.broadcast_at(&shape(&x.labels, &index)));
            loads.reduce(|a, b| a * b).expect("there is a factor")
        })
    });
    Ok(Factor { value, labels: kept })
}
