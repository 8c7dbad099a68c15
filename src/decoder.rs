//! A model that runs step by step, and keeps its cache in place between the steps.

use crate::source::Source;
use crate::{Compiled, Dim, Error, Model, Options, Port, Tensor, View};
use itertools::Itertools;
use runtime::Kept;
use std::iter;
use std::sync::Arc;

/// A compiled model some of whose outputs are an input with more rows after it, as the keys and
/// values of a language model are. Those live in a [`Cache`], and a step writes only its own rows,
/// where [`Compiled::run`] would copy them all.
pub struct Decoder {
    compiled: Compiled,
    caches: Vec<graph::Cache>,
    /// Tells its caches from those of other decoders.
    identity: Arc<()>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

/// What one sequence, or one batch of them, has been through. It grows as it needs to.
#[derive(Default)]
pub struct Cache {
    length: usize,
    owner: Option<Arc<()>>,
    /// For each output of the model, its memory if it is a cache.
    tensors: Vec<Option<Kept>>,
    /// Stands in for the past, of which the model needs only the shape. Its pages are never touched.
    blank: Vec<u8>,
}

impl Cache {
    /// The rows so far: one for each token.
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Forgets all but the first `length` rows.
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }
}

impl Decoder {
    pub(crate) fn new(model: &Model, options: &Options) -> Result<Self, Error> {
        if options.target.is_gpu() {
            return Err(Error::CacheOnDevice(options.target));
        }
        let mut bindings = model.bindings(options)?;
        let Source::Onnx(onnx) = &*model.0 else { return Err(Error::NoCache) };
        let caches = onnx.import(&bindings)?.caches();
        if caches.is_empty() {
            return Err(Error::NoCache);
        }
        bindings.caches = caches.clone();
        let compiled = Compiled::new(model, options, bindings)?;
        let others = |ports: &[Port], cached: fn(&graph::Cache) -> usize| {
            let is_other = |(n, _): &(usize, &Port)| caches.iter().all(|it| cached(it) != *n);
            ports.iter().enumerate().filter(is_other).map(|(_, port)| port.clone()).collect()
        };
        let inputs = others(compiled.inputs(), |cache| cache.input);
        let outputs = others(compiled.outputs(), |cache| cache.output);
        Ok(Self { compiled, caches, identity: Arc::default(), inputs, outputs })
    }

    /// The inputs that a step needs: the model's, but for the caches.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The outputs that a step gives, in order: the model's, but for the caches.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// Runs one step, and adds its rows to `cache`. A step that fails adds none.
    pub fn run(&self, cache: &mut Cache, inputs: &[(&str, View)]) -> Result<Vec<Tensor>, Error> {
        if cache.owner.is_none() {
            let kept = |output| {
                self.caches.iter().find(|it| it.output == output).map(|it| Kept::along(it.axis))
            };
            cache.tensors = (0..=self.compiled.outputs().len()).map(kept).collect();
        }
        if !Arc::ptr_eq(cache.owner.get_or_insert_with(|| self.identity.clone()), &self.identity) {
            return Err(Error::ForeignCache);
        }
        let shape = |it| self.past_shape(it, cache, inputs);
        let shapes: Vec<_> = self.caches.iter().map(shape).try_collect()?;
        let ports = self.caches.iter().map(|it| &self.compiled.inputs()[it.input]);
        let bytes =
            |port: &Port, shape: &[usize]| shape.iter().product::<usize>() * port.dtype.size();
        let most = iter::zip(ports.clone(), &shapes).map(|(port, shape)| bytes(port, shape)).max();
        if let Some(most) = most.filter(|&most| most > cache.blank.len()) {
            cache.blank = vec![0; 2 * most];
        }
        let pasts = iter::zip(ports, &shapes).map(|(port, shape)| {
            let past = View::from_bytes(port.dtype, shape, &cache.blank[..bytes(port, shape)]);
            (port.name.as_str(), past.expect("the bytes were counted"))
        });
        let inputs = inputs.iter().copied().chain(pasts).collect_vec();
        let mut outputs = self.compiled.execute(&inputs, |executable, arguments| {
            executable.run_keeping(arguments, &mut cache.tensors)
        })?;
        let length = outputs.pop().expect("the length comes last");
        cache.length = length.view().scalar(0).to_i128() as usize;
        Ok(outputs)
    }

    /// The shape of a cache's input. At first, its other sizes are those that `inputs` share with it.
    fn past_shape(
        &self,
        it: &graph::Cache,
        cache: &Cache,
        inputs: &[(&str, View)],
    ) -> Result<Vec<usize>, Error> {
        let port = &self.compiled.inputs()[it.input];
        let kept = cache.tensors[it.output].as_ref().filter(|_| !cache.is_empty());
        let size = |(axis, dim): (usize, &Dim)| match (kept, dim) {
            _ if axis == it.axis => Some(cache.length),
            (Some(kept), _) => kept.shape().get(axis).copied(),
            (None, Dim::Fixed(size)) => Some(*size),
            (None, Dim::Named(_)) => self.size_among(inputs, dim),
            (None, Dim::Unknown) => None,
        };
        let shape = port.dims.iter().flatten().enumerate().map(size).collect::<Option<_>>();
        shape.ok_or_else(|| Error::CacheShape(port.name.clone()))
    }

    fn size_among(&self, inputs: &[(&str, View)], wanted: &Dim) -> Option<usize> {
        inputs.iter().find_map(|(name, view)| {
            let dims = self.inputs.iter().find(|port| port.name == *name)?.dims.as_ref()?;
            view.shape().get(dims.iter().position(|dim| dim == wanted)?).copied()
        })
    }
}
