//! OpenVINO, from its wheel's shared libraries.

use super::{Engine, Job, Outcome, translate};
use crate::Feed;
use itertools::Itertools;
use openvino::{
    CompiledModel, Core, DeviceType, ElementType, InferRequest, PartialShape, RwPropertyKey, Shape,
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
        let settings = [
            (RwPropertyKey::HintPerformanceMode, "LATENCY"),
            // It would choose bf16 wherever the processor has it.
            (RwPropertyKey::HintInferencePrecision, "f32"),
            (RwPropertyKey::InferenceNumThreads, &threads),
        ];
        core.set_properties(&DeviceType::CPU, settings)?;
        // Loads the processor's plugin, which is most of the library.
        core.versions("CPU")?;
        Ok(core)
    }

    fn load(mut core: Core, job: &Job, inputs: Feed) -> Outcome<Self> {
        let sizes = |tensor: &Tensor| tensor.shape().iter().map(|&size| size as i64).collect_vec();
        let mut model =
            core.read_model_from_file(job.model.to_str().ok_or("its path is not UTF-8")?, "")?;
        if model.is_dynamic() && !inputs.is_empty() {
            let pin = |tensor: &Tensor| {
                PartialShape::new_static(tensor.shape().len() as i64, &sizes(tensor))
            };
            let shapes: Vec<_> = inputs.iter().map(|(_, tensor)| pin(tensor)).try_collect()?;
            model.reshape(
                &inputs.iter().map(|(name, _)| name.as_str()).zip(&shapes).collect_vec(),
            )?;
        }
        let compiled = core.compile_model(&model, DeviceType::CPU)?;
        let mut request = compiled.create_infer_request()?;
        for (name, tensor) in inputs.iter() {
            let mut theirs = openvino::Tensor::new(
                translate(TYPES, tensor.dtype())?,
                &Shape::new(&sizes(tensor))?,
            )?;
            if !tensor.bytes().is_empty() {
                theirs.get_raw_data_mut()?.copy_from_slice(tensor.bytes());
            }
            request.set_tensor(name, &theirs)?;
        }
        Ok(Self { request, compiled, _core: core })
    }

    fn run(&mut self) -> Outcome<()> {
        Ok(self.request.infer()?)
    }

    fn results(&self) -> Outcome<Vec<Tensor>> {
        let result = |position| {
            let theirs = self.request.get_output_tensor_by_index(position)?;
            let dtype =
                translate(TYPES.map(|(ours, theirs)| (theirs, ours)), theirs.get_element_type()?)?;
            let shape = theirs
                .get_shape()?
                .get_dimensions()
                .iter()
                .map(|&size| size as usize)
                .collect_vec();
            // The bindings would make a slice from an empty tensor's null pointer.
            let bytes = if shape.contains(&0) { &[] } else { theirs.get_raw_data()? };
            Ok(Tensor::from_bytes(dtype, &shape, bytes.to_vec().into())?)
        };
        (0..self.compiled.get_output_size()?).map(result).collect()
    }
}
