//! R's model formulas, such as `Surv(time, died) ~ age + sex * arm + strata(site)`.

use std::collections::BTreeSet;
use std::fmt;

use super::{Reading, Use};
use crate::cell::text::column_key;
use crate::error::quote;

const MAX_CHARS: usize = 20_000;
const MAX_DEPTH: usize = 32;
const MAX_TERMS: usize = 500;
const MAX_KNOTS: usize = 20;
const FUNCTIONS: &str = "a formula has only `factor`, `log`, `spline`, `offset`, `strata` and `Surv`; \
    make any other column in `data.derive`";

/// Something that has a value in each row. Names are as the user wrote them.
#[derive(Clone, Debug, PartialEq)]
pub enum Variable {
    /// The site's own name.
    Site,
    Column(String),
    Factor(String),
    Log(String),
    /// A natural cubic spline, with its knots in ascending order.
    Spline(String, Vec<f64>),
}

impl Variable {
    /// A name outside a formula. As inside one, a column that is called `site` goes in backticks.
    pub fn named(name: &str) -> Variable {
        match name.trim().strip_prefix('`').and_then(|rest| rest.strip_suffix('`')) {
            Some(quoted) => Variable::Column(quoted.into()),
            None if column_key(name) == "site" => Variable::Site,
            None => Variable::Column(name.trim().into()),
        }
    }

    /// The same, with its values taken as categories.
    pub fn into_factor(self) -> Variable {
        if let Variable::Column(name) = self { Variable::Factor(name) } else { self }
    }

    pub fn column(&self) -> Option<&str> {
        match self {
            Variable::Site => None,
            Variable::Column(name)
            | Variable::Factor(name)
            | Variable::Log(name)
            | Variable::Spline(name, _) => Some(name),
        }
    }

    pub fn as_use(&self) -> Option<Use> {
        let reading = if matches!(self, Variable::Factor(_)) { Reading::Factor } else { Reading::Plain };
        Some(Use::new(self.column()?, reading))
    }

    fn identity(&self) -> (String, Option<Use>, Option<&[f64]>) {
        let knots = if let Variable::Spline(_, knots) = self { Some(&knots[..]) } else { None };
        (column_key(&self.to_string()), self.as_use(), knots)
    }
}

/// As the names of terms have it.
impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Variable::Site => f.write_str("site"),
            Variable::Column(name) | Variable::Factor(name) => f.write_str(name),
            Variable::Log(name) => write!(f, "log({name})"),
            Variable::Spline(name, _) => write!(f, "spline({name})"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Formula {
    /// The response, or for survival whether the row ends in an event.
    pub outcome: Variable,
    /// For survival: the start of each row, if it has one, and its end.
    pub times: Option<(Option<Variable>, Variable)>,
    /// In the order in which they first appear.
    pub variables: Vec<Variable>,
    /// Each is a product of some of the variables. Main effects come first, as in R.
    pub terms: Vec<BTreeSet<usize>>,
    pub has_intercept: bool,
    pub offsets: Vec<Variable>,
    pub strata: Vec<Variable>,
}

impl Formula {
    /// The error says what is wrong, and at which character.
    pub fn parse(text: &str) -> Result<Formula, String> {
        if text.chars().count() > MAX_CHARS {
            return Err(format!("it has over {MAX_CHARS} characters"));
        }
        let (variables, terms, offsets, strata) = Default::default();
        let formula = Formula {
            outcome: Variable::Site,
            times: None,
            variables,
            terms,
            has_intercept: true,
            offsets,
            strata,
        };
        let mut parser = Parser { text, rest: text, depth: 0, formula };
        parser.response()?;
        parser.expect('~')?;
        let mut terms = parser.sum()?;
        if !parser.rest.trim().is_empty() {
            return Err(parser.fault("`+`, `-`, `*` or `:` must come next"));
        }
        terms.sort_by_key(BTreeSet::len);
        let formula = Formula { terms, ..parser.formula };
        match formula.variables.iter().find(|variable| variable.identity() == formula.outcome.identity()) {
            Some(twice) => Err(format!("`{twice}` is on both sides of `~`")),
            None => Ok(formula),
        }
    }

    /// The columns that it reads.
    pub fn uses(&self) -> Vec<Use> {
        let times = self.times.iter().flat_map(|(start, stop)| start.iter().chain([stop]));
        let plain = times.chain([&self.outcome]).chain(&self.variables).chain(&self.offsets);
        let strata = self.strata.iter().filter_map(|it| Some(Use::new(it.column()?, Reading::Strata)));
        plain.filter_map(Variable::as_use).chain(strata).collect()
    }
}

/// The terms of part of a formula. An offset, strata and the intercept have none.
type Terms = Vec<BTreeSet<usize>>;

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    depth: usize,
    formula: Formula,
}

impl<'a> Parser<'a> {
    fn response(&mut self) -> Result<(), String> {
        let before = self.rest;
        if self.word().eq_ignore_ascii_case("surv") && self.take('(') {
            self.formula.outcome = match &self.columns()?[..] {
                [stop, event] => {
                    self.formula.times = Some((None, stop.clone()));
                    event.clone()
                }
                [start, stop, event] => {
                    self.formula.times = Some((Some(start.clone()), stop.clone()));
                    event.clone()
                }
                _ => return Err(self.fault("write `Surv(time, event)` or `Surv(start, stop, event)`")),
            };
            return Ok(());
        }
        self.rest = before;
        self.formula.outcome = self.variable()?;
        match self.formula.outcome {
            Variable::Site | Variable::Spline(..) => Err(self.fault("the response must be a column")),
            _ => Ok(()),
        }
    }

    fn sum(&mut self) -> Result<Terms, String> {
        let (mut terms, mut is_removed) = (Terms::new(), self.take('-'));
        loop {
            let before = self.rest;
            match self.word() {
                constant @ ("0" | "1") if self.depth == 0 => {
                    self.formula.has_intercept = (constant == "1") != is_removed
                }
                function if self.depth == 0 && !is_removed && self.take_special(function)? => {}
                _ => {
                    self.rest = before;
                    let more = self.product()?;
                    match is_removed {
                        true => terms.retain(|term| !more.contains(term)),
                        false => terms = self.distinct(terms.into_iter().chain(more))?,
                    }
                }
            }
            is_removed = self.take('-');
            if !is_removed && !self.take('+') {
                return Ok(terms);
            }
        }
    }

    /// Reads the rest of `offset(…)` or `strata(…)`, if `function` begins one.
    fn take_special(&mut self, function: &str) -> Result<bool, String> {
        if function == "offset" && self.take('(') {
            let offset = self.variable()?;
            if !matches!(offset, Variable::Column(_) | Variable::Log(_)) {
                return Err(self.fault("an offset is a column, or its `log`"));
            }
            self.formula.offsets.push(offset);
            return self.expect(')').map(|()| true);
        }
        let is_strata = function == "strata" && self.take('(');
        if is_strata {
            let strata = self.names()?;
            self.formula.strata.extend(strata);
        }
        Ok(is_strata)
    }

    fn product(&mut self) -> Result<Terms, String> {
        let mut terms = self.interaction()?;
        while self.take('*') {
            let other = self.interaction()?;
            let crossed = self.crossed(&terms, &other)?;
            terms = self.distinct(terms.into_iter().chain(other).chain(crossed))?;
        }
        Ok(terms)
    }

    fn interaction(&mut self) -> Result<Terms, String> {
        let mut terms = self.atom()?;
        while self.take(':') {
            let other = self.atom()?;
            terms = self.crossed(&terms, &other)?;
        }
        Ok(terms)
    }

    fn atom(&mut self) -> Result<Terms, String> {
        if self.take('(') {
            if self.depth == MAX_DEPTH {
                return Err(self.fault(&format!("brackets are nested over {MAX_DEPTH} deep")));
            }
            self.depth += 1;
            let terms = self.sum()?;
            self.depth -= 1;
            return self.expect(')').map(|()| terms);
        }
        let variable = self.variable()?;
        let (known, identity) = (&mut self.formula.variables, variable.identity());
        let place = known.iter().position(|other| other.identity() == identity).unwrap_or(known.len());
        known.extend((place == known.len()).then_some(variable));
        if known.len() > MAX_TERMS {
            return Err(format!("it has over {MAX_TERMS} variables"));
        }
        Ok(vec![BTreeSet::from([place])])
    }

    fn variable(&mut self) -> Result<Variable, String> {
        let before = self.rest;
        let function = self.word();
        if function.is_empty() || !self.take('(') {
            self.rest = before;
            return self.name();
        }
        let variable = match function {
            "factor" | "as.factor" => self.name()?.into_factor(),
            "log" => Variable::Log(self.column()?),
            "spline" => Variable::Spline(self.column()?, self.knots()?),
            _ => {
                self.rest = before;
                let is_special = matches!(function, "offset" | "strata");
                return Err(self.fault(if is_special {
                    "that must be a term of its own"
                } else {
                    FUNCTIONS
                }));
            }
        };
        self.expect(')').map(|()| variable)
    }

    fn knots(&mut self) -> Result<Vec<f64>, String> {
        let mut knots = Vec::new();
        while self.take(',') {
            let (knot, rest) = self.rest.split_at(self.rest.find([',', ')']).unwrap_or(self.rest.len()));
            let knot = knot.trim().parse::<f64>().ok().filter(|knot| knot.abs() <= crate::limits::MAGNITUDE);
            knots.push(knot.ok_or_else(|| self.fault("a knot must be a number"))?);
            self.rest = rest;
        }
        match (3..=MAX_KNOTS).contains(&knots.len()) && knots.is_sorted_by(|low, high| low < high) {
            true => Ok(knots),
            false => Err(self.fault(&format!(
                "a spline needs 3 to {MAX_KNOTS} knots in ascending order, as in `spline(age, 30, 50, 70)`"
            ))),
        }
    }

    /// Names between commas, up to the closing bracket.
    fn names(&mut self) -> Result<Vec<Variable>, String> {
        let mut names = vec![self.name()?];
        while self.take(',') {
            names.push(self.name()?);
        }
        self.expect(')').map(|()| names)
    }

    fn columns(&mut self) -> Result<Vec<Variable>, String> {
        let names =
            self.names().map_err(|fault| format!("{fault}; a condition can be a column of `data.derive`"))?;
        if names.contains(&Variable::Site) { Err(self.fault("`site` is not a column")) } else { Ok(names) }
    }

    fn column(&mut self) -> Result<String, String> {
        self.name()?.column().map(str::to_owned).ok_or_else(|| self.fault("`site` is not a number"))
    }

    fn name(&mut self) -> Result<Variable, String> {
        if self.take('`') {
            let quoted = self.rest.split_once('`').filter(|(name, _)| !column_key(name).is_empty());
            let (name, rest) =
                quoted.ok_or_else(|| self.fault("a name and a closing backtick must come next"))?;
            self.rest = rest;
            return Ok(Variable::Column(name.into()));
        }
        let (before, word) = (self.rest, self.word());
        if word.contains(char::is_alphabetic) && !word.starts_with(char::is_numeric) {
            return Ok(Variable::named(word));
        }
        self.rest = before;
        Err(self.fault("a column must come next; a name with spaces or signs goes in backticks"))
    }

    fn word(&mut self) -> &'a str {
        let rest = self.rest.trim_start();
        let is_part = |c: char| c.is_alphanumeric() || c == '.' || c == '_';
        let word;
        (word, self.rest) = rest.split_at(rest.find(|c| !is_part(c)).unwrap_or(rest.len()));
        word
    }

    fn take(&mut self, sign: char) -> bool {
        self.rest.trim_start().strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, sign: char) -> Result<(), String> {
        if self.take(sign) { Ok(()) } else { Err(self.fault(&format!("`{sign}` must come next"))) }
    }

    fn crossed(&self, one: &Terms, other: &Terms) -> Result<Terms, String> {
        self.distinct(one.iter().flat_map(|left| other.iter().map(move |right| left | right)))
    }

    fn distinct(&self, terms: impl Iterator<Item = BTreeSet<usize>>) -> Result<Terms, String> {
        let mut seen = BTreeSet::new();
        let terms = Terms::from_iter(terms.filter(|term| seen.insert(term.clone())).take(MAX_TERMS + 1));
        if terms.len() > MAX_TERMS { Err(format!("it has over {MAX_TERMS} terms")) } else { Ok(terms) }
    }

    fn fault(&self, problem: &str) -> String {
        match self.rest.trim_start() {
            "" => format!("at its end, {problem}"),
            rest => {
                let place = self.text[..self.text.len() - rest.len()].chars().count() + 1;
                format!("at character {place}, before {}, {problem}", quote(rest))
            }
        }
    }
}
