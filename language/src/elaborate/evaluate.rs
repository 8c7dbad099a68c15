//! Evaluates terms, at compile time, to indices and to expressions of the IR.

use super::array::{Array, elementwise, indices, position, replacing};
use super::limits::{MOST_LOCALS, check_axes};
use super::operators::{self, Domain, check_count};
use super::value::{Data, Value};
use super::{Elaborator, views};
use crate::diagnostic::{At, Result};
use crate::syntax::{Axis, Form, Function, Lookup, MOST_DEPTH, Name, Term, too_deep};
use std::sync::Arc;
use std::{iter, mem};
use tensor_ir::{Binary, DType, Expr, Index, Scalar, Var};

/// How a reduction of this name combines its terms.
fn reduction(name: &str) -> Option<(Binary, Domain)> {
    Some(match name {
        "sum" => (Binary::Add, Domain::Numbers),
        "product" | "mul" => (Binary::Mul, Domain::Numbers),
        "max" => (Binary::Max, Domain::Ordered),
        "min" => (Binary::Min, Domain::Ordered),
        "larger" => (Binary::Larger, Domain::Ordered),
        "smaller" => (Binary::Smaller, Domain::Ordered),
        "all" | "and" => (Binary::And, Domain::Bits),
        "any" | "or" => (Binary::Or, Domain::Bits),
        "xor" => (Binary::Xor, Domain::Bits),
        _ => return None,
    })
}

/// The term of a reduction, in the type in which it is combined.
fn term_of(name: &str, domain: Domain, term: &Value) -> Result<Expr> {
    match name {
        "any" | "all" => term.to(DType::Bool),
        _ => term.to(domain.type_of(name, std::slice::from_ref(term))?.register()),
    }
}

fn predefined(name: &str) -> Option<Value> {
    Some(match name {
        "true" | "false" => Expr::from(Scalar::from(name == "true")).into(),
        "inf" => Value::Real(f64::INFINITY),
        "NaN" => Value::Real(f64::NAN),
        _ => Value::Type(DType::named(name)?),
    })
}

impl Elaborator<'_> {
    pub(super) fn evaluate(&mut self, term: &Term) -> Result<Value> {
        // In Rust one term can be used many times over.
        let key = (Arc::strong_count(&term.0) > 1).then(|| Arc::as_ptr(&term.0).addr());
        if let Some(value) = key.and_then(|key| self.shared.get(&key)) {
            return Ok(value.clone());
        }
        self.depth += 1;
        let value = self.form(&term.0.form).and_then(|value| self.admit(value)).at(term.0.span)?;
        self.depth -= 1;
        self.shared.extend(key.map(|key| (key, value.clone())));
        Ok(value)
    }

    fn admit(&mut self, value: Value) -> Result<Value> {
        match &value {
            Value::Data(data) => drop(self.budget.admit(&data.expr)?),
            Value::Array(array) => drop(self.budget.admit(&array.element.expr)?),
            _ => {}
        }
        Ok(value)
    }

    pub(super) fn evaluate_all(&mut self, terms: &[Term]) -> Result<Vec<Value>> {
        terms.iter().map(|term| self.evaluate(term)).collect()
    }

    pub(super) fn constant(&mut self, term: &Term) -> Result<i64> {
        self.evaluate(term)?.constant().at(term.0.span)
    }

    /// The size of a buffer's dimension, or of an axis.
    pub(super) fn extent(&mut self, term: &Term) -> Result<Index> {
        let extent = self.evaluate(term)?.index().at(term.0.span)?.clone();
        if extent.any_var(&mut |var| !self.is_size(var)) {
            return Err(fault!("an extent may depend on sizes, but not on axes").at(term.0.span));
        }
        Ok(extent)
    }

    fn form(&mut self, form: &Form) -> Result<Value> {
        self.budget.spend()?;
        match form {
            _ if self.depth > MOST_DEPTH => Err(too_deep()),
            Form::TooDeep => Err(too_deep()),
            Form::Whole(whole) => Ok((*whole).into()),
            Form::Real(real) => Ok(Value::Real(*real)),
            Form::Typed(scalar) => Ok(Expr::from(*scalar).into()),
            Form::Name(name) => self.named(name),
            Form::List(terms) => Ok(Array::list(&self.evaluate_all(terms)?)?.into()),
            Form::Subscript(array, index) => self.subscript(array, index),
            Form::Call(name, arguments) => self.call(name, arguments),
            Form::Builtin(name, arguments) => {
                let arguments = self.evaluate_all(arguments)?;
                views::method(name, &arguments).unwrap_or_else(|| self.builtin(name, &arguments))
            }
            Form::If(parts) => self.choice(parts),
            Form::Let(names, body) => self.scoped(|this| {
                for (name, value) in names {
                    let value = this.evaluate(value)?;
                    this.locals.push((name.text.clone(), value));
                    ensure!(
                        this.locals.len() <= MOST_LOCALS,
                        "over {MOST_LOCALS} names are in scope"
                    );
                }
                this.evaluate(body)
            }),
            Form::With(lookup, body) => self.with(lookup, body),
            Form::Reduce(name, axes, term) => self.reduce(name, axes, term),
        }
    }

    /// Runs `body`, and forgets the local names that it adds.
    pub(super) fn scoped<T>(&mut self, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (locals, shared) = (self.locals.len(), mem::take(&mut self.shared));
        let result = body(self);
        self.locals.truncate(locals);
        self.shared = shared;
        result
    }

    pub(super) fn spell(&mut self, name: &Name) -> Result<String> {
        let Some(level) = &name.level else { return Ok(name.text.clone()) };
        match self.constant(level)? {
            number @ 0.. => Ok(format!("{}{number}", name.text)),
            number => Err(fault!("a name cannot end in {number}").at(level.0.span)),
        }
    }

    pub(super) fn find(&self, name: &str) -> Option<Value> {
        let local = self.locals[self.frame..].iter().rfind(|(local, _)| local == name);
        let value = local.map(|(_, value)| value).or_else(|| self.names.get(name));
        value.cloned().or_else(|| predefined(name))
    }

    fn named(&mut self, name: &Name) -> Result<Value> {
        let name = self.spell(name)?;
        match self.find(&name) {
            Some(Value::Array(array)) if array.axes.is_empty() => {
                Ok(Value::Data(array.element.clone()))
            }
            Some(value) => Ok(value),
            None => Err(fault!("`{name}` is not defined")),
        }
    }

    fn subscript(&mut self, array: &Term, index: &[Term]) -> Result<Value> {
        match self.evaluate(array)? {
            scalar @ Value::Data(_) if index.is_empty() => Ok(scalar),
            value => {
                let (array, index) = (value.array().at(array.0.span)?, self.evaluate_all(index)?);
                elementwise(&index, |index| array.at(index).map(Value::Data))
            }
        }
    }

    fn call(&mut self, name: &Name, arguments: &[Term]) -> Result<Value> {
        let (name, arguments) = (self.spell(name)?, self.evaluate_all(arguments)?);
        match self.find(&name) {
            Some(Value::Function(function)) => self.expand(&name, &function, arguments),
            Some(Value::Type(dtype)) => self.builtin(&dtype.to_string(), &arguments),
            Some(Value::Array(_)) if !operators::exists(&name) && reduction(&name).is_none() => {
                Err(fault!("`{name}` is an array; its indices go in square brackets"))
            }
            _ => self.builtin(&name, &arguments),
        }
    }

    fn expand(&mut self, name: &str, function: &Function, arguments: Vec<Value>) -> Result<Value> {
        check_count(name, function.parameters.len(), arguments.len())?;
        let frame = mem::replace(&mut self.frame, self.locals.len());
        let value = self.scoped(|this| {
            let names = function.parameters.iter().map(|name| name.text.clone());
            this.locals.extend(iter::zip(names, arguments));
            this.evaluate(&function.body)
        });
        self.frame = frame;
        value
    }

    fn builtin(&mut self, name: &str, arguments: &[Value]) -> Result<Value> {
        if let ([Value::Array(array)], Some((op, domain))) = (arguments, reduction(name)) {
            let axes = array.shape()?.into_iter().enumerate();
            let axes: Vec<_> = axes.map(|(n, size)| Var::below(&format!("_r{n}"), size)).collect();
            let element = Value::Data(array.get(&indices(&axes)));
            let total = Expr::reduce_over(op, axes, term_of(name, domain, &element)?);
            return self.held(name, total.into());
        }
        views::function(name, arguments)
            .unwrap_or_else(|| elementwise(arguments, |scalars| operators::apply(name, scalars)))
    }

    fn choice(&mut self, [condition, then, otherwise]: &[Term; 3]) -> Result<Value> {
        let condition = self.evaluate(condition)?;
        if let Value::Condition(condition) = &condition
            && let Some(holds) = condition.decided()
        {
            return self.evaluate(if holds { then } else { otherwise });
        }
        elementwise(
            &[condition, self.evaluate(then)?, self.evaluate(otherwise)?],
            operators::choose,
        )
    }

    /// Brings a position from data into scope.
    pub(super) fn look_up(&mut self, lookup: &Lookup) -> Result<(Var, Expr)> {
        let Lookup { name, extent, position: term } = lookup;
        let position = position(&self.evaluate(term)?).at(term.0.span)?;
        let var = Var::below(&name.text, self.extent(extent)?);
        self.locals.push((name.text.clone(), Value::Index(Index::from(&var))));
        Ok((var, position))
    }

    fn with(&mut self, lookup: &Lookup, body: &Term) -> Result<Value> {
        self.scoped(|this| {
            let (var, position) = this.look_up(lookup)?;
            let Data { expr, stored } = this.evaluate(body)?.data()?;
            Ok(Value::Data(Data { expr: Expr::bind(var, position, expr), stored }))
        })
    }

    /// Brings axes into scope. One whose extent is yet to be inferred has no end.
    pub(super) fn open_axes(&mut self, axes: &[(Name, Option<Index>)]) -> Result<Vec<Var>> {
        check_axes(axes.len())?;
        let mut vars = Vec::new();
        for (position, (name, extent)) in axes.iter().enumerate() {
            super::check_name(name)?;
            if axes[..position].iter().any(|(earlier, _)| earlier.text == name.text) {
                return Err(fault!("the axis `{}` is listed twice", name.text).at(name.span));
            }
            // Two loops of a stage never share a name, even if one comes from a function's body.
            let mut label = name.text.clone();
            while self.is_axis_name(&label) {
                label.push('_');
            }
            let var =
                extent.as_ref().map_or_else(|| Var::signed(&label), |n| Var::below(&label, n));
            self.locals.push((name.text.clone(), Value::Index(Index::from(&var))));
            vars.push(var);
        }
        Ok(vars)
    }

    fn is_axis_name(&self, name: &str) -> bool {
        let is_named = |index: &Index| index.as_var().is_some_and(|var| var.name() == name);
        self.locals.iter().any(|(_, value)| matches!(value, Value::Index(i) if is_named(i)))
    }

    pub(super) fn extents(&mut self, axes: &[Axis]) -> Result<Vec<(Name, Option<Index>)>> {
        let extent = |axis: &Axis| {
            Ok((axis.name.clone(), axis.extent.as_ref().map(|term| self.extent(term)).transpose()?))
        };
        axes.iter().map(extent).collect()
    }

    fn reduce(&mut self, name: &str, axes: &[Axis], term: &Term) -> Result<Value> {
        let (op, domain) = reduction(name).ok_or_else(|| {
            fault!("`{name}` is no reduction; there are sum, product, min, max, any, all and xor")
        })?;
        let axes = self.extents(axes)?;
        let (axes, term) =
            self.scoped(|this| Ok((this.open_axes(&axes)?, this.evaluate(term)?)))?;
        elementwise(&[term], |term| {
            let term = term_of(name, domain, &term[0])?;
            let close = |axis| self.closed(axis, &[&term], None);
            let closed = axes.iter().map(close).collect::<Result<Vec<_>>>()?;
            let pairs = iter::zip(&axes, &closed).filter(|(open, closed)| open != closed);
            let pairs: Vec<_> = pairs.map(|(open, closed)| (open.clone(), closed.into())).collect();
            let term = if pairs.is_empty() { term } else { replacing(pairs).apply(&term) };
            Ok(Expr::reduce_over(op, closed, term).into())
        })
    }
}
