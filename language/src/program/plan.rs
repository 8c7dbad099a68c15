//! The plan that checks a program's arguments and launches it.

use super::{Program, Size};
use itertools::Itertools;
use std::collections::BTreeMap;
use tensor_ir::plan::{Check, Launch, Step, TensorId, TensorInfo};
use tensor_ir::{Index, Kernel, Plan, Tensor, Var};

impl Program {
    /// Checks and one launch. The inputs that `constants` names are known, and are not passed.
    pub fn plan(&self, constants: &BTreeMap<String, Tensor>) -> Plan<Kernel> {
        let (mut tensors, given) = (self.inputs(), self.given().count());
        let taken = self.sizes.iter().filter(|size| !size.is_argument);
        let mut binds = taken.filter_map(|size| size.value.as_var().cloned()).collect_vec();
        let (mut steps, mut checks) = (Vec::new(), Vec::new());
        for (Size { var, value, .. }, tensor) in self.integers().zip((given..).map(TensorId)) {
            steps.push(Step::Read { tensor, binds: vec![var.clone()] });
            let passed = Index::from(var);
            if passed != *value {
                checks.extend(equal(
                    &passed,
                    value,
                    format!("input {:?} must be {value}", var.name()),
                ));
            } else if passed.is_non_negative() {
                let message = format!("input {:?} is a size, so it cannot be negative", var.name());
                checks.push(Check { holds: passed.clone(), message, shown: vec![passed] });
            }
        }
        for info in &mut tensors {
            info.constant = constants.get(&info.name).cloned();
            checks.extend(take_any_sizes(info, &mut binds));
        }
        steps.extend(checks.into_iter().chain(self.checks.clone()).map(Step::Check));
        let passed = tensors.iter().positions(|info| info.constant.is_none());
        let (inputs, first_output) = (passed.map(TensorId).collect(), tensors.len());
        tensors.extend(self.outputs());
        let outputs = (first_output..tensors.len()).map(TensorId).collect_vec();
        steps.push(Step::Launch(Launch {
            kernel: self.kernel.clone(),
            label: self.name.clone(),
            inputs: (0..given).map(TensorId).collect(),
            outputs: outputs.clone(),
            sizes: self.sizes.iter().map(|size| size.value.clone()).collect(),
        }));
        Plan { tensors, inputs, binds, steps, outputs }
    }
}

fn equal(given: &Index, wanted: &Index, message: String) -> [Check; 2] {
    let shown = [given, wanted].into_iter().filter(|size| size.as_constant().is_none());
    let check =
        |holds| Check { holds, message: message.clone(), shown: shown.clone().cloned().collect() };
    [check(given - wanted), check(wanted - given)]
}

/// Lets an input arrive with any size where it declares a formula, which may use integers that are
/// read only later. Gives the checks that then hold it to the formula.
fn take_any_sizes(info: &mut TensorInfo, binds: &mut Vec<Var>) -> Vec<Check> {
    let mut checks = Vec::new();
    for (axis, size) in info.shape.iter_mut().enumerate() {
        if size.as_constant().is_none() && size.as_var().is_none_or(|var| !binds.contains(var)) {
            let given = Var::size(&format!("{}[{axis}]", info.name), size.estimate().max(0));
            let message = format!("axis {axis} of input {:?} must have the size {size}", info.name);
            let wanted = std::mem::replace(size, Index::from(&given));
            checks.extend(equal(size, &wanted, message));
            binds.push(given);
        }
    }
    checks
}
