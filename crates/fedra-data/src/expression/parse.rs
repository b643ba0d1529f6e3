//! From tokens to a tree, by precedence climbing. Every operator becomes a call.

use super::function::{DATE_PARTS, FUNCTIONS, Function};
use super::token::{Token, tokens};
use super::{Flaw, MAX_DEPTH, Node, Term};
use crate::cell::date;
use crate::cell::text::column_key;
use crate::error::{closest, quote};

const KEYWORDS: [&str; 12] =
    ["and", "or", "not", "in", "between", "is", "case", "when", "then", "else", "end", "from"];

/// How tightly each kind of operator binds.
const OR: u8 = 1;
const AND: u8 = 2;
const NOT: u8 = 3;
const COMPARISON: u8 = 4;
const SUM: u8 = 5;
const PRODUCT: u8 = 6;
const SIGN: u8 = 7;

const OPERATORS: [(&str, u8, Function); 15] = [
    ("or", OR, Function::Or),
    ("and", AND, Function::And),
    ("=", COMPARISON, Function::Equal),
    ("==", COMPARISON, Function::Equal),
    ("<>", COMPARISON, Function::Unequal),
    ("!=", COMPARISON, Function::Unequal),
    ("<", COMPARISON, Function::Less),
    ("<=", COMPARISON, Function::AtMost),
    (">", COMPARISON, Function::Greater),
    (">=", COMPARISON, Function::AtLeast),
    ("+", SUM, Function::Add),
    ("-", SUM, Function::Subtract),
    ("*", PRODUCT, Function::Multiply),
    ("/", PRODUCT, Function::Divide),
    ("%", PRODUCT, Function::Remainder),
];

type Parsed<T = Node> = Result<T, Flaw>;

pub fn parse(text: &str) -> Parsed {
    let mut parser = Parser { tokens: tokens(text)?, next: 0, depth: 0 };
    let root = parser.expression(OR)?;
    match parser.peek() {
        Token::End => Ok(root),
        _ => Err(parser.flaw("expected an operator; a name with a space goes in double quotes")),
    }
}

struct Parser {
    tokens: Vec<(usize, Token)>,
    next: usize,
    depth: usize,
}

impl Parser {
    /// An expression whose operators bind at least as tightly as `loosest`.
    fn expression(&mut self, loosest: u8) -> Parsed {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(too_deep(self.at()));
        }
        let mut left = self.operand()?;
        loop {
            let at = self.at();
            let operator =
                OPERATORS.into_iter().find(|(word, binding, _)| *binding >= loosest && self.take(word));
            left = match operator {
                Some((_, binding, function)) => {
                    call(at, function, vec![left, self.expression(binding + 1)?])?
                }
                None if loosest <= COMPARISON
                    && ["is", "not", "in", "between"].iter().any(|it| self.is_at(it)) =>
                {
                    self.predicate(left)?
                }
                None => break,
            };
        }
        self.depth -= 1;
        Ok(left)
    }

    fn predicate(&mut self, subject: Node) -> Parsed {
        let (at, is_null_test, is_negated) = (self.at(), self.take("is"), self.take("not"));
        let test = if is_null_test {
            self.expect("null")?;
            call(at, Function::IsNull, vec![subject])?
        } else if self.take("between") {
            let low = self.expression(SUM)?;
            self.expect("and")?;
            call(at, Function::Between, vec![subject, low, self.expression(SUM)?])?
        } else {
            self.expect("in")?;
            call(at, Function::In, std::iter::once(subject).chain(self.list()?).collect())?
        };
        if is_negated { call(at, Function::Not, vec![test]) } else { Ok(test) }
    }

    fn operand(&mut self) -> Parsed {
        let (at, token) = (self.at(), self.peek().clone());
        let no_value = self.flaw("expected a value");
        self.next += usize::from(token != Token::End);
        let term = match token {
            Token::Number(number) => Term::Number(number),
            Token::Text(text) => Term::Text(text),
            Token::Name(name) if !column_key(&name).is_empty() => Term::Column(column_key(&name)),
            Token::Sign("(") => {
                return self.expression(OR).and_then(|inner| self.expect(")").map(|()| inner));
            }
            Token::Sign("+") => return self.expression(SIGN),
            Token::Sign("-") => return call(at, Function::Negate, vec![self.expression(SIGN)?]),
            Token::Word(word) => match (&*word, self.peek().clone()) {
                ("not", _) => return call(at, Function::Not, vec![self.expression(NOT)?]),
                ("case", _) => return self.case(at),
                ("null", _) => Term::Null,
                ("true" | "false", _) => Term::Number(f64::from(word == "true")),
                ("date", Token::Text(text)) => {
                    self.next += 1;
                    Term::Date(
                        date::parse(date::ISO, &text)
                            .ok_or_else(|| Flaw(at, "write a date as '2024-12-31'".into()))?,
                    )
                }
                _ if KEYWORDS.contains(&&*word) => return Err(no_value),
                ("extract" | "date_part", Token::Sign("(")) => return self.date_part(at),
                (_, Token::Sign("(")) => return self.function(at, &word),
                _ => Term::Column(column_key(&word)),
            },
            _ => return Err(no_value),
        };
        Ok(Node { at, depth: 1, term })
    }

    fn case(&mut self, at: usize) -> Parsed {
        let subject = (!self.is_at("when")).then(|| self.expression(OR)).transpose()?;
        let function = if subject.is_some() { Function::Switch } else { Function::Case };
        let mut arguments = Vec::from_iter(subject);
        while arguments.len() < 2 || self.is_at("when") {
            for keyword in ["when", "then"] {
                self.expect(keyword)?;
                arguments.push(self.expression(OR)?);
            }
        }
        arguments.push(if self.take("else") {
            self.expression(OR)?
        } else {
            Node { at, depth: 1, term: Term::Null }
        });
        self.expect("end")?;
        call(at, function, arguments)
    }

    /// `extract(year from born)` or `date_part('year', born)`.
    fn date_part(&mut self, at: usize) -> Parsed {
        self.expect("(")?;
        let is_named = |name: &str| matches!(self.peek(), Token::Word(it) | Token::Text(it) if it.eq_ignore_ascii_case(name));
        let known = || self.flaw(&format!("expected one of {}", DATE_PARTS.map(|(name, _)| name).join(", ")));
        let (_, part) = DATE_PARTS.into_iter().find(|(name, _)| is_named(name)).ok_or_else(known)?;
        self.next += 1;
        if !self.take(",") {
            self.expect("from")?;
        }
        let date = self.expression(OR)?;
        self.expect(")")?;
        call(at, Function::Part(part), vec![date])
    }

    fn function(&mut self, at: usize, name: &str) -> Parsed {
        let all = || {
            FUNCTIONS.into_iter().chain(DATE_PARTS.map(|(name, part)| (name, Function::Part(part), 1..=1)))
        };
        let Some((_, function, arity)) = all().find(|(known, ..)| *known == name) else {
            let hint = match closest(name, all().map(|(name, ..)| name)) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("they are {}", Vec::from_iter(all().map(|(name, ..)| name)).join(", ")),
            };
            return Err(Flaw(at, format!("{} is not one of the functions ({hint})", quote(name))));
        };
        let arguments = self.list()?;
        if !arity.contains(&arguments.len()) {
            return Err(Flaw(at, format!("`{name}` cannot take {} values", arguments.len())));
        }
        call(at, function, arguments)
    }

    fn list(&mut self) -> Parsed<Vec<Node>> {
        self.expect("(")?;
        let mut items = vec![self.expression(OR)?];
        while self.take(",") {
            items.push(self.expression(OR)?);
        }
        self.expect(")").map(|()| items)
    }

    fn peek(&self) -> &Token {
        &self.tokens[self.next].1
    }

    fn at(&self) -> usize {
        self.tokens[self.next].0
    }

    fn is_at(&self, word: &str) -> bool {
        matches!(self.peek(), Token::Word(it) if it == word)
            || matches!(self.peek(), Token::Sign(it) if *it == word)
    }

    fn take(&mut self, word: &str) -> bool {
        let is_there = self.is_at(word);
        self.next += usize::from(is_there);
        is_there
    }

    fn expect(&mut self, word: &str) -> Parsed<()> {
        if self.take(word) { Ok(()) } else { Err(self.flaw(&format!("expected `{word}`"))) }
    }

    fn flaw(&self, problem: &str) -> Flaw {
        Flaw(self.at(), problem.into())
    }
}

fn call(at: usize, function: Function, arguments: Vec<Node>) -> Parsed {
    match arguments.iter().map(|node| node.depth).max().unwrap_or(0) {
        MAX_DEPTH.. => Err(too_deep(at)),
        depth => Ok(Node { at, depth: depth + 1, term: Term::Call(function, arguments) }),
    }
}

fn too_deep(at: usize) -> Flaw {
    Flaw(at, format!("it is nested over {MAX_DEPTH} deep"))
}
