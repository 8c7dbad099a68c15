//! C as a dialect, for a kernel or for a procedure.

use super::operators::{type_name, unsigned};
use crate::source::dialect::{Dialect, Element};
use crate::source::print::operand;
use itertools::Itertools;
use std::iter;
use tensor_ir::loops::{Action, Function, Memory, Place, Signature, Symbol, Unit, Word};
use tensor_ir::{DType, IndexOp};

pub struct C<'a> {
    pub unit: &'a Unit,
    /// A procedure's. Its parameters are `p0`, `p1` and so on.
    pub signature: Option<&'a Signature>,
}

impl Dialect for C<'_> {
    /// Unsigned, so that no size can make an index overflow.
    const INDEX: DType = DType::U64;

    fn magnitude(&self, value: u64) -> String {
        if i32::try_from(value).is_ok() { value.to_string() } else { format!("{value}ull") }
    }

    fn signed(&self, index: &str) -> String {
        format!("(int64_t){index}")
    }

    fn index_op(&self, op: IndexOp, a: &str, b: &str) -> String {
        format!("tw_{}({a}, {b})", format!("{op:?}").to_lowercase())
    }

    fn task(&self) -> String {
        "task".into()
    }

    fn size(&self, function: &Function, position: usize) -> String {
        match self.signature {
            Some(signature) => taken(signature.parameters[position], &format!("p{position}")),
            None => format!("arguments[{}]", function.parameters + position),
        }
    }

    fn memory(&self, name: &str, memory: &Memory, offset: Option<&str>) -> Option<String> {
        let start = match memory.place {
            Place::Parameter(word) => given(BYTES, &format!("arguments[{word}]")),
            Place::Shared(_) | Place::Private(_) => unreachable!("a CPU has no block of threads"),
            Place::Scratch(_) => format!("scratch + {}", operand(offset?)),
        };
        Some(format!("unsigned char *{name} = {start}"))
    }

    fn load(&self, Element { memory, name, at }: Element) -> String {
        match memory.dtype {
            DType::Bool => format!("tw_load_uint8({name}, {at}) != 0"),
            dtype => format!("tw_load_{dtype}({name}, {at})"),
        }
    }

    fn store(&self, Element { memory, name, at }: Element, value: &str) -> String {
        let dtype = if memory.dtype.is_float() { memory.dtype } else { unsigned(memory.dtype) };
        format!("tw_store_{dtype}({name}, {at}, {value})")
    }

    fn fault(&self, _: &str, position: &str, extent: &str) -> String {
        format!("return tw_fault(scratch, {position}, {extent})")
    }

    fn control(&self, action: Action, operands: &[String]) -> Option<String> {
        let own = self.signature?;
        let kind = |word| match word {
            Word::Integer(dtype) => dtype.to_string(),
            Word::Pointer(_) => "pointer".into(),
        };
        let address = || given(BYTES, &operands[0]);
        Some(match action {
            Action::Address(symbol) => taken(BYTES, &format!("&{}", name(self.unit, symbol))),
            Action::Load(word) => format!("tw_load_{}({}, 0)", kind(word), address()),
            Action::Store(word) => {
                format!("tw_store_{}({}, 0, {})", kind(word), address(), operands[1])
            }
            // C compilers target the processor that they are told to.
            Action::Call(Symbol::Probe, _) => "0".into(),
            Action::Call(callee, signature) => call(&name(self.unit, callee), signature, operands),
            Action::CallAt(signature) => {
                let pointer = declarator("(*)", signature, |_| String::new());
                let callee = format!("(({pointer})(uintptr_t){})", operand(&operands[0]));
                call(&callee, signature, &operands[1..])
            }
            Action::Break => "break".into(),
            Action::Return => match own.result {
                Some(word) => format!("return {}", given(word, &operands[0])),
                None => "return".into(),
            },
        })
    }
}

const BYTES: Word = Word::Pointer("unsigned char *");

pub fn name(unit: &Unit, symbol: Symbol) -> String {
    match symbol {
        Symbol::Kernel(number) => format!("kernel{number}"),
        Symbol::Procedure(number) => unit.procedures[number].function.name.clone(),
        Symbol::Data(number) => format!("data{number}"),
        Symbol::Frame => "frame".into(),
        Symbol::Probe => unreachable!("the probe is only called"),
    }
}

/// A function's type around its `name`, with a name for the parameter at each position.
pub fn declarator(name: &str, signature: &Signature, parameter: fn(usize) -> String) -> String {
    let spelled = |word: &Word| match *word {
        Word::Integer(dtype) => type_name(dtype),
        Word::Pointer(ty) => ty.into(),
    };
    let declared = |(position, word)| {
        format!("{} {}", spelled(word), parameter(position)).replace("* ", "*").trim().to_owned()
    };
    let parameters = signature.parameters.iter().enumerate().map(declared).join(", ");
    let result = signature.result.as_ref().map_or("void".into(), spelled);
    format!("{result} {name}({parameters})")
}

fn call(callee: &str, signature: &Signature, arguments: &[String]) -> String {
    let arguments = iter::zip(signature.parameters, arguments);
    format!("{callee}({})", arguments.map(|(&word, index)| given(word, index)).format(", "))
}

/// An index, as a `word`.
fn given(word: Word, index: &str) -> String {
    match word {
        Word::Integer(_) => index.into(),
        Word::Pointer(ty) => format!("({ty})(uintptr_t){}", operand(index)),
    }
}

/// A `word`, as an index.
fn taken(word: Word, value: &str) -> String {
    match word {
        Word::Integer(_) => value.into(),
        Word::Pointer(_) => format!("(uintptr_t){value}"),
    }
}
