//! CUDA as a dialect. Its arithmetic is C's.

use crate::source::c::operators::{self, type_name};
use crate::source::dialect::{Dialect, Element};
use itertools::Itertools;
use tensor_ir::loops::{Function, Memory, Place, SubgroupOp};
use tensor_ir::{DType, Fragment, IndexOp};

/// What every array starts on, so that the compiler can join neighbouring accesses into one.
const ALIGNMENT: usize = 16;

/// With 64-bit indices if `WIDE`. Those take twice the registers, and many times as long to divide.
pub struct Cuda<const WIDE: bool> {
    /// The parameter that is written.
    pub result: usize,
}

/// The qualifier of a pointer to a parameter.
pub fn access(parameter: usize, result: usize) -> &'static str {
    if parameter == result { "" } else { "const " }
}

fn element_type(dtype: DType) -> String {
    type_name(match dtype {
        DType::Bool => DType::U8,
        DType::F16 => DType::U16,
        _ => dtype,
    })
}

impl<const WIDE: bool> Dialect for Cuda<WIDE> {
    const INDEX: DType = if WIDE { DType::I64 } else { DType::I32 };
    const GROUPS: &[i64] = &[4, 2];

    fn magnitude(&self, value: u64) -> String {
        if i64::try_from(value).is_ok() { value.to_string() } else { "INT64_MIN".into() }
    }

    fn index_op(&self, op: IndexOp, a: &str, b: &str) -> String {
        format!("tw_{}<{}>({a}, {b})", format!("{op:?}").to_lowercase(), type_name(Self::INDEX))
    }

    /// The compiler seldom sees that a dividend has no sign, and would spend instructions on it.
    fn divide(&self, a: &str, operator: char, b: &str) -> String {
        let [signed, unsigned] = [Self::INDEX, operators::unsigned(Self::INDEX)].map(type_name);
        format!("({signed})(({unsigned}){a} {operator} ({unsigned}){b})")
    }

    fn position(&self, value: &str) -> String {
        if WIDE { value.into() } else { format!("tw_saturate({value})") }
    }

    fn task(&self) -> String {
        "blockIdx.x".into()
    }

    fn thread(&self) -> String {
        "threadIdx.x".into()
    }

    fn size(&self, _: &Function, position: usize) -> String {
        format!("({})s{position}", type_name(Self::INDEX))
    }

    fn memory(&self, name: &str, memory: &Memory, _: Option<&str>) -> Option<String> {
        let element = element_type(memory.dtype);
        match memory.place {
            Place::Parameter(n) => {
                let pointer = format!("{}{element} *", access(n, self.result));
                Some(format!("{pointer}{name} = ({pointer})p{n}"))
            }
            Place::Shared(count) => {
                Some(format!("__shared__ __align__({ALIGNMENT}) {element} {name}[{count}]"))
            }
            Place::Private(count) => Some(format!("{element} {name}[{count}]")),
            Place::Scratch(_) => {
                unreachable!("a verified function for a GPU has no scratch memory")
            }
        }
    }

    /// The compiler joins accesses to a parameter only if their type says that they are aligned.
    fn group(&self, name: &str, memory: &Memory, width: i64, number: &str) -> Option<String> {
        let Place::Parameter(n) = memory.place else { return None };
        let (access, element) = (access(n, self.result), element_type(memory.dtype));
        let is_aligned = width as usize * memory.dtype.size() <= ALIGNMENT;
        is_aligned.then(|| format!("(({access}tw_group<{element}, {width}> *){name})[{number}].of"))
    }

    fn load(&self, Element { memory, name, at }: Element) -> String {
        match memory.dtype {
            DType::Bool => format!("{name}[{at}] != 0"),
            DType::F16 => format!("tw_from_f16({name}[{at}])"),
            _ => format!("{name}[{at}]"),
        }
    }

    fn store(&self, Element { memory, name, at }: Element, value: &str) -> String {
        match memory.dtype {
            DType::F16 => format!("{name}[{at}] = tw_to_f16({value})"),
            _ => format!("{name}[{at}] = {value}"),
        }
    }

    /// The thread stays, since others may need it, unless the axis has no element for it to use.
    fn fault(&self, var: &str, position: &str, extent: &str) -> String {
        format!("if (tw_fault(fault, {position}, {extent})) {var} = 0; else return")
    }

    fn barrier(&self) -> Option<String> {
        Some("__syncthreads()".into())
    }

    fn subgroup(&self, op: SubgroupOp, operands: &[String], results: &[String]) -> Option<String> {
        Some(match op {
            SubgroupOp::Exchange(distance) => {
                format!(
                    "{} = __shfl_xor_sync(0xffffffffu, {}, {distance})",
                    results[0], operands[0]
                )
            }
            SubgroupOp::Multiply(instruction) => {
                let (name, totals) = (instruction.name(), instruction.elements(Fragment::Total));
                let (factors, totals) = operands.split_at(operands.len() - totals as usize);
                let registers = factors.chunks(instruction.packing() as usize);
                let registers =
                    registers.map(|fields| format!("tw_pack_{name}({})", fields.join(", ")));
                let arguments =
                    results.iter().cloned().chain(registers).chain(totals.iter().cloned());
                format!("tw_mma_{name}({})", arguments.format(", "))
            }
        })
    }
}
