//! Expressions over one row, in a small subset of SQL.

mod bind;
mod function;
mod parse;
mod token;

use std::collections::BTreeSet;

pub use bind::{Columns, Outcome};
pub use function::Function;

use crate::error::{DataError, quote};

const MAX_CHARS: usize = 10_000;
const MAX_DEPTH: usize = 200;

/// An expression that is well formed, and whose kinds fit as far as that shows without a table.
#[derive(Clone, Debug)]
pub struct Expression {
    text: String,
    root: Node,
}

#[derive(Clone, Debug)]
struct Node {
    /// Where it is in the text, in bytes.
    at: usize,
    depth: usize,
    term: Term,
}

#[derive(Clone, Debug)]
enum Term {
    Null,
    Number(f64),
    Date(f64),
    Text(String),
    /// By its key.
    Column(String),
    Call(Function, Vec<Node>),
}

/// An expression in which every value is a number, and NaN is a missing one.
pub enum Calculation {
    Number(f64),
    /// By its key.
    Column(String),
    Call(Function, Vec<Calculation>),
}

/// What is wrong, and at which byte of the text.
struct Flaw(usize, String);

impl Expression {
    /// The error says what is wrong, and where.
    pub fn parse(text: &str) -> Result<Expression, String> {
        if text.chars().nth(MAX_CHARS).is_some() {
            return Err(format!("it is over {MAX_CHARS} characters long"));
        }
        let root = parse::parse(text).map_err(|flaw| flaw.in_text(text).to_string())?;
        let expression = Expression { text: text.to_owned(), root };
        expression.check().map_err(|error| error.to_string())?;
        Ok(expression)
    }

    /// The keys of the columns that it reads.
    pub fn reads(&self) -> BTreeSet<String> {
        let (mut keys, mut nodes) = (BTreeSet::new(), vec![&self.root]);
        while let Some(node) = nodes.pop() {
            match &node.term {
                Term::Column(key) => _ = keys.insert(key.clone()),
                Term::Call(_, arguments) => nodes.extend(arguments),
                _ => {}
            }
        }
        keys
    }

    /// The expression as arithmetic, unless it has text in it.
    pub fn calculation(&self) -> Option<Calculation> {
        fn of(node: &Node) -> Option<Calculation> {
            Some(match &node.term {
                Term::Null => Calculation::Number(f64::NAN),
                Term::Number(number) | Term::Date(number) => Calculation::Number(*number),
                Term::Text(_) => return None,
                Term::Column(key) => Calculation::Column(key.clone()),
                Term::Call(function, arguments) => {
                    Calculation::Call(*function, arguments.iter().map(of).collect::<Option<_>>()?)
                }
            })
        }
        of(&self.root)
    }

    /// The key of the column that it names, if it does nothing else.
    pub fn as_column(&self) -> Option<&str> {
        if let Term::Column(key) = &self.root.term { Some(key) } else { None }
    }
}

impl Flaw {
    fn in_text(self, text: &str) -> DataError {
        let (before, rest) = text.split_at(self.0);
        DataError::new(match rest {
            "" => format!("{}, at the end of {}", self.1, quote(text)),
            _ => format!("{}, at character {}: {}", self.1, before.chars().count() + 1, quote(rest)),
        })
    }
}
