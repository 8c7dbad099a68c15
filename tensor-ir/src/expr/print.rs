//! The text form of expressions. A subexpression that is used twice is named by a `let`.

use super::{Expr, Kind};
use crate::{Binary, BufferId, Var};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::fmt;

impl Expr {
    /// The expression as text, with buffers called what `name` says.
    pub fn text(&self, name: &dyn Fn(BufferId) -> String) -> String {
        let nodes = self.nodes();
        let uses = nodes.iter().flat_map(|node| node.children()).map(Self::id).counts();
        let mut texts = FxHashMap::<usize, String>::default();
        let mut lets = Vec::new();
        for node in nodes {
            let mut text = node.spell(name, &|child| &texts[&child.id()]);
            if !node.children().is_empty() && uses.get(&node.id()).is_some_and(|&count| count > 1) {
                lets.push(format!("let t{} = {text}; ", lets.len()));
                text = format!("t{}", lets.len() - 1);
            }
            texts.insert(node.id(), text);
        }
        lets.concat() + &texts[&self.id()]
    }

    fn spell<'a>(
        &self,
        name: &dyn Fn(BufferId) -> String,
        text: &dyn Fn(&Self) -> &'a str,
    ) -> String {
        let call = |function: &str| {
            format!(
                "{}({})",
                function.to_lowercase(),
                self.children().into_iter().map(text).join(", ")
            )
        };
        match self.kind() {
            Kind::Const(value) => value.to_string(),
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
                format!("(with {} = {}: {})", var.declaration(), text(position), text(body))
            }
            Kind::Reduce { op, axes, term } => {
                let op = if *op == Binary::Add { "sum".into() } else { format!("{op:?}") };
                let axes = axes.iter().map(Var::declaration).join(", ");
                format!("{}({axes}: {})", op.to_lowercase(), text(term))
            }
        }
    }
}

impl Var {
    /// An axis with its extent, as `i < n`.
    pub fn declaration(&self) -> String {
        format!("{self} < {}", self.extent())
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
