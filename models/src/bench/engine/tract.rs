//! tract, which is built in.

use super::{Engine, Job, Outcome, translate};
use crate::Feed;
use itertools::Itertools;
use tilewright::{DType, Tensor};
use tract_linalg::multithread::{Executor, set_default_executor};
use tract_onnx::prelude::{
    self as tract, DatumType, Framework, InferenceModelExt, IntoRunnable, TValue, TVec,
};

const TYPES: [(DType, DatumType); 12] = [
    (DType::Bool, DatumType::Bool),
    (DType::I8, DatumType::I8),
    (DType::I16, DatumType::I16),
    (DType::I32, DatumType::I32),
    (DType::I64, DatumType::I64),
    (DType::U8, DatumType::U8),
    (DType::U16, DatumType::U16),
    (DType::U32, DatumType::U32),
    (DType::U64, DatumType::U64),
    (DType::F16, DatumType::F16),
    (DType::F32, DatumType::F32),
    (DType::F64, DatumType::F64),
];

pub struct Tract {
    state: tract::TypedSimpleState,
    /// Shared, so that cloning them copies no elements.
    inputs: TVec<TValue>,
    results: TVec<TValue>,
}

impl Engine for Tract {
    type Library = ();

    fn library(_: &Job) -> Outcome<()> {
        Ok(())
    }

    fn load((): (), job: &Job, inputs: Feed) -> Outcome<Self> {
        if job.threads.get() > 1 {
            set_default_executor(Executor::multithread(job.threads.get()));
        }
        let mut model = tract_onnx::onnx().model_for_path(&job.model)?;
        // Pinning the inputs' shapes would clash with the symbols in the inner tensors' shapes.
        let sizes = job.sizes.iter().map(|(name, &size)| (model.symbols.sym(name), size.into()));
        model.set_symbols(&sizes.collect())?;
        let send = |outlet: &tract::OutletId| -> Outcome<_> {
            let name = &model.node(outlet.node).name;
            let tensor = inputs.get(name).ok_or_else(|| format!("input `{name}` is missing"))?;
            let mut theirs =
                tract::Tensor::zero_dt(translate(TYPES, tensor.dtype())?, tensor.shape())?;
            theirs.as_bytes_mut().copy_from_slice(tensor.bytes());
            Ok(TValue::from(theirs))
        };
        let inputs = model.input_outlets()?.iter().map(send).try_collect()?;
        let state = model.into_optimized()?.into_runnable()?.spawn()?;
        Ok(Self { state, inputs, results: TVec::new() })
    }

    fn run(&mut self) -> Outcome<()> {
        self.results.clear();
        self.results = self.state.run(self.inputs.clone())?;
        Ok(())
    }

    fn results(&self) -> Outcome<Vec<Tensor>> {
        let receive = |theirs: &TValue| {
            // What ONNX computes from shapes as int64, tract keeps in a type of its own.
            let stored = theirs.datum_type().unquantized();
            let plain = if stored == DatumType::TDim { DatumType::I64 } else { stored };
            let dtype = translate(TYPES.map(|(ours, theirs)| (theirs, ours)), plain)?;
            let bytes = theirs.cast_to_dt(plain)?.as_bytes().to_vec();
            Ok(Tensor::from_bytes(dtype, theirs.shape(), bytes.into())?)
        };
        self.results.iter().map(receive).collect()
    }
}
