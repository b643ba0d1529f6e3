//! A model as an ONNX graph that takes raw columns.

mod arithmetic;
mod columns;
mod glm;
mod graph;
mod network;
mod trees;

use fedra_core::{Result, error};
use fedra_data::Task;

use self::columns::Columns;
use self::graph::{Attribute, Graph, Type};
use crate::saved::{Kind, Saved};

pub fn onnx(saved: &Saved) -> Result<Vec<u8>> {
    let predictor = match &saved.kind {
        Kind::Glm(model) => return glm::graph(model, &saved.spellings).map(Graph::into_bytes),
        Kind::Trained(predictor) => predictor,
    };
    let (built, model) = (&predictor.built, &predictor.model);
    let encoding = built.encoding().ok_or_else(|| {
        error!("only a model of a table goes to ONNX")
            .help("PyTorch loads model.safetensors as it is, and can export that")
    })?;
    let mut columns = Columns::new(encoding.spec(), &saved.spellings);
    let outputs = match built.has_trees() {
        true => trees::outputs(&mut columns, built, encoding, model)?,
        false => network::outputs(&mut columns, encoding, model)?,
    };
    let mut graph = columns.graph;
    let outputs = graph.cast(&outputs, Type::Double);
    match encoding.task() {
        Task::Binary => graph.finish_binary(&outputs, encoding.classes()),
        Task::Multiclass => graph.finish_multiclass(&outputs, encoding.classes()),
        Task::Regression => {
            let (mean, deviation) = encoding.target_scale();
            let spread = graph.op_by("Mul", &outputs, deviation);
            let value = graph.op_by("Add", &spread, mean);
            graph.finish_number("prediction", &value);
        }
    }
    Ok(graph.into_bytes())
}

impl Graph {
    fn finish_number(&mut self, name: &str, value: &str) {
        let single = self.cast(value, Type::Float);
        self.output(name, Type::Float, &single);
    }

    fn finish_class(&mut self, place: &str, classes: Vec<String>) {
        let classes = self.texts(classes);
        let class = self.op("Gather", [&*classes, place]);
        self.output("prediction", Type::String, &class);
    }

    /// A row without a `logit` gets no class.
    fn finish_binary(&mut self, logit: &str, classes: &[String]) {
        let (is_positive, is_unknown) = (self.op_by("GreaterOrEqual", logit, 0.0), self.op("IsNaN", [logit]));
        let class = self.cast(&is_positive, Type::Double);
        let class = self.unless(&is_unknown, 2.0, &class);
        let place = self.cast(&class, Type::Int64);
        self.finish_class(&place, [classes, &[String::new()]].concat());
        let probability = self.op("Sigmoid", [logit]);
        let probability = self.unless(&is_unknown, f64::NAN, &probability);
        self.finish_number("probability", &probability);
    }

    fn finish_multiclass(&mut self, logits: &str, classes: &[String]) {
        let place = self.op_with("ArgMax", logits, Attribute::int("axis", 1));
        self.finish_class(&place, classes.to_vec());
        let probabilities = self.op_with("Softmax", logits, Attribute::int("axis", 1));
        let probability =
            self.op_in("", "GatherElements", [&*probabilities, &place], vec![Attribute::int("axis", 1)]);
        self.finish_number("probability", &probability);
    }
}
