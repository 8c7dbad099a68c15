//! The text form of expressions. A subexpression that is used twice is named by a `let`, inside
//! the innermost `sum` or `with` whose variables it uses.

use super::{Expr, Kind};
use crate::{Binary, BufferId, DType, Scalar, Var};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::LazyCell;
use std::fmt;

impl Expr {
    /// The expression as text, with buffers called what `name` says.
    pub(crate) fn text(&self, name: &dyn Fn(BufferId) -> String) -> String {
        let nodes = self.nodes();
        let uses = nodes.iter().flat_map(|node| node.children()).map(Self::id).counts();
        let mut texts = FxHashMap::<usize, String>::default();
        let (mut unplaced, mut unused) = (Vec::new(), unused_names(&nodes, name));
        for &node in &nodes {
            let lets = take_lets(&mut unplaced, node.binders());
            let mut text = node.spell(name, &|child| &texts[&child.id()], &lets);
            if !node.children().is_empty() && uses.get(&node.id()).is_some_and(|&count| count > 1) {
                let named = unused.next().expect("the names never end");
                unplaced.push((node, format!("let {named} = {text}; ")));
                text = named;
            }
            texts.insert(node.id(), text);
        }
        unplaced.into_iter().map(|(_, text)| text).collect::<String>() + &texts[&self.id()]
    }

    /// This node as text, given that of its children and the `lets` that open its body.
    fn spell<'a>(
        &self,
        name: &dyn Fn(BufferId) -> String,
        text: &dyn Fn(&Self) -> &'a str,
        lets: &str,
    ) -> String {
        let call = |function: &str| {
            format!(
                "{}({})",
                function.to_lowercase(),
                self.children().into_iter().map(text).join(", ")
            )
        };
        match self.kind() {
            Kind::Const(value) => literal(*value),
            Kind::Index(index) => format!("index({index})"),
            Kind::Load(buffer, index) => format!("{}{index:?}", name(*buffer)),
            Kind::Unary(op, _) => call(&format!("{op:?}")),
            Kind::Binary(op, a, b) => match symbol(*op) {
                Some(symbol) => format!("({} {symbol} {})", text(a), text(b)),
                None => call(&format!("{op:?}")),
            },
            Kind::Fma(..) => call("fma"),
            Kind::Select(..) => call("select"),
            Kind::Cast(dtype, _) => call(&dtype.to_string()),
            Kind::Bitcast(_) => call(&format!("bits_as_{}", self.dtype())),
            Kind::Guard { inside, then, otherwise } => {
                let inside = inside.iter().map(|index| format!("{index} >= 0")).join(" and ");
                format!("(if {inside} then {} else {})", text(then), text(otherwise))
            }
            Kind::Lookup { var, position, body } => {
                format!("(with {} = {}: {lets}{})", var.declaration(), text(position), text(body))
            }
            Kind::Reduce { op, axes, term } => {
                let op = if *op == Binary::Add { "sum".into() } else { format!("{op:?}") };
                let axes = axes.iter().map(Var::declaration).join(", ");
                format!("{}({axes}: {lets}{})", op.to_lowercase(), text(term))
            }
        }
    }
}

/// `t0`, `t1` and so on, without those that a buffer or a variable in `nodes` is called.
fn unused_names<'a>(
    nodes: &'a [&Expr],
    name: &'a dyn Fn(BufferId) -> String,
) -> impl Iterator<Item = String> + 'a {
    let used = LazyCell::new(move || {
        let buffers = nodes.iter().filter_map(|node| node.as_load()).map(|(id, _)| id).unique();
        let mut used: FxHashSet<_> = buffers.map(name).collect();
        for index in nodes.iter().flat_map(|node| node.indices()) {
            index.for_each_var(|var| {
                used.extend(var.name().starts_with('t').then(|| var.to_string()))
            });
        }
        used
    });
    (0..).map(|number| format!("t{number}")).filter(move |name| !used.contains(name))
}

/// Removes the definitions of those nodes that use one of `vars`, and joins them.
fn take_lets(unplaced: &mut Vec<(&Expr, String)>, vars: &[Var]) -> String {
    let bound = unplaced.extract_if(.., |(node, _)| vars.iter().any(|var| node.mentions(var)));
    bound.map(|(_, text)| text).collect()
}

impl Var {
    /// An axis with its extent, as `i < n`.
    pub fn declaration(&self) -> String {
        format!("{self} < {}", self.extent())
    }
}

/// Text that reads back as the same bits, though a fraction with no suffix is read as a `float64`.
fn literal(value: Scalar) -> String {
    let (dtype, text, number) = (value.dtype(), value.to_string(), value.to_f64());
    let is_read_as = |number: f64| Scalar::float(dtype, number) == value;
    match dtype {
        _ if number.is_nan() && !is_read_as(f64::NAN) => {
            format!("bits_as_{dtype}({:#x}u{})", value.bits(), dtype.bits())
        }
        DType::F64 if !number.is_finite() => format!("{dtype}({number})"),
        DType::F32 if !text.parse().is_ok_and(is_read_as) => text + "f32",
        _ => text,
    }
}

fn symbol(op: Binary) -> Option<&'static str> {
    Some(match op {
        Binary::Add => "+",
        Binary::Sub => "-",
        Binary::Mul => "*",
        Binary::Div => "/",
        Binary::Rem => "%",
        Binary::And => "&",
        Binary::Or => "|",
        Binary::Xor => "^",
        Binary::Shl => "<<",
        Binary::Shr => ">>",
        Binary::Eq => "==",
        Binary::Lt => "<",
        Binary::Le => "<=",
        _ => return None,
    })
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text(&|buffer| format!("b{}", buffer.0)))
    }
}

#[cfg(test)]
mod tests {
    use crate::{BufferId, DType, Expr};

    #[test]
    fn a_let_stands_inside_the_sum_whose_axis_it_uses() {
        let load = |id, index| Expr::load(BufferId(id), DType::F32, index);
        let scale = load(1, Vec::new()).sqrt();
        let total = Expr::sum(&[4.into()], |r| {
            let scaled = load(0, r.to_vec()) * &scale;
            &scaled * &scaled
        });
        assert_eq!(
            format!("{:?}", total + scale),
            "let t0 = sqrt(b1[]); (sum(r0 < 4: let t1 = (b0[r0] * t0); (t1 * t1)) + t0)"
        );
    }
}
