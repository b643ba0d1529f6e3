//! From the graph's inputs to a model's columns: missing values, categories and derived columns.

use std::collections::BTreeMap;

use fedra_core::{Error, Result, error};
use fedra_data::{Calculation, MISSING_WORDS, TableSpec, ways_to_write};

use super::arithmetic;
use super::graph::{Attribute, Graph, Type, Value};

pub struct Columns<'a> {
    pub graph: Graph,
    spec: &'a TableSpec,
    spellings: &'a [String],
    /// By the column's key.
    inputs: BTreeMap<String, (Type, Value)>,
    derived: BTreeMap<String, Value>,
}

impl<'a> Columns<'a> {
    pub fn new(spec: &'a TableSpec, spellings: &'a [String]) -> Columns<'a> {
        Columns {
            graph: Graph::default(),
            spec,
            spellings,
            inputs: BTreeMap::new(),
            derived: BTreeMap::new(),
        }
    }

    /// A column's numbers or days as doubles, in which NaN is a missing one.
    pub fn numbers(&mut self, key: &str) -> Result<Value> {
        let Some(derivation) = self.spec.derivation(key) else { return self.given_numbers(key) };
        if !self.derived.contains_key(key) {
            let value = self.calculate(&derivation.ok_or_else(|| underivable(key))?, key)?;
            let value = self.without_missing(key, value, |number| number);
            self.derived.insert(key.into(), value);
        }
        Ok(self.derived[key].clone())
    }

    fn given_numbers(&mut self, key: &str) -> Result<Value> {
        let input = self.input(key, Type::Float)?;
        let doubles = self.graph.cast(&input, Type::Double);
        Ok(self.without_missing(key, doubles, |number| f64::from(number as f32)))
    }

    fn without_missing(&mut self, key: &str, value: Value, as_given: fn(f64) -> f64) -> Value {
        let missing =
            self.spec.missing_in(key).into_iter().filter_map(|text| fedra_data::number_or_days(&text));
        missing.fold(value, |value, number| {
            let is_missing = self.graph.op_by("Equal", &value, as_given(number));
            self.graph.unless(&is_missing, f64::NAN, &value)
        })
    }

    /// In the expression of the column `own`, that name stands for the input.
    fn calculate(&mut self, calculation: &Calculation, own: &str) -> Result<Value> {
        match calculation {
            Calculation::Number(number) => Ok(self.graph.number(*number)),
            Calculation::Column(key) if key == own => self.given_numbers(key),
            Calculation::Column(key) => self.numbers(key),
            Calculation::Call(function, arguments) => {
                let arguments =
                    arguments.iter().map(|it| self.calculate(it, own)).collect::<Result<Vec<_>>>()?;
                arithmetic::apply(&mut self.graph, *function, &arguments).ok_or_else(|| underivable(own))
            }
        }
    }

    /// Each row's place among `levels`, as an integer. The next place is for a missing value, and the last for any other.
    pub fn places(&mut self, key: &str, levels: &[String]) -> Result<Value> {
        if self.spec.derivation(key).is_some() {
            return Err(underivable(key));
        }
        let (input, ways) = (self.input(key, Type::String)?, ways_to_write(levels));
        let missing = MISSING_WORDS.map(String::from).into_iter().chain(self.spec.missing_in(key));
        let missing = Vec::from_iter(missing.filter(|word| ways.iter().flatten().all(|level| level != word)));
        // A pattern ignores letter case on any system, which ONNX's own normaliser does not. One for each bit of the
        // distance from the last place keeps them few.
        let (last, graph) = (levels.len() + 1, &mut self.graph);
        let mut place = graph.number(last as f64);
        for bit in (0..=last.ilog2()).map(|power| 1 << power) {
            let words = ways.iter().chain([&missing]).enumerate().filter(|(at, _)| (last - at) & bit != 0);
            let pattern =
                Vec::from_iter(words.flat_map(|(_, words)| words).map(|word| pattern(word))).join("|");
            let matches = graph.op_with(
                "RegexFullMatch",
                &input,
                Attribute::text("pattern", format!("(?i){SPACE}*(?:{pattern}){SPACE}*")),
            );
            let lowered = graph.op_by("Sub", &place, bit as f64);
            place = graph.op("Where", [&*matches, &lowered, &place]);
        }
        Ok(graph.cast(&place, Type::Int64))
    }

    fn input(&mut self, key: &str, element: Type) -> Result<Value> {
        let name = self.spec.names(self.spellings)(key).split_whitespace().collect::<Vec<_>>().join(" ");
        if ["prediction", "probability"].contains(&&*name) {
            return Err(error!("the column `{name}` has the name of one of the graph's outputs")
                .help("rename it in a table file"));
        }
        match self.inputs.entry(key.into()).or_insert_with(|| (element, self.graph.input(&name, element))) {
            (given, input) if *given == element => Ok(input.clone()),
            _ => Err(error!(
                "the model takes `{name}` both as a number and as a category, and an input of ONNX has one type"
            )),
        }
    }
}

const SPACE: &str = r"[\s\pZ]";

/// Matches the cells whose key is `key`.
fn pattern(key: &str) -> String {
    let (sign, digits) = key.strip_prefix('-').map_or((r"\+?", key), |digits| ("-", digits));
    match digits.split_once('.').unwrap_or((digits, "")) {
        _ if !key.parse::<f64>().is_ok_and(|number| number.is_finite() && number.to_string() == key) => {
            let letter = |letter: char| match letter {
                ' ' => format!("{SPACE}+"),
                _ if letter.is_alphanumeric() => letter.into(),
                _ => format!(r"\x{{{:x}}}", u32::from(letter)),
            };
            key.chars().map(letter).collect()
        }
        (whole, "") => format!(r"{sign}0*{whole}(?:\.0*)?"),
        (whole, fraction) => format!(r"{sign}0*{}\.{fraction}0*", whole.trim_start_matches('0')),
    }
}

fn underivable(key: &str) -> Error {
    error!("`{key}` is derived from text, from a part of a date or as a category, which the ONNX graph cannot work out")
        .help("make it a column of each site's table file and train again, or score rows with `fedra predict`")
}
