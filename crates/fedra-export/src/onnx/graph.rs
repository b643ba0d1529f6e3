//! An ONNX graph under construction, with the few messages of `onnx.proto` that it needs.

use prost::Message;

/// The first with `RegexFullMatch`, and the files that go with it.
const OPSET: i64 = 20;
const ML_OPSET: i64 = 3;
const IR_VERSION: i64 = 9;
pub const ML: &str = "ai.onnx.ml";

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Float = 1,
    Int64 = 7,
    String = 8,
    Double = 11,
}

/// The name of a tensor.
pub type Value = String;

#[derive(Message)]
struct Model {
    #[prost(int64, tag = "1")]
    ir_version: i64,
    #[prost(string, tag = "2")]
    producer_name: String,
    #[prost(string, tag = "3")]
    producer_version: String,
    #[prost(message, optional, tag = "7")]
    graph: Option<Graph>,
    #[prost(message, repeated, tag = "8")]
    opset_import: Vec<Opset>,
}

#[derive(Message)]
struct Opset {
    #[prost(string, tag = "1")]
    domain: String,
    #[prost(int64, tag = "2")]
    version: i64,
}

#[derive(Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Node>,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "5")]
    initializers: Vec<Tensor>,
    #[prost(message, repeated, tag = "11")]
    inputs: Vec<Port>,
    #[prost(message, repeated, tag = "12")]
    outputs: Vec<Port>,
}

#[derive(Message)]
struct Node {
    #[prost(string, repeated, tag = "1")]
    inputs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    outputs: Vec<String>,
    #[prost(string, tag = "4")]
    op_type: String,
    #[prost(message, repeated, tag = "5")]
    attributes: Vec<Attribute>,
    #[prost(string, tag = "7")]
    domain: String,
}

#[derive(Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int64, optional, tag = "3")]
    one_int: Option<i64>,
    #[prost(string, optional, tag = "4")]
    one_text: Option<String>,
    #[prost(float, repeated, tag = "7")]
    floats: Vec<f32>,
    #[prost(int64, repeated, tag = "8")]
    ints: Vec<i64>,
    #[prost(string, repeated, tag = "9")]
    texts: Vec<String>,
    #[prost(int32, tag = "20")]
    kind: i32,
}

impl Attribute {
    pub fn int(name: &str, int: i64) -> Attribute {
        Attribute { name: name.into(), one_int: Some(int), kind: 2, ..Attribute::default() }
    }

    pub fn text(name: &str, text: String) -> Attribute {
        Attribute { name: name.into(), one_text: Some(text), kind: 3, ..Attribute::default() }
    }

    pub fn floats(name: &str, floats: impl Iterator<Item = f32>) -> Attribute {
        Attribute { name: name.into(), floats: floats.collect(), kind: 6, ..Attribute::default() }
    }

    pub fn ints(name: &str, ints: impl Iterator<Item = usize>) -> Attribute {
        Attribute {
            name: name.into(),
            ints: ints.map(|it| it as i64).collect(),
            kind: 7,
            ..Attribute::default()
        }
    }

    pub fn texts<'a>(name: &str, texts: impl Iterator<Item = &'a str>) -> Attribute {
        Attribute {
            name: name.into(),
            texts: texts.map(String::from).collect(),
            kind: 8,
            ..Attribute::default()
        }
    }
}

#[derive(Message)]
struct Tensor {
    #[prost(int64, repeated, tag = "1")]
    dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    data_type: i32,
    #[prost(float, repeated, tag = "4")]
    floats: Vec<f32>,
    #[prost(string, repeated, tag = "6")]
    texts: Vec<String>,
    #[prost(string, tag = "8")]
    name: String,
    #[prost(double, repeated, tag = "10")]
    doubles: Vec<f64>,
}

#[derive(Message)]
struct Port {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    kind: Option<PortType>,
}

#[derive(Message)]
struct PortType {
    #[prost(message, optional, tag = "1")]
    tensor: Option<TensorType>,
}

#[derive(Message)]
struct TensorType {
    #[prost(int32, tag = "1")]
    element: i32,
    #[prost(message, optional, tag = "2")]
    shape: Option<Shape>,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = "1")]
    dimensions: Vec<Dimension>,
}

#[derive(Message)]
struct Dimension {
    #[prost(int64, optional, tag = "1")]
    size: Option<i64>,
    #[prost(string, optional, tag = "2")]
    name: Option<String>,
}

impl Port {
    /// Of shape [N, 1].
    fn column(name: &str, element: Type) -> Port {
        let dimensions =
            vec![Dimension { size: None, name: Some("N".into()) }, Dimension { size: Some(1), name: None }];
        let tensor = Some(TensorType { element: element as i32, shape: Some(Shape { dimensions }) });
        Port { name: name.into(), kind: Some(PortType { tensor }) }
    }
}

impl Graph {
    pub fn input(&mut self, name: &str, element: Type) -> Value {
        self.inputs.push(Port::column(name, element));
        name.into()
    }

    pub fn output(&mut self, name: &str, element: Type, value: &str) {
        self.op("Identity", [value]);
        self.nodes.last_mut().into_iter().for_each(|node| node.outputs = vec![name.into()]);
        self.outputs.push(Port::column(name, element));
    }

    pub fn op<'a>(&mut self, op_type: &str, inputs: impl IntoIterator<Item = &'a str>) -> Value {
        self.op_in("", op_type, inputs, Vec::new())
    }

    pub fn op_with(&mut self, op_type: &str, input: &str, attribute: Attribute) -> Value {
        self.op_in("", op_type, [input], vec![attribute])
    }

    pub fn op_in<'a>(
        &mut self,
        domain: &str,
        op_type: &str,
        inputs: impl IntoIterator<Item = &'a str>,
        attributes: Vec<Attribute>,
    ) -> Value {
        let (name, inputs) = (self.fresh_name(), inputs.into_iter().map(String::from).collect());
        self.nodes.push(Node {
            inputs,
            outputs: vec![name.clone()],
            op_type: op_type.into(),
            attributes,
            domain: domain.into(),
        });
        name
    }

    /// `value` with a `number` as the second operand.
    pub fn op_by(&mut self, op_type: &str, value: &str, number: f64) -> Value {
        let number = self.number(number);
        self.op(op_type, [value, &number])
    }

    pub fn cast(&mut self, value: &str, to: Type) -> Value {
        self.op_with("Cast", value, Attribute::int("to", to as i64))
    }

    /// `number` where `condition` holds, and else `otherwise`.
    pub fn unless(&mut self, condition: &str, number: f64, otherwise: &str) -> Value {
        let number = self.number(number);
        self.op("Where", [condition, &number, otherwise])
    }

    pub fn number(&mut self, number: f64) -> Value {
        self.doubles(&[], vec![number])
    }

    pub fn doubles(&mut self, dims: &[usize], doubles: Vec<f64>) -> Value {
        self.constant(dims, Type::Double, Tensor { doubles, ..Tensor::default() })
    }

    pub fn floats(&mut self, dims: &[usize], floats: Vec<f32>) -> Value {
        self.constant(dims, Type::Float, Tensor { floats, ..Tensor::default() })
    }

    pub fn texts(&mut self, texts: Vec<String>) -> Value {
        self.constant(&[texts.len()], Type::String, Tensor { texts, ..Tensor::default() })
    }

    fn constant(&mut self, dims: &[usize], element: Type, values: Tensor) -> Value {
        let (name, dims) = (self.fresh_name(), dims.iter().map(|&size| size as i64).collect());
        self.initializers.push(Tensor { name: name.clone(), dims, data_type: element as i32, ..values });
        name
    }

    /// No column's name has two spaces in a row.
    fn fresh_name(&self) -> String {
        format!("fedra  {}", self.nodes.len() + self.initializers.len())
    }

    pub fn into_bytes(self) -> Vec<u8> {
        let opsets =
            [("", OPSET), (ML, ML_OPSET)].map(|(domain, version)| Opset { domain: domain.into(), version });
        let model = Model {
            ir_version: IR_VERSION,
            producer_name: "fedra".into(),
            producer_version: env!("CARGO_PKG_VERSION").into(),
            graph: Some(Graph { name: "model".into(), ..self }),
            opset_import: opsets.into(),
        };
        model.encode_to_vec()
    }
}
