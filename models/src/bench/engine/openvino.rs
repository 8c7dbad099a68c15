//! OpenVINO, from its wheel's shared libraries.

use super::{Engine, Job, Outcome, translate};
use crate::Feed;
use crate::bench::Runtime;
use itertools::Itertools;
use openvino::{
    CompiledModel, Core, DeviceType, Dimension, ElementType, InferRequest, Model, PartialShape,
    RwPropertyKey,
};
use tilewright::{DType, Tensor};

const TYPES: [(DType, ElementType); 13] = [
    (DType::Bool, ElementType::Boolean),
    (DType::I8, ElementType::I8),
    (DType::I16, ElementType::I16),
    (DType::I32, ElementType::I32),
    (DType::I64, ElementType::I64),
    (DType::U8, ElementType::U8),
    (DType::U16, ElementType::U16),
    (DType::U32, ElementType::U32),
    (DType::U64, ElementType::U64),
    (DType::F16, ElementType::F16),
    (DType::BF16, ElementType::Bf16),
    (DType::F32, ElementType::F32),
    (DType::F64, ElementType::F64),
];

pub struct OpenVino {
    request: InferRequest,
    compiled: CompiledModel,
    _core: Core,
}

impl Engine for OpenVino {
    type Library = Core;

    fn library(job: &Job) -> Outcome<Core> {
        openvino_sys::library::load_from(
            job.library.as_ref().ok_or("no shared library was given")?,
        )?;
        let mut core = Core::new()?;
        let threads = job.threads.to_string();
        // Left to itself, it would choose bf16 wherever the processor has it.
        let precision = if job.runtime == Runtime::OpenVinoBf16 { "bf16" } else { "f32" };
        let settings = [
            (RwPropertyKey::HintPerformanceMode, "LATENCY"),
            (RwPropertyKey::HintInferencePrecision, precision),
            (RwPropertyKey::InferenceNumThreads, &threads),
        ];
        core.set_properties(&DeviceType::CPU, settings)?;
        // Loads the processor's plugin, which is most of the library.
        core.versions("CPU")?;
        Ok(core)
    }

    fn load(mut core: Core, job: &Job, inputs: Feed) -> Outcome<Self> {
        let path = job.model.to_str().ok_or("its path is not UTF-8")?;
        let mut model = core.read_model_from_file(path, "")?;
        if model.is_dynamic() {
            pin_shapes(&mut model, &inputs)?;
        }
        let compiled = core.compile_model(&model, DeviceType::CPU)?;
        let request = compiled.create_infer_request()?;
        for (name, tensor) in inputs.iter().filter(|(_, tensor)| !tensor.bytes().is_empty()) {
            let mut theirs = request.get_tensor(name)?;
            if form(&theirs)? != (tensor.dtype(), tensor.shape().to_vec()) {
                return Err(format!("input `{name}` has the wrong type or shape").into());
            }
            theirs.get_raw_data_mut()?.copy_from_slice(tensor.bytes());
        }
        Ok(Self { request, compiled, _core: core })
    }

    fn run(&mut self) -> Outcome<()> {
        Ok(self.request.infer()?)
    }

    fn results(&self) -> Outcome<Vec<Tensor>> {
        let result = |position| {
            let theirs = self.request.get_output_tensor_by_index(position)?;
            let (dtype, shape) = form(&theirs)?;
            // The bindings would make a slice from an empty tensor's null pointer.
            let bytes = if shape.contains(&0) { &[] } else { theirs.get_raw_data()? };
            Ok(Tensor::from_bytes(dtype, &shape, bytes.to_vec().into())?)
        };
        (0..self.compiled.get_output_size()?).map(result).collect()
    }
}

/// The C interface refuses rank 0, and takes a size of 0 only as a range.
fn pin_shapes(model: &mut Model, inputs: &Feed) -> Outcome<()> {
    let arrays = inputs.iter().filter(|(_, tensor)| !tensor.shape().is_empty());
    let pin = |(_, tensor): &(String, Tensor)| {
        let ranges = tensor.shape().iter().map(|&size| Dimension::new(size as i64, size as i64));
        PartialShape::new(tensor.shape().len() as i64, &ranges.collect_vec())
    };
    let shapes: Vec<_> = arrays.clone().map(pin).try_collect()?;
    let named = arrays.map(|(name, _)| name.as_str()).zip(&shapes).collect_vec();
    if !named.is_empty() {
        model.reshape(&named)?;
    }
    Ok(())
}

fn form(tensor: &openvino::Tensor) -> Outcome<(DType, Vec<usize>)> {
    let dtype = translate(TYPES.map(|(ours, theirs)| (theirs, ours)), tensor.get_element_type()?)?;
    let shape = match tensor.get_shape() {
        // The C interface cannot return a shape of rank 0.
        Err(_) if tensor.get_size()? == 1 => Vec::new(),
        shape => shape?.get_dimensions().iter().map(|&size| size as usize).collect(),
    };
    Ok((dtype, shape))
}
