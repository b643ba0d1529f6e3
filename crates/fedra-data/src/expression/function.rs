//! What each operator and function does. Every value is a number here, and NaN is SQL's null.

use std::ops::RangeInclusive;

use jiff::civil::DateTime;

use crate::cell::date;

const NULL: f64 = f64::NAN;

#[derive(Clone, Copy, Debug)]
pub enum Function {
    Or,
    And,
    Not,
    IsNull,
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    Between,
    In,
    /// Takes conditions with their results, and then the result without any.
    Case,
    /// Takes a value, others to match it with their results, and then the result without a match.
    Switch,
    Coalesce,
    Least,
    Greatest,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Negate,
    Round,
    Power,
    /// With its name.
    Unary(&'static str, fn(f64) -> f64),
    Part(Part),
    DaysBetween,
}

type Part = fn(DateTime) -> i16;

/// Each has its name and its numbers of arguments. `libm` gives the same digits on every system.
pub const FUNCTIONS: [(&str, Function, RangeInclusive<usize>); 12] = [
    ("coalesce", Function::Coalesce, 1..=usize::MAX),
    ("least", Function::Least, 1..=usize::MAX),
    ("greatest", Function::Greatest, 1..=usize::MAX),
    ("abs", Function::Unary("abs", f64::abs), 1..=1),
    ("round", Function::Round, 1..=2),
    ("floor", Function::Unary("floor", f64::floor), 1..=1),
    ("ceil", Function::Unary("ceil", f64::ceil), 1..=1),
    ("ln", Function::Unary("ln", libm::log), 1..=1),
    ("exp", Function::Unary("exp", libm::exp), 1..=1),
    ("sqrt", Function::Unary("sqrt", f64::sqrt), 1..=1),
    ("power", Function::Power, 2..=2),
    ("days_between", Function::DaysBetween, 2..=2),
];

pub const DATE_PARTS: [(&str, Part); 8] = [
    ("year", |it| it.year()),
    ("quarter", |it| (i16::from(it.month()) + 2) / 3),
    ("month", |it| it.month().into()),
    ("day", |it| it.day().into()),
    ("dow", |it| it.weekday().to_sunday_zero_offset().into()),
    ("doy", |it| it.day_of_year()),
    ("hour", |it| it.hour().into()),
    ("minute", |it| it.minute().into()),
];

impl Function {
    /// Its result on so many arguments, which `value` works out as they are needed. A fault gives a null.
    pub fn apply(self, count: usize, value: impl Fn(usize) -> f64) -> f64 {
        let all = || (0..count).map(&value);
        let compare = |holds: fn(&f64, &f64) -> bool| truth(value(0), value(1), holds);
        let result = match self {
            Self::Or => any(all()),
            Self::And => not(any(all().map(not))),
            Self::Not => not(value(0)),
            Self::IsNull => value(0).is_nan().into(),
            Self::Equal => compare(f64::eq),
            Self::Unequal => compare(f64::ne),
            Self::Less => compare(f64::lt),
            Self::AtMost => compare(f64::le),
            Self::Greater => compare(f64::gt),
            Self::AtLeast => compare(f64::ge),
            Self::Between => {
                let subject = value(0);
                not(any([truth(subject, value(1), f64::lt), truth(subject, value(2), f64::gt)].into_iter()))
            }
            Self::In => {
                let subject = value(0);
                any((1..count).map(|item| truth(subject, value(item), f64::eq)))
            }
            Self::Case => {
                value((0..count - 1).step_by(2).find(|&at| is_true(value(at))).map_or(count - 1, |at| at + 1))
            }
            Self::Switch => {
                let subject = value(0);
                value(
                    (1..count - 1).step_by(2).find(|&at| value(at) == subject).map_or(count - 1, |at| at + 1),
                )
            }
            Self::Coalesce => all().find(|value| !value.is_nan()).unwrap_or(NULL),
            Self::Least => all().fold(NULL, f64::min),
            Self::Greatest => all().fold(NULL, f64::max),
            Self::Add => value(0) + value(1),
            Self::Subtract => value(0) - value(1),
            Self::DaysBetween => value(1) - value(0),
            Self::Multiply => value(0) * value(1),
            Self::Divide => value(0) / value(1),
            Self::Remainder => value(0) % value(1),
            Self::Negate => -value(0),
            Self::Round if count == 1 => value(0).round(),
            Self::Round => {
                let (number, places) = (value(0), value(1).trunc());
                let scale = libm::pow(10.0, places.abs());
                if places < 0.0 { (number / scale).round() * scale } else { (number * scale).round() / scale }
            }
            Self::Power => match (value(0), value(1)) {
                (base, exponent) if base.is_nan() || exponent.is_nan() => NULL,
                (base, exponent) => libm::pow(base, exponent),
            },
            Self::Unary(_, function) => function(value(0)),
            Self::Part(part) => date::moment(value(0)).map_or(NULL, |moment| part(moment).into()),
        };
        // Adding zero turns -0 into 0.
        if result.is_finite() { result + 0.0 } else { NULL }
    }
}

pub fn is_true(value: f64) -> bool {
    value.abs() > 0.0
}

fn truth(one: f64, other: f64, holds: fn(&f64, &f64) -> bool) -> f64 {
    if one.is_nan() || other.is_nan() { NULL } else { holds(&one, &other).into() }
}

fn not(value: f64) -> f64 {
    truth(value, 0.0, f64::eq)
}

/// True if any is. Otherwise a null leaves it unknown.
fn any(values: impl Iterator<Item = f64>) -> f64 {
    let mut otherwise = 0.0;
    for value in values {
        if is_true(value) {
            return 1.0;
        }
        otherwise += value;
    }
    otherwise
}
