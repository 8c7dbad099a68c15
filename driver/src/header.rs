//! The C header of a model. A name from the model appears only as an identifier or as escaped text.

use crate::Interface;
use crate::abi::{MESSAGE_BYTES, MOST_AXES, TYPES, type_code};
use itertools::Itertools;
use runtime::Shaped;
use runtime::program::Program;
use rustc_hash::FxHashSet;
use tensor_ir::plan::TensorId;

/// The characters of a name that go into an identifier.
const MOST_CHARACTERS: usize = 64;

/// MinGW's linker takes ELF files, and the program would then look for arguments in other registers.
const CONVENTION: &str = r#"#if defined(_WIN32) || defined(__CYGWIN__) || defined(__APPLE__) || defined(__ILP32__)
#error "this model's object is for 64-bit ELF systems: compile the model to C instead"
#endif

"#;

pub fn header(interface: &Interface, program: &Program, weights_bytes: usize) -> String {
    let Interface { name, inputs, outputs, processor, embeds_weights, is_object } = interface;
    let inputs = positions(&format!("{name}_input"), inputs, program.inputs(), program);
    let outputs = positions(&format!("{name}_output"), outputs, &program.outputs, program);
    let weights = match embeds_weights {
        true => "The weights are embedded: pass NULL and 0.".into(),
        false => format!(
            "`weights` is the contents of the weights file,\n\
             // {weights_bytes} bytes at a multiple of 64, which must stay there while the context is used."
        ),
    };
    let convention = if *is_object { CONVENTION } else { "" };
    format!(
        "// A model for {processor}, written by Tilewright.

{convention}{}
#ifndef TILEWRIGHT_MODEL_{name}
#define TILEWRIGHT_MODEL_{name}

#ifdef __cplusplus
extern \"C\" {{
#endif

// The positions of the inputs, then their number.
{inputs}

// The positions of the outputs, then their number.
{outputs}

// Checks the processor, and fills all of `context`. {weights}
int32_t {name}_init(tw_context *context, const void *weights, int64_t bytes);

// Runs the model. No output may overlap an input, another output or the workspace.
int32_t {name}_run(tw_context *context, const tw_tensor *inputs, tw_tensor *outputs);

#ifdef __cplusplus
}}
#endif

#endif
",
        shared()
    )
}

/// What the headers of all models have in common.
fn shared() -> String {
    let constant = |&dtype| format!("  TW_{dtype} = {}", type_code(dtype)).to_uppercase();
    include_str!("interface.h")
        .replace("$TYPES", &TYPES.iter().map(constant).join(",\n"))
        .replace("$MOST_AXES", &MOST_AXES.to_string())
        .replace("$MESSAGE_BYTES", &MESSAGE_BYTES.to_string())
}

/// An `enum` with a constant for each port.
fn positions(prefix: &str, names: &[String], ids: &[TensorId], program: &Program) -> String {
    let mut taken = FxHashSet::default();
    let lines = names.iter().zip(ids).enumerate().map(|(position, (name, &id))| {
        let mut constant = format!("{prefix}_{}", identifier(name));
        while !taken.insert(constant.clone()) {
            constant += &format!("_{position}");
        }
        // The line is ASCII and ends in a bracket, so no name can end or extend the comment.
        let shaped = Shaped::new(program.info(id).dtype, &program.info(id).shape).to_string();
        format!("  {constant},  // \"{}\": {}\n", name.escape_default(), shaped.escape_default())
    });
    format!("enum {{\n{}  {prefix}s\n}};", lines.format(""))
}

/// `name`, with an underscore for each character that a C identifier cannot have.
pub fn identifier(name: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
    name.chars().take(MOST_CHARACTERS).map(plain).collect()
}
