//! ONNX Runtime, from its wheel's shared library.

use super::{Engine, Job, Outcome, translate};
use crate::Feed;
use itertools::Itertools;
use ort::environment::Environment;
use ort::logging::LogLevel;
use ort::session::Session;
use ort::session::builder::GraphOptimizationLevel;
use ort::value::{DynValue, PrimitiveTensorElementType, TensorElementType};
use std::fmt::Debug;
use tilewright::{DType, Element, Tensor};

pub struct Ort {
    results: Vec<DynValue>,
    inputs: Vec<(String, DynValue)>,
    session: Session,
}

/// How tensors of one element type cross over.
struct Bridge {
    ours: DType,
    theirs: TensorElementType,
    send: fn(&Tensor) -> Outcome<DynValue>,
    receive: fn(&DynValue) -> Outcome<Tensor>,
}

fn bridge<T: Element + PrimitiveTensorElementType + Debug>() -> Bridge {
    Bridge {
        ours: T::DTYPE,
        theirs: T::into_tensor_element_type(),
        send: |tensor| {
            let elements = tensor.elements::<T>()?.into_owned();
            Ok(ort::value::Tensor::from_array((tensor.shape(), elements))?.into_dyn())
        },
        receive: |value| {
            let (shape, elements) = value.try_extract_tensor::<T>()?;
            let shape = shape.iter().map(|&size| size as usize).collect_vec();
            Ok(Tensor::new(&shape, elements.to_vec())?)
        },
    }
}

fn bridges() -> [Bridge; 13] {
    [
        bridge::<bool>(),
        bridge::<i8>(),
        bridge::<i16>(),
        bridge::<i32>(),
        bridge::<i64>(),
        bridge::<u8>(),
        bridge::<u16>(),
        bridge::<u32>(),
        bridge::<u64>(),
        bridge::<half::f16>(),
        bridge::<half::bf16>(),
        bridge::<f32>(),
        bridge::<f64>(),
    ]
}

fn send(inputs: Feed) -> Outcome<Vec<(String, DynValue)>> {
    let send = |(name, tensor): (String, Tensor)| {
        let send = translate(bridges().map(|bridge| (bridge.ours, bridge.send)), tensor.dtype())?;
        Ok((name, send(&tensor)?))
    };
    inputs.0.into_iter().map(send).collect()
}

impl Engine for Ort {
    type Library = Environment;

    fn library(job: &Job) -> Outcome<Environment> {
        let path = job.library.as_ref().ok_or("no shared library was given")?;
        let environment = ort::init_from(path)?.with_telemetry(false).build()?;
        environment.set_log_level(LogLevel::Fatal);
        Ok(environment)
    }

    fn load(environment: Environment, job: &Job, inputs: Feed) -> Outcome<Self> {
        let mut builder = Session::builder(&environment)?
            .with_optimization_level(GraphOptimizationLevel::All)?
            .with_intra_threads(job.threads.get())?;
        for (name, &size) in &job.sizes {
            builder = builder.with_dimension_override(name, size as i64)?;
        }
        let inputs = send(inputs)?;
        Ok(Self { session: builder.commit_from_file(&job.model)?, inputs, results: Vec::new() })
    }

    fn feed(&mut self, inputs: Feed) -> Outcome<()> {
        self.inputs = send(inputs)?;
        Ok(())
    }

    fn run(&mut self) -> Outcome<()> {
        self.results.clear();
        let inputs = self.inputs.iter().map(|(name, value)| (name.as_str(), value)).collect_vec();
        self.results.extend(self.session.run(inputs)?.into_iter().map(|(_, value)| value));
        Ok(())
    }

    fn results(&self) -> Outcome<Vec<Tensor>> {
        let receive = |value: &DynValue| {
            let element = value.dtype().tensor_type().ok_or("a result is not a tensor")?;
            translate(bridges().map(|bridge| (bridge.theirs, bridge.receive)), element)?(value)
        };
        self.results.iter().map(receive).collect()
    }
}
