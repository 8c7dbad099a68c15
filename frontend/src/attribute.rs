//! Typed access to a node's attributes.

use crate::error::{Result, ensure, invalid, unsupported};
use crate::node::Node;
use crate::proto::{AttributeProto, AttributeType, GraphProto};
use crate::tensors;
use tensor_ir::{DType, Tensor};

/// A Rust type that an attribute can be read as.
pub trait Attribute<'a>: Sized {
    const TYPE: AttributeType;
    fn read(proto: &'a AttributeProto) -> Result<Self>;
}

macro_rules! attributes {
    ($($type:ty: $kind:ident, |$proto:ident| $read:expr;)*) => {$(
        impl<'a> Attribute<'a> for $type {
            const TYPE: AttributeType = AttributeType::$kind;
            fn read($proto: &'a AttributeProto) -> Result<Self> {
                $read
            }
        }
    )*};
}
attributes! {
    i64: Int, |proto| Ok(proto.i());
    bool: Int, |proto| Ok(proto.i() != 0);
    DType: Int, |proto| tensors::element_type(proto.i());
    f64: Float, |proto| Ok(proto.f().into());
    &'a str: String, |proto| text(&proto.s);
    Vec<i64>: Ints, |proto| Ok(proto.ints.clone());
    Vec<f64>: Floats, |proto| Ok(proto.floats.iter().map(|&x| x.into()).collect());
    Vec<&'a str>: Strings, |proto| proto.strings.iter().map(|bytes| text(bytes)).collect();
    Tensor: Tensor, |proto| tensors::decode(present(proto, &proto.t)?);
    &'a GraphProto: Graph, |proto| present(proto, &proto.g);
}

fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| invalid!("\"{}\" is not UTF-8", bytes.escape_ascii()))
}

fn present<'a, T>(proto: &AttributeProto, field: &'a Option<Box<T>>) -> Result<&'a T> {
    field.as_deref().ok_or_else(|| invalid!("the attribute {:?} is empty", proto.name))
}

impl<'a> Node<'a> {
    pub fn attribute<T: Attribute<'a>>(&self, name: &str) -> Result<Option<T>> {
        let Some(proto) = self.proto.attribute.iter().find(|proto| proto.name == name) else {
            return Ok(None);
        };
        ensure!(
            proto.r#type() == T::TYPE,
            "the attribute {name:?} must have the type {:?}",
            T::TYPE
        );
        T::read(proto).map(Some)
    }

    pub fn get<T: Attribute<'a>>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.attribute(name)?.unwrap_or(default))
    }

    pub fn required<T: Attribute<'a>>(&self, name: &str) -> Result<T> {
        self.attribute(name)?.ok_or_else(|| invalid!("the attribute {name:?} is missing"))
    }

    /// A required attribute that must be a positive number.
    pub fn count(&self, name: &str) -> Result<i64> {
        crate::sizes::count(name, self.required(name)?)
    }

    /// The meaning of a string attribute. The first option is the default.
    pub fn choice<T: Copy>(&self, name: &str, options: &[(&'a str, T)]) -> Result<T> {
        let given = self.get(name, options[0].0)?;
        let option = options.iter().find(|(spelling, _)| *spelling == given);
        option.map(|(_, meaning)| *meaning).ok_or_else(|| unsupported!("{name} = {given:?}"))
    }
}
