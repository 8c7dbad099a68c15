//! Small models from a line of text for each node.

use prost::Message;
use tensor_ir::{DType, Tensor};
use tilewright::{Compiled, Options, Target};
use tilewright_frontend::proto::*;
use tilewright_frontend::{Bindings, Error, Model, element_code, write_tensor};

#[derive(Clone, Default)]
pub struct Sketch {
    pub graph: GraphProto,
    pub functions: Vec<FunctionProto>,
    pub opset: i64,
}

/// A model of opset 22, whose output is `y`.
pub fn sketch() -> Sketch {
    let graph = GraphProto { output: vec![declare("y", DType::F32, "")], ..Default::default() };
    Sketch { graph, opset: 22, ..Default::default() }
}

fn declare(name: &str, dtype: DType, dims: &str) -> ValueInfoProto {
    let dim = |dim: &str| match dim.parse() {
        Ok(size) => Dimension { dim_value: Some(size), dim_param: None },
        Err(_) => Dimension { dim_value: None, dim_param: Some(dim.into()) },
    };
    let shape = Some(TensorShapeProto { dim: dims.split_whitespace().map(dim).collect() });
    let tensor_type = Some(TensorTypeProto { elem_type: element_code(dtype), shape });
    ValueInfoProto {
        name: name.into(),
        r#type: Some(TypeProto { tensor_type, ..Default::default() }),
    }
}

fn list(text: &str) -> Option<Vec<i64>> {
    let numbers = text.strip_prefix('[')?.strip_suffix(']')?.split_terminator(',');
    Some(numbers.map(|number| number.parse().unwrap()).collect())
}

fn attribute(name: &str, value: &str) -> AttributeProto {
    let mut proto = AttributeProto { name: name.into(), ..Default::default() };
    let kind = match (value.parse(), list(value)) {
        (Ok(number), _) => {
            proto.i = Some(number);
            AttributeType::Int
        }
        (_, Some(numbers)) => {
            proto.ints = numbers;
            AttributeType::Ints
        }
        _ => {
            proto.s = value.to_owned().into();
            AttributeType::String
        }
    };
    proto.set_type(kind);
    proto
}

impl Sketch {
    /// `dims` are numbers and names, with spaces between them.
    pub fn input(mut self, name: &str, dtype: DType, dims: &str) -> Self {
        self.graph.input.push(declare(name, dtype, dims));
        self
    }

    /// Replaces the outputs.
    pub fn outputs(mut self, names: &str) -> Self {
        self.graph.output = names.split(' ').map(|name| declare(name, DType::F32, "")).collect();
        self
    }

    pub fn weight(mut self, name: &str, value: &Tensor) -> Self {
        self.graph
            .initializer
            .push(TensorProto::decode(&*write_tensor(name, value.view())).unwrap());
        self
    }

    /// `OUTPUT OPERATOR INPUT… NAME=VALUE…`. An input such as `[1,2]` or `3` is an `int64` constant.
    pub fn node(mut self, line: &str) -> Self {
        let mut words = line.split_whitespace();
        let output = words.next().unwrap().split(',').map(String::from).collect();
        let operator = words.next().unwrap();
        let (domain, op_type) = operator.rsplit_once('.').unwrap_or(("", operator));
        let mut node = NodeProto {
            output,
            domain: domain.into(),
            op_type: op_type.into(),
            ..Default::default()
        };
        for word in words {
            if let Some((name, value)) = word.split_once('=') {
                node.attribute.push(attribute(name, value));
                continue;
            }
            if let Some(numbers) = list(word) {
                self = self.weight(word, &Tensor::new(&[numbers.len()], numbers).unwrap());
            } else if let Ok(number) = word.parse::<i64>() {
                self = self.weight(word, &Tensor::new(&[], vec![number]).unwrap());
            }
            node.input.push(word.into());
        }
        self.graph.node.push(node);
        self
    }

    pub fn nodes(self, lines: &[&str]) -> Self {
        lines.iter().fold(self, |sketch, line| sketch.node(line))
    }

    /// Gives the last node a subgraph.
    pub fn subgraph(mut self, name: &str, body: Self) -> Self {
        let (r#type, g) = (AttributeType::Graph.into(), Some(body.graph.into()));
        let attribute = AttributeProto { name: name.into(), r#type, g, ..Default::default() };
        self.graph.node.last_mut().unwrap().attribute.push(attribute);
        self
    }

    pub fn bytes(self) -> Vec<u8> {
        let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: self.opset }];
        ModelProto {
            ir_version: 10,
            graph: Some(self.graph),
            opset_import,
            functions: self.functions,
        }
        .encode_to_vec()
    }

    pub fn import(self) -> Result<graph::Graph, Error> {
        Model::from_bytes(self.bytes().into(), &[])?.import(&Bindings::default())
    }

    pub fn refusal(self) -> String {
        self.import().err().expect("the model is refused").to_string()
    }

    pub fn compile(self) -> Compiled {
        let options = Options { target: Target::Interpreter, ..Options::default() };
        tilewright::Model::from_bytes(self.bytes()).unwrap().compile(&options).unwrap()
    }
}

/// Floats that count up from zero.
pub fn counting(shape: &[usize]) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|n: usize| n as f32).collect()).unwrap()
}

/// The first output for these inputs, in the model's order.
pub fn run(compiled: &Compiled, inputs: &[&Tensor]) -> Tensor {
    let named =
        compiled.inputs().iter().zip(inputs).map(|(port, value)| (&*port.name, value.view()));
    compiled.run(&named.collect::<Vec<_>>()).unwrap().remove(0)
}
