//! Arrow's arrays as cells, each by its logical type.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrowPrimitiveType};
use arrow_schema::{DataType, TimeUnit};

use crate::cell::Kind;
use crate::cell::date::SECONDS_PER_DAY;
use crate::error::{DataError, Result};
use crate::read::raw::{Cell, RawColumn};

/// Adds `array` to `column`. Its first row has this `line`.
pub fn append(column: &mut RawColumn, array: &dyn Array, line: u32) -> Result<()> {
    let mut sink = Sink { column, array, line };
    let day = |ticks: i64, per_second: i64| ticks.div_euclid(per_second) as f64 / SECONDS_PER_DAY;
    let clock = |seconds: i64| format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    macro_rules! each {
        ($method:ident: $($type:ident),* => $read:expr) => {
            $(if array.as_primitive_opt::<$type>().is_some() {
                return sink.$method::<$type, _>($read);
            })*
        };
    }
    each!(numbers: Int8Type, Int16Type, Int32Type, UInt8Type, UInt16Type, UInt32Type, Float64Type => f64::from);
    each!(numbers: Float32Type => shortest);
    each!(numbers: Float16Type => |it| (1..=5).map(|digits| format!("{:.*e}", digits - 1, it.to_f64()))
        .filter_map(|text| text.parse().ok())
        .find(|&short: &f64| <Float16Type as ArrowPrimitiveType>::Native::from_f64(short) == it)
        .unwrap_or(it.to_f64()));
    each!(dates: Date32Type => f64::from);
    each!(dates: Date64Type => |ticks| day(ticks, 1_000));
    let per_second = match array.data_type() {
        DataType::Timestamp(unit, _)
        | DataType::Duration(unit)
        | DataType::Time32(unit)
        | DataType::Time64(unit) => match unit {
            TimeUnit::Second => 1,
            TimeUnit::Millisecond => 1_000,
            TimeUnit::Microsecond => 1_000_000,
            TimeUnit::Nanosecond => 1_000_000_000,
        },
        _ => 1,
    };
    each!(dates: TimestampSecondType, TimestampMillisecondType, TimestampMicrosecondType, TimestampNanosecondType
        => |ticks| day(ticks, per_second));
    each!(numbers: DurationSecondType, DurationMillisecondType, DurationMicrosecondType, DurationNanosecondType
        => |ticks| (ticks / per_second) as f64 + (ticks % per_second) as f64 / per_second as f64);
    each!(written: Time32SecondType, Time32MillisecondType => |ticks| clock(i64::from(ticks) / per_second));
    each!(written: Time64MicrosecondType, Time64NanosecondType => |ticks| clock(ticks / per_second));
    match array.data_type() {
        DataType::Int64 => sink.integers::<Int64Type>(),
        DataType::UInt64 => sink.integers::<UInt64Type>(),
        DataType::Decimal32(_, scale) => sink.written::<Decimal32Type, _>(|it| decimal(it, *scale)),
        DataType::Decimal64(_, scale) => sink.written::<Decimal64Type, _>(|it| decimal(it, *scale)),
        DataType::Decimal128(_, scale) => sink.written::<Decimal128Type, _>(|it| decimal(it, *scale)),
        DataType::Decimal256(_, scale) => sink.written::<Decimal256Type, _>(|it| decimal(it, *scale)),
        DataType::Null => sink.cells((0..array.len()).map(|_| None::<&str>), false),
        DataType::Boolean => sink
            .cells(array.as_boolean().iter().map(|it| it.map(|it| if it { "true" } else { "false" })), true),
        DataType::Utf8 => sink.cells(array.as_string::<i32>().iter(), false),
        DataType::LargeUtf8 => sink.cells(array.as_string::<i64>().iter(), false),
        DataType::Utf8View => sink.cells(array.as_string_view().iter(), false),
        DataType::Binary => sink.bytes(array.as_binary::<i32>().iter()),
        DataType::LargeBinary => sink.bytes(array.as_binary::<i64>().iter()),
        DataType::BinaryView => sink.bytes(array.as_binary_view().iter()),
        // A UUID, which may well be the subject.
        DataType::FixedSizeBinary(16) => {
            sink.cells(array.as_fixed_size_binary().iter().map(|it| it.map(uuid)), false)
        }
        DataType::FixedSizeBinary(_) => sink.bytes(array.as_fixed_size_binary().iter()),
        DataType::Dictionary(..) => {
            let coded = array.as_any_dictionary();
            append(
                sink.column,
                &arrow_select::take::take(coded.values(), coded.keys(), None)
                    .map_err(DataError::unreadable)?,
                line,
            )
        }
        other => Err(sink.unusable(if other.is_nested() { "holds lists or records" } else { NO_VALUE })),
    }
}

const NO_VALUE: &str = "holds a value that is no number, date or text";

struct Sink<'a> {
    column: &'a mut RawColumn,
    array: &'a dyn Array,
    line: u32,
}

impl Sink<'_> {
    fn numbers<T: ArrowPrimitiveType, F: Fn(T::Native) -> f64>(&mut self, read: F) -> Result<()> {
        self.stored::<T>(Kind::Number, read)
    }

    fn dates<T: ArrowPrimitiveType, F: Fn(T::Native) -> f64>(&mut self, read: F) -> Result<()> {
        self.stored::<T>(Kind::Date, read)
    }

    fn stored<T: ArrowPrimitiveType>(&mut self, kind: Kind, read: impl Fn(T::Native) -> f64) -> Result<()> {
        // Adding zero turns -0 into 0.
        let mut numbers =
            Vec::from_iter(self.array.as_primitive::<T>().values().iter().map(|&it| read(it) + 0.0));
        if let Some(present) = self.array.nulls() {
            numbers
                .iter_mut()
                .zip(present)
                .filter(|(_, is_there)| !is_there)
                .for_each(|(it, _)| *it = f64::NAN);
        }
        self.column.extend(kind, &numbers, self.line)
    }

    /// Identifiers may have more digits than a float keeps apart.
    fn integers<T: ArrowPrimitiveType<Native: Into<i128> + ToString>>(&mut self) -> Result<()> {
        match self.array.as_primitive::<T>().values().iter().all(|&it| it.into().abs() < 1 << 53) {
            true => self.numbers::<T, _>(|it| it.into() as i64 as f64),
            false => self.written::<T, _>(|it| it.to_string()),
        }
    }

    fn written<T: ArrowPrimitiveType, F: Fn(T::Native) -> String>(&mut self, write: F) -> Result<()> {
        self.cells(self.array.as_primitive::<T>().iter().map(|it| it.map(&write)), true)
    }

    fn bytes<'b>(&mut self, values: impl Iterator<Item = Option<&'b [u8]>>) -> Result<()> {
        let texts: Result<Vec<_>, _> = values.map(|it| it.map(str::from_utf8).transpose()).collect();
        self.cells(texts.map_err(|_| self.unusable(NO_VALUE))?.into_iter(), false)
    }

    fn cells(&mut self, texts: impl Iterator<Item = Option<impl AsRef<str>>>, typed: bool) -> Result<()> {
        texts.zip(self.line..).try_for_each(|(text, line)| {
            self.column.push(Cell { text: text.as_ref().map_or("", AsRef::as_ref), typed }, line)
        })
    }

    fn unusable(&self, problem: &str) -> DataError {
        DataError::new(problem).in_column(&self.column.name).with_help("add it to `ignore`")
    }
}

/// The decimal of up to seven digits that was stored as `number`, so that the code 2.3 does not become 2.299999952.
fn shortest(number: f32) -> f64 {
    const POWERS: [f64; 16] =
        [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
    // The power of ten is that of two times log₁₀ 2, or one more.
    let (wide, exponent) = (f64::from(number), (((number.to_bits() >> 23 & 0xff) as i32 - 127) * 1233) >> 12);
    let scales = (4 - exponent..7 - exponent).filter_map(|places| POWERS.get(places as usize));
    let mut candidates = scales.map(|scale| (wide * scale + 0.5f64.copysign(wide)) as i64 as f64 / scale);
    candidates.find(|&short| short as f32 == number).unwrap_or(wide)
}

fn decimal(unscaled: impl std::fmt::Display, scale: i8) -> String {
    let scaled = || format!("{unscaled}e{}", -i16::from(scale)).parse::<f64>().ok().filter(|_| scale != 0);
    scaled().map_or_else(|| unscaled.to_string(), |number| number.to_string())
}

fn uuid(bytes: &[u8]) -> String {
    let digits = bytes
        .iter()
        .enumerate()
        .map(|(at, byte)| format!("{}{byte:02x}", if [4, 6, 8, 10].contains(&at) { "-" } else { "" }));
    digits.collect()
}
