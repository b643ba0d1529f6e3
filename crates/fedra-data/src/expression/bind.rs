//! Ties an expression to a table's columns, each read as the kind that its use calls for, and works out every row.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;

use super::function::{Function, is_true};
use super::{Expression, Flaw, Node, Term};
use crate::cell::text::{clean, natural_order, value_key};
use crate::cell::{Kind, date, truth};
use crate::column::Values;
use crate::error::{DataError, Result};
use crate::limits;

/// A table, as an expression reads it.
pub trait Columns {
    fn rows(&self) -> usize;

    /// A column as `kind`, or else as the kind that it holds. As [`Kind::Empty`], any number stands for a value.
    fn read(&self, key: &str, kind: Option<Kind>) -> Result<Values>;
}

/// An expression's value in every row. NaN is a missing one.
pub struct Outcome {
    pub kind: Kind,
    /// For text, places among the `words`.
    pub values: Vec<f64>,
    pub words: Vec<String>,
}

impl Expression {
    pub fn evaluate(&self, columns: &dyn Columns) -> Result<Outcome> {
        let mut binder = Binder::new(self, columns);
        let kind = binder.kind_of(&self.root)?;
        binder.evaluate(kind)
    }

    /// Whether each row meets it. A row for which it is unknown does not.
    pub fn holds(&self, columns: &dyn Columns) -> Result<Vec<bool>> {
        Ok(Binder::new(self, columns).evaluate(Kind::Number)?.values.into_iter().map(is_true).collect())
    }

    pub(super) fn check(&self) -> Result<()> {
        self.evaluate(&NoTable).map(drop)
    }

    /// Fails unless it can be a condition.
    pub fn check_condition(&self) -> Result<()> {
        self.holds(&NoTable).map(drop)
    }
}

struct NoTable;

impl Columns for NoTable {
    fn rows(&self) -> usize {
        0
    }

    fn read(&self, _: &str, _: Option<Kind>) -> Result<Values> {
        Ok(Values::Empty)
    }
}

/// A tree in which all is numbers: text stands as its rank among the words that occur.
enum Bound {
    Constant(f64),
    Word(usize),
    Numbers(Arc<Values>),
    /// A column of categories, with the word of each level.
    Words(Arc<Values>, Vec<usize>),
    Call(Function, Vec<Bound>),
}

impl Bound {
    fn value(&self, row: usize, ranks: &[f64]) -> f64 {
        match self {
            Self::Constant(number) => *number,
            Self::Word(word) => ranks[*word],
            Self::Numbers(values) => values.number(row as u32).unwrap_or(f64::NAN),
            Self::Words(values, words) => {
                let word = values.categories().and_then(|it| words.get(it.codes[row] as usize));
                word.map_or(f64::NAN, |&word| ranks[word])
            }
            Self::Call(function, arguments) => {
                function.apply(arguments.len(), |at| arguments[at].value(row, ranks))
            }
        }
    }
}

struct Binder<'a> {
    expression: &'a Expression,
    columns: &'a dyn Columns,
    read: BTreeMap<(&'a str, Option<u8>), Arc<Values>>,
    /// Each word by its key, with its number and its spelling.
    words: BTreeMap<String, (usize, String)>,
    /// Whether text is being compared with a yes or a no, which then matches any way to write that.
    unifies_truths: bool,
}

impl<'a> Binder<'a> {
    fn new(expression: &'a Expression, columns: &'a dyn Columns) -> Self {
        Binder { expression, columns, read: BTreeMap::new(), words: BTreeMap::new(), unifies_truths: false }
    }

    fn evaluate(mut self, kind: Kind) -> Result<Outcome> {
        let bound = self.bind(&self.expression.root, kind)?;
        let mut words = Vec::from_iter(self.words);
        words.sort_by(|one, other| natural_order(&one.0, &other.0));
        let mut ranks = vec![0.0; words.len()];
        words.iter().zip(0u32..).for_each(|((_, (word, _)), rank)| ranks[*word] = rank.into());
        let value = |row| {
            Some(bound.value(row, &ranks)).filter(|it| it.abs() <= limits::MAGNITUDE).unwrap_or(f64::NAN)
        };
        let values = (0..self.columns.rows()).into_par_iter().with_min_len(4096).map(value).collect();
        Ok(Outcome { kind, values, words: words.into_iter().map(|(_, (_, spelling))| spelling).collect() })
    }

    /// The kind that `node` has if nothing else asks for one. [`Kind::Empty`] fits any.
    fn kind_of(&mut self, node: &'a Node) -> Result<Kind> {
        Ok(match &node.term {
            Term::Null => Kind::Empty,
            Term::Number(_) => Kind::Number,
            Term::Date(_) => Kind::Date,
            Term::Text(text) => date::parse(date::ISO, text).map_or(Kind::Category, |_| Kind::Date),
            Term::Column(key) => self.column(key, None)?.kind(),
            Term::Call(function @ (Function::Add | Function::Subtract), arguments) => {
                match (function, self.term_kind(&arguments[0])?, self.term_kind(&arguments[1])?) {
                    (_, Kind::Empty, _) | (_, _, Kind::Empty) => Kind::Empty,
                    (Function::Subtract, Kind::Date, Kind::Date) | (_, Kind::Number, Kind::Number) => {
                        Kind::Number
                    }
                    (_, Kind::Date, Kind::Number) | (Function::Add, Kind::Number, Kind::Date) => Kind::Date,
                    _ => {
                        return Err(self.flaw(
                            node,
                            "a date takes only days added, or days or a date subtracted".into(),
                        ));
                    }
                }
            }
            Term::Call(function, arguments) => match with_role(*function, arguments, Role::Result) {
                results if results.is_empty() => Kind::Number,
                results => self.common_kind(&results)?,
            },
        })
    }

    /// The kind of one side of a sum or a difference.
    fn term_kind(&mut self, node: &'a Node) -> Result<Kind> {
        Ok(Some(self.kind_of(node)?).filter(|&kind| kind != Kind::Category).unwrap_or(Kind::Number))
    }

    /// The kind as which all of `nodes` are read. A column has the last say, since its cells can be read as several.
    fn common_kind(&mut self, nodes: &[&'a Node]) -> Result<Kind> {
        let mut nodes = nodes.to_vec();
        nodes.sort_by_key(|node| match &node.term {
            Term::Text(text) => 1 + u8::from(date::parse(date::ISO, text).is_some()),
            Term::Column(_) => 3,
            _ => 0,
        });
        let mut kinds = nodes.into_iter().map(|node| self.kind_of(node));
        kinds.find(|kind| *kind != Ok(Kind::Empty)).unwrap_or(Ok(Kind::Empty))
    }

    fn bind(&mut self, node: &'a Node, kind: Kind) -> Result<Bound> {
        Ok(match (&node.term, kind) {
            (Term::Null, _) => Bound::Constant(f64::NAN),
            (Term::Number(value), Kind::Number) | (Term::Date(value), Kind::Date) => Bound::Constant(*value),
            (Term::Text(text), Kind::Category) => Bound::Word(self.word(&value_key(text), &clean(text))),
            (Term::Text(text), Kind::Date) if let Some(days) = date::parse(date::ISO, text) => {
                Bound::Constant(days)
            }
            (Term::Text(text), Kind::Number) if let Ok(number) = text.parse() => Bound::Constant(number),
            (Term::Column(key), _) => {
                let values = self.column(key, Some(kind))?;
                let levels =
                    values.categories().map(|it| it.levels.iter().map(|it| self.word(&it.key, it.shown())));
                levels
                    .map(Vec::from_iter)
                    .map_or(Bound::Numbers(values.clone()), |words| Bound::Words(values, words))
            }
            (Term::Call(function, arguments), _) => self.call(node, *function, arguments, kind)?,
            _ => return Err(self.mismatch(node, kind)),
        })
    }

    fn call(
        &mut self,
        node: &'a Node,
        function: Function,
        arguments: &'a [Node],
        kind: Kind,
    ) -> Result<Bound> {
        if with_role(function, arguments, Role::Result).is_empty()
            && ![kind, Kind::Empty].contains(&self.kind_of(node)?)
        {
            return Err(self.mismatch(node, kind));
        }
        let compared = with_role(function, arguments, Role::Compared);
        let (compared_kind, outer) = (self.common_kind(&compared)?, self.unifies_truths);
        let texts = || {
            compared
                .iter()
                .filter_map(|it| if let Term::Text(text) = &it.term { Some((it, text)) } else { None })
        };
        if let Some((node, _)) = texts().find(|(_, text)| text.is_empty()) {
            return Err(
                self.flaw(node, "an empty cell is missing, so write `is null` or `is not null`".into())
            );
        }
        let has_truth = texts().any(|(_, text)| text.len() > 1 && truth::of(&text.to_lowercase()).is_some());
        let mut bound = Vec::new();
        for (at, argument) in arguments.iter().enumerate() {
            let role = role(function, at, arguments.len());
            let kind = match (role, &argument.term) {
                (Role::Result, _) => kind,
                (Role::Compared, _) => compared_kind,
                (Role::Of(kind), _) => kind,
                (Role::Term, _) => self.term_kind(argument)?,
                (Role::Any, Term::Column(_)) => Kind::Empty,
                (Role::Any, _) => self.kind_of(argument)?,
            };
            self.unifies_truths = if role == Role::Compared { has_truth } else { outer };
            bound.push(self.bind(argument, kind)?);
        }
        self.unifies_truths = outer;
        Ok(Bound::Call(function, bound))
    }

    fn column(&mut self, key: &'a str, kind: Option<Kind>) -> Result<Arc<Values>> {
        let id = (key, kind.map(|kind| kind as u8));
        if !self.read.contains_key(&id) {
            self.read.insert(id, self.columns.read(key, kind)?.into());
        }
        Ok(self.read[&id].clone())
    }

    fn word(&mut self, key: &str, spelling: &str) -> usize {
        let key = if self.unifies_truths { truth::unified(key) } else { key };
        let (next, spelling) = (self.words.len(), if truth::of(key).is_some() { key } else { spelling });
        self.words.entry(key.to_owned()).or_insert_with(|| (next, spelling.to_owned())).0
    }

    fn mismatch(&mut self, node: &'a Node, kind: Kind) -> DataError {
        let own = self.kind_of(node).unwrap_or(Kind::Empty);
        self.flaw(node, format!("this gives {}, in a place for {}", own.plural(), kind.plural()))
    }

    fn flaw(&self, node: &Node, problem: String) -> DataError {
        Flaw(node.at, problem).in_text(&self.expression.text)
    }
}

/// What decides the kind of an argument.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// It may become the result.
    Result,
    /// It is compared with others, which must be of its kind.
    Compared,
    /// A number or a date that is added or subtracted.
    Term,
    Any,
    Of(Kind),
}

fn role(function: Function, at: usize, count: usize) -> Role {
    use Function::*;
    match function {
        Equal | Unequal | Less | AtMost | Greater | AtLeast | Between | In => Role::Compared,
        Coalesce | Least | Greatest => Role::Result,
        Case | Switch if at + 1 == count => Role::Result,
        Case if at % 2 == 1 => Role::Result,
        Switch if at % 2 == 1 || at == 0 => Role::Compared,
        Switch => Role::Result,
        Add | Subtract => Role::Term,
        IsNull => Role::Any,
        Part(_) | DaysBetween => Role::Of(Kind::Date),
        _ => Role::Of(Kind::Number),
    }
}

fn with_role(function: Function, arguments: &[Node], wanted: Role) -> Vec<&Node> {
    let all = arguments.iter().enumerate();
    all.filter(|(at, _)| role(function, *at, arguments.len()) == wanted).map(|(_, node)| node).collect()
}
