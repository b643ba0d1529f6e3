//! An expression's functions as operators on doubles. NaN is SQL's null, and a condition is 1 or 0.

use fedra_data::Function;

use super::graph::{Attribute, Graph, Type, Value};

/// `None` for a function that ONNX lacks.
pub fn apply(graph: &mut Graph, function: Function, arguments: &[Value]) -> Option<Value> {
    let (first, rest) = arguments.split_first()?;
    let all = || arguments.iter().map(String::as_str);
    let result = match function {
        Function::Or => graph.any(arguments),
        Function::And => {
            let denied = Vec::from_iter(all().map(|it| graph.not(it)));
            let any = graph.any(&denied);
            graph.not(&any)
        }
        Function::Not => graph.not(first),
        Function::IsNull => {
            let is_null = graph.op("IsNaN", all());
            graph.cast(&is_null, Type::Double)
        }
        Function::Equal => graph.compare("Equal", first, &rest[0]),
        Function::Unequal => {
            let equal = graph.compare("Equal", first, &rest[0]);
            graph.not(&equal)
        }
        Function::Less => graph.compare("Less", first, &rest[0]),
        Function::AtMost => graph.compare("LessOrEqual", first, &rest[0]),
        Function::Greater => graph.compare("Greater", first, &rest[0]),
        Function::AtLeast => graph.compare("GreaterOrEqual", first, &rest[0]),
        Function::Between => {
            let outside = [graph.compare("Less", first, &rest[0]), graph.compare("Greater", first, &rest[1])];
            let outside = graph.any(&outside);
            graph.not(&outside)
        }
        Function::In => {
            let matches = Vec::from_iter(rest.iter().map(|item| graph.compare("Equal", first, item)));
            graph.any(&matches)
        }
        Function::Case | Function::Switch => {
            let is_switch = matches!(function, Function::Switch);
            let (otherwise, pairs) = arguments[usize::from(is_switch)..].split_last()?;
            pairs.rchunks(2).fold(otherwise.clone(), |otherwise, pair| {
                let holds =
                    if is_switch { graph.op("Equal", [&**first, &pair[0]]) } else { graph.is_true(&pair[0]) };
                graph.op("Where", [&*holds, &pair[1], &otherwise])
            })
        }
        Function::Coalesce | Function::Least | Function::Greatest => {
            rest.iter().fold(first.clone(), |kept, next| {
                let mut yields = graph.op("IsNaN", [&*kept]);
                if !matches!(function, Function::Coalesce) {
                    let beats = graph.op(
                        if matches!(function, Function::Least) { "Less" } else { "Greater" },
                        [&**next, &kept],
                    );
                    yields = graph.op("Or", [&*yields, &beats]);
                }
                graph.op("Where", [&*yields, next, &kept])
            })
        }
        Function::Add => graph.op("Add", all()),
        Function::Subtract => graph.op("Sub", all()),
        Function::DaysBetween => graph.op("Sub", all().rev()),
        Function::Multiply => graph.op("Mul", all()),
        Function::Divide => graph.op("Div", all()),
        Function::Remainder => graph.op_in("", "Mod", all(), vec![Attribute::int("fmod", 1)]),
        Function::Negate => graph.op("Neg", all()),
        Function::Power => {
            let power = graph.op("Pow", all());
            graph.null_with(&power, all())
        }
        Function::Round => graph.round(first, rest.first()),
        Function::Unary("abs", _) => graph.op("Abs", all()),
        Function::Unary("ln", _) => graph.op("Log", all()),
        Function::Unary("exp", _) => graph.op("Exp", all()),
        Function::Unary("sqrt", _) => graph.op("Sqrt", all()),
        Function::Unary("floor", _) => graph.op("Floor", all()),
        Function::Unary("ceil", _) => graph.op("Ceil", all()),
        Function::Unary(..) | Function::Part(_) => return None,
    };
    Some(graph.null_with(&result, [&*result]))
}

impl Graph {
    /// `value`, but NaN wherever one of `others` is not finite.
    pub fn null_with<'a>(&mut self, value: &str, others: impl IntoIterator<Item = &'a str>) -> Value {
        others.into_iter().fold(value.into(), |value: Value, other| {
            let zero = self.op("Sub", [other, other]);
            self.op("Add", [&*value, &zero])
        })
    }

    fn compare(&mut self, op_type: &str, one: &str, other: &str) -> Value {
        let holds = self.op(op_type, [one, other]);
        let number = self.cast(&holds, Type::Double);
        self.null_with(&number, [one, other])
    }

    fn is_true(&mut self, value: &str) -> Value {
        let size = self.op("Abs", [value]);
        self.op_by("Greater", &size, 0.0)
    }

    fn not(&mut self, value: &str) -> Value {
        let zero = self.number(0.0);
        self.compare("Equal", value, &zero)
    }

    /// True if any is. Otherwise their sum is 0, or else null.
    fn any(&mut self, values: &[Value]) -> Value {
        let sum = self.op("Sum", values.iter().map(String::as_str));
        values.iter().fold(sum, |otherwise, value| {
            let holds = self.is_true(value);
            self.unless(&holds, 1.0, &otherwise)
        })
    }

    /// A half goes away from zero, where ONNX's own rounds it to even.
    fn round(&mut self, value: &str, places: Option<&Value>) -> Value {
        let (ten, none) = (self.number(10.0), self.number(0.0));
        let scale = self.op("Pow", [&*ten, places.unwrap_or(&none)]);
        let scaled = self.op("Mul", [value, &scale]);
        let (size, sign) = (self.op("Abs", [&*scaled]), self.op("Sign", [&*scaled]));
        let raised = self.op_by("Add", &size, 0.5);
        let whole = self.op("Floor", [&*raised]);
        let signed = self.op("Mul", [&*whole, &sign]);
        self.op("Div", [&*signed, &scale])
    }
}
