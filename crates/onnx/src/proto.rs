//! The messages of `onnx.proto`, with only the fields that are written.

use std::io::{self, Write};

use prost::Message;
use tinsmith_layers::tensor::DType;

/// The first with `Gelu`, and the version of the format that came with it.
const OPSET: i64 = 20;
const IR_VERSION: i64 = 9;
/// Protobuf's limit.
pub const MAX_BYTES: usize = i32::MAX as usize;

pub const FLOAT: i32 = 1;
pub const INT32: i32 = 6;
pub const INT64: i32 = 7;
pub const BOOL: i32 = 9;

/// Halves are widened.
pub fn type_of(dtype: DType) -> i32 {
    match dtype {
        DType::I32 => INT32,
        DType::Bool => BOOL,
        DType::U8 => 2,
        DType::I8 => 3,
        DType::U16 => 4,
        DType::I16 => 5,
        DType::U32 => 12,
        _ => FLOAT,
    }
}

/// Less its graph, which [`write`] adds.
#[derive(Message)]
struct Model {
    #[prost(int64, tag = 1)]
    ir_version: i64,
    #[prost(string, tag = 2)]
    producer_name: String,
    #[prost(string, tag = 3)]
    producer_version: String,
    #[prost(message, repeated, tag = 8)]
    opset_import: Vec<Opset>,
}

#[derive(Message)]
struct Opset {
    #[prost(string, required, tag = 1)]
    domain: String,
    #[prost(int64, tag = 2)]
    version: i64,
}

#[derive(Message)]
pub struct Graph {
    #[prost(message, repeated, tag = 1)]
    pub nodes: Vec<Node>,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(message, repeated, tag = 5)]
    pub initializers: Vec<Initializer>,
    #[prost(message, repeated, tag = 11)]
    pub inputs: Vec<Port>,
    #[prost(message, repeated, tag = 12)]
    pub outputs: Vec<Port>,
}

#[derive(Message)]
pub struct Node {
    #[prost(string, repeated, tag = 1)]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    pub outputs: Vec<String>,
    #[prost(string, tag = 3)]
    pub name: String,
    #[prost(string, tag = 4)]
    pub operator: String,
    #[prost(message, repeated, tag = 5)]
    pub attributes: Vec<Attribute>,
}

#[derive(Message)]
pub struct Attribute {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(float, optional, tag = 2)]
    float: Option<f32>,
    #[prost(int64, optional, tag = 3)]
    int: Option<i64>,
    #[prost(string, optional, tag = 4)]
    text: Option<String>,
    #[prost(int64, repeated, packed = "false", tag = 8)]
    ints: Vec<i64>,
    #[prost(string, repeated, tag = 9)]
    texts: Vec<String>,
    #[prost(int32, tag = 20)]
    kind: i32,
}

pub fn float(name: &str, value: f32) -> Attribute {
    Attribute { name: name.into(), float: Some(value), kind: 1, ..Attribute::default() }
}

pub fn int(name: &str, value: usize) -> Attribute {
    Attribute { name: name.into(), int: Some(value as i64), kind: 2, ..Attribute::default() }
}

pub fn text(name: &str, value: &str) -> Attribute {
    Attribute { name: name.into(), text: Some(value.into()), kind: 3, ..Attribute::default() }
}

pub fn ints(name: &str, values: &[usize]) -> Attribute {
    Attribute { name: name.into(), ints: signed(values), kind: 7, ..Attribute::default() }
}

pub fn texts(name: &str, values: &[&str]) -> Attribute {
    let texts = values.iter().map(|&value| value.into()).collect();
    Attribute { name: name.into(), texts, kind: 8, ..Attribute::default() }
}

pub fn signed(values: &[usize]) -> Vec<i64> {
    values.iter().map(|&value| value as i64).collect()
}

/// `TensorProto`.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Initializer {
    #[prost(int64, repeated, packed = "false", tag = 1)]
    pub shape: Vec<i64>,
    #[prost(int32, tag = 2)]
    pub element: i32,
    #[prost(string, tag = 8)]
    pub name: String,
    #[prost(bytes = "vec", required, tag = 9)]
    pub bytes: Vec<u8>,
}

/// `ValueInfoProto`.
#[derive(Message)]
pub struct Port {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, required, tag = 2)]
    kind: Type,
}

impl Port {
    pub fn new(name: &str, dtype: DType, axes: Vec<Axis>) -> Self {
        Self { name: name.into(), kind: Type { tensor: TensorType { element: type_of(dtype), shape: Shape { axes } } } }
    }
}

#[derive(Message)]
struct Type {
    #[prost(message, required, tag = 1)]
    tensor: TensorType,
}

#[derive(Message)]
struct TensorType {
    #[prost(int32, tag = 1)]
    element: i32,
    #[prost(message, required, tag = 2)]
    shape: Shape,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = 1)]
    axes: Vec<Axis>,
}

/// A size, a name, or neither.
#[derive(Message)]
pub struct Axis {
    #[prost(int64, optional, tag = 1)]
    pub size: Option<i64>,
    #[prost(string, optional, tag = 2)]
    pub name: Option<String>,
}

/// Writes a model one initializer at a time, so that the weights are not held once more.
pub fn write(mut graph: Graph, file: &mut impl Write) -> io::Result<()> {
    let mut head = Model {
        ir_version: IR_VERSION,
        producer_name: "tinsmith".into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        opset_import: vec![Opset { domain: String::new(), version: OPSET }],
    }
    .encode_to_vec();
    // Field 7, of a given length.
    head.push(7 << 3 | 2);
    prost::encode_length_delimiter(graph.encoded_len(), &mut head)?;
    if head.len() + graph.encoded_len() > MAX_BYTES {
        return Err(io::Error::other("the model is over ONNX's limit of 2 GiB"));
    }
    let initializers = std::mem::take(&mut graph.initializers);
    file.write_all(&head)?;
    file.write_all(&graph.encode_to_vec())?;
    let part = |initializer| Graph { initializers: vec![initializer], ..Graph::default() }.encode_to_vec();
    initializers.into_iter().try_for_each(|initializer| file.write_all(&part(initializer)))
}
