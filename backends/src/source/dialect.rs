//! What the printer needs to be told of a language.

use super::c::operators::{self, type_name};
use tensor_ir::loops::{Action, Function, Memory, SubgroupOp};
use tensor_ir::{Binary, DType, IndexOp, Scalar, Unary};

/// One element of a memory.
pub struct Element<'a> {
    pub memory: &'a Memory,
    /// The name that [`Dialect::memory`] was given.
    pub name: &'a str,
    /// An index, in elements.
    pub at: &'a str,
}

/// Each method gives an expression unless it says otherwise, and statements lack their semicolon.
/// The defaults are C's.
///
/// An operand is a name or is in parentheses, so it may stand anywhere, any number of times. An
/// index is a sum of products. A `dtype` is the type of the operands, and operations mean what
/// [`Scalar`] says.
pub trait Dialect {
    /// The type of indices.
    const INDEX: DType;
    /// What the names of indices start with.
    const INDEX_LETTER: char = 'i';

    /// The numbers of consecutive elements that [`Self::group`] is asked about, largest first.
    const GROUPS: &[i64] = &[];

    /// A statement that declares `name` with a value.
    fn declaration(&self, name: &str, dtype: DType, _is_mutable: bool, value: &str) -> String {
        format!("{} {name} = {value}", type_name(dtype))
    }

    fn literal(&self, value: Scalar) -> String {
        operators::literal(value)
    }

    fn unary(&self, op: Unary, dtype: DType, a: &str) -> String {
        operators::unary(op, dtype, a)
    }

    fn binary(&self, op: Binary, dtype: DType, a: &str, b: &str) -> String {
        operators::binary(op, dtype, a, b)
    }

    fn fma(&self, dtype: DType, a: &str, b: &str, c: &str) -> String {
        operators::math("fma", dtype, &[a, b, c])
    }

    fn select(&self, condition: &str, then: &str, otherwise: &str) -> String {
        format!("{condition} ? {then} : {otherwise}")
    }

    fn convert(&self, from: DType, to: DType, a: &str) -> String {
        operators::convert(from, to, a)
    }

    fn bitcast(&self, from: DType, to: DType, a: &str) -> String {
        operators::bitcast(from, to, a)
    }

    /// A coefficient of an index, without its sign.
    fn magnitude(&self, value: u64) -> String {
        value.to_string()
    }

    /// An index that is an operand, in a form that compares as a signed number.
    fn signed(&self, index: &str) -> String {
        index.into()
    }

    /// An operation on two indices, in a form that can be a factor. A divisor is positive. Dividends
    /// that cannot be negative go to [`Self::divide`] instead.
    fn index_op(&self, op: IndexOp, a: &str, b: &str) -> String;

    /// A quotient or a remainder of operands that are not negative, in a form that can be a factor.
    fn divide(&self, a: &str, operator: char, b: &str) -> String {
        format!("({a} {operator} {b})")
    }

    /// The number of the task, as an index.
    fn task(&self) -> String;

    /// The number of the thread in a GPU's block, as an index.
    fn thread(&self) -> String {
        "0".into()
    }

    /// An `I64` position as an index. One that does not fit must stay out of every range.
    fn position(&self, value: &str) -> String {
        self.convert(DType::I64, Self::INDEX, value)
    }

    /// The size at this position of [`Function::sizes`], as an index.
    fn size(&self, function: &Function, position: usize) -> String;

    /// A statement that declares `name` for a memory, unless the function's head does. A memory in
    /// scratch space has an `offset`, which is an index in bytes.
    fn memory(&self, name: &str, memory: &Memory, offset: Option<&str>) -> Option<String>;
    /// The group with this `number`, if the memory `name` is better seen as groups of `width` elements.
    /// It then stands for the memory in an [`Element`].
    fn group(&self, _name: &str, _memory: &Memory, _width: i64, _number: &str) -> Option<String> {
        None
    }
    /// Widens to the register type.
    fn load(&self, from: Element) -> String;
    /// A statement that narrows to the memory's type.
    fn store(&self, to: Element, value: &str) -> String;

    /// The statement that runs when an `I64` `position` lies outside `0..extent`, an index. If it
    /// does not leave the function, it must give the mutable index `var` a harmless value.
    fn fault(&self, var: &str, position: &str, extent: &str) -> String;

    /// The statement for a barrier, if the language has blocks of threads.
    fn barrier(&self) -> Option<String> {
        None
    }

    /// The statement that sets the mutable `results`, if the language has this operation.
    fn subgroup(
        &self,
        _op: SubgroupOp,
        _operands: &[String],
        _results: &[String],
    ) -> Option<String> {
        None
    }

    /// The expression or statement for an action of a procedure, if the language has procedures.
    /// Its operands are indices.
    fn control(&self, _action: Action, _operands: &[String]) -> Option<String> {
        None
    }
}
