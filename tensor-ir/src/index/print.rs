//! The text form of indices.

use super::{Atom, Index, IndexOp, Var};
use itertools::Itertools;
use std::fmt::{self, Display, Formatter};

impl Display for Var {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Display for Atom {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (op, [a, b]) = match self {
            Self::Var(var) => return var.fmt(f),
            Self::Op(op, operands) => (op, &**operands),
        };
        let tight = |index: &Index| {
            let bare = index.as_constant().is_some() || index.as_var().is_some();
            if bare { index.to_string() } else { format!("({index})") }
        };
        match op {
            IndexOp::Div => write!(f, "({}/{})", tight(a), tight(b)),
            IndexOp::Mod => write!(f, "({}%{})", tight(a), tight(b)),
            IndexOp::Min => write!(f, "min({a}, {b})"),
            IndexOp::Max => write!(f, "max({a}, {b})"),
        }
    }
}

impl Display for Index {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let sign = |value: i64| if value < 0 { " - " } else { " + " };
        for (position, term) in self.terms().iter().enumerate() {
            match position {
                0 if term.coefficient < 0 => f.write_str("-")?,
                0 => {}
                _ => f.write_str(sign(term.coefficient))?,
            }
            if term.coefficient.unsigned_abs() != 1 {
                write!(f, "{}*", term.coefficient.unsigned_abs())?;
            }
            write!(f, "{}", term.factors.iter().format("*"))?;
        }
        match self.offset {
            offset if self.terms.is_none() => write!(f, "{offset}"),
            0 => Ok(()),
            offset => write!(f, "{}{}", sign(offset), offset.unsigned_abs()),
        }
    }
}

impl fmt::Debug for Var {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}
