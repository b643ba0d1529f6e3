//! Each target gives any bytes to a parser, which must not panic, and checks what it accepts.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use fedra_core::wire::{Allowance, Framed};
use fedra_core::{Chain, Event, Instruction, Model, Reply, bail};
use fedra_data::{DataError, Draft, Formula, Origin, Rows, Table, TableSpec, Task};
use fedra_net::Invitation;
use fedra_privacy::{Digest, SigningKey};

pub struct Target {
    pub name: &'static str,
    /// Returns whether the parser accepted the bytes.
    pub parse: fn(&[u8]) -> bool,
    /// Sound inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub static TARGETS: [Target; 6] = [
    Target { name: "wire", parse: wire, seeds: pinned_messages },
    Target {
        name: "invitation",
        parse: invitation,
        seeds: || vec![[&[7; 48][..], b"https://fl.example.org:7443"].concat()],
    },
    Target { name: "record", parse: record, seeds: || vec![RECORD.into()] },
    Target { name: "cells", parse: cells, seeds: || TABLES.map(Vec::from).into() },
    Target { name: "expression", parse: expression, seeds: || EXPRESSIONS.map(Vec::from).into() },
    Target { name: "formula", parse: formula, seeds: || FORMULAS.map(Vec::from).into() },
];

const RECORD: &str = include_str!("../../crates/fedra/tests/stored/format-1/run/record.jsonl");
const TABLES: [&str; 2] = [
    "x,when,kind,y\n1.5,2020-01-31,a,1\n\"2,000\",2021-02-28T10:00:00Z,B,0\n?,,a,yes\n",
    "Title\n\nx;when;y\r\n1.234,5;31.01.2020;true\r\n-7e2;28.02.2021;false\r\n",
];

const EXPRESSIONS: [&str; 3] = [
    "case when x between 1 and 2 or \"kind\" not in ('a', 'b') then round(power(x, 2) / -3, 1) else null end",
    "extract(year from day + 30) - days_between(date '2020-01-01', day) % 7",
    "coalesce(case kind when 'a' then 'yes' end, least(kind, 'c')) is not null",
];

const FORMULAS: [&str; 2] = [
    "y ~ 0 + (a + `b c`) * factor(d) - a:d + offset(log(e)) + spline(f, -1, 2.5, 30)",
    "Surv(start, stop, died) ~ site:x + strata(site, ward)",
];

fn pinned_messages() -> Vec<Vec<u8>> {
    let lines = include_str!("../../crates/fedra-core/tests/core/protocol-1.txt").lines();
    let messages = lines.filter(|line| !line.starts_with("digest/") && !line.starts_with("record/"));
    messages.filter_map(|line| hex::decode(line.rsplit(' ').next()?).ok()).collect()
}

/// What is accepted must be written as bytes that read back to the same bytes.
fn wire(bytes: &[u8]) -> bool {
    let read_reply = |bytes: &[u8]| Reply::read(&mut &*bytes, Allowance { head: 1 << 20, bulk: 1 << 20 });
    // A site refuses a model that is not its job's, before memory is taken for it.
    let read_model = |bytes: &[u8]| {
        Model::read(&mut &*bytes, |model| {
            if model.layout.narrow_len() + model.layout.wide_len() > 1 << 16 {
                bail!("it is too large");
            }
            Ok(())
        })
    };
    type Rewrite<'a> = &'a dyn Fn(&[u8]) -> Option<Vec<u8>>;
    let rewriters: [Rewrite; 3] = [
        &|bytes| Some(Instruction::from_bytes(bytes).ok()?.to_bytes()),
        &|bytes| Some(read_reply(bytes).ok()?.to_bytes()),
        &|bytes| Some(read_model(bytes).ok()?.to_bytes()),
    ];
    let accepted = rewriters.iter().filter_map(|rewrite| {
        rewrite(bytes).inspect(|written| assert_eq!(rewrite(written).as_ref(), Some(written)))
    });
    accepted.count() > 0
}

/// The bytes are tried as text, and as a body with the right checksum, which a fuzzer would never find.
fn invitation(bytes: &[u8]) -> bool {
    let checked = [&Digest::of([bytes]).0[..4], bytes].concat();
    let texts =
        [String::from_utf8_lossy(bytes).into(), format!("fedra1-{}", BASE64_URL_SAFE_NO_PAD.encode(checked))];
    let accepted = texts.iter().filter_map(|text| Invitation::from_text(text));
    accepted.inspect(|it| assert!(Invitation::from_text(&it.to_text()).as_ref() == Some(it))).count() > 0
}

/// The lines are tried as they are, and then their events are signed anew, as a coordinator that cheats could.
fn record(bytes: &[u8]) -> bool {
    let (text, key) = (String::from_utf8_lossy(bytes), SigningKey::from_seed(&[1; 32]));
    let (mut given, mut signed) = (Chain::default(), Chain::default());
    for line in text.lines() {
        let _ = given.extend(line);
        let json: serde_json::Value = serde_json::from_str(line).unwrap_or_default();
        let Ok(mut event) = serde_json::from_value::<Event>(json["entry"]["event"].clone()) else { continue };
        if let Event::Start { authority, .. } = &mut event {
            *authority = key.public();
        }
        if let Ok(read) = signed.extend(&signed.sign(&key, event.clone())) {
            assert_eq!(read, event);
        }
    }
    assert!((signed.rounds() as usize) < signed.entries().max(1));
    given.entries() > 0
}

/// A table that is read goes through the whole survey, and must then give finite inputs.
fn cells(bytes: &[u8]) -> bool {
    let file = tempfile::NamedTempFile::new().expect("there is a temporary folder");
    std::fs::write(&file, bytes).expect("it can be written");
    let spec = |task| TableSpec { min_count: 1, ..TableSpec::new(task, "y") };
    [Task::Binary, Task::Multiclass, Task::Regression]
        .into_iter()
        .flat_map(|task| encode(&file.path(), &spec(task)))
        .count()
        > 0
}

fn encode(origin: &dyn Origin, spec: &TableSpec) -> Result<(), DataError> {
    let table = Table::read(origin, spec)?;
    let rows = Vec::from_iter(0..table.rows() as u32);
    let draft = Draft::new(spec, &table.feature_names(), &table.describe(&rows))?;
    let encoded = table.encode(&draft.finish(&table.measure(&rows, &draft)?)?.0)?;
    assert!(encoded.inputs.cells.iter().all(|&cell| f32::from_bits(cell).is_finite()));
    Ok(())
}

/// What parses is worked out on a few rows, and must give finite inputs.
fn expression(bytes: &[u8]) -> bool {
    let cells = [["1.5", "2020-01-31", "a", "1"], ["-0", "", "B", "0"], ["", "9999-12-31", "", "1"]];
    let columns = ["x", "day", "kind", "y"].map(String::from).into();
    let rows = Rows { columns, cells: cells.map(|row| row.map(String::from).into()).into() };
    let derive = [("new".into(), String::from_utf8_lossy(bytes).into())].into();
    let spec = TableSpec { derive, min_count: 1, ..TableSpec::new(Task::Binary, "y") };
    encode(&rows, &spec).is_ok()
}

fn formula(bytes: &[u8]) -> bool {
    let names_its_variables = |it: &Formula| it.terms.iter().flatten().all(|&at| at < it.variables.len());
    Formula::parse(&String::from_utf8_lossy(bytes)).inspect(|it| assert!(names_its_variables(it))).is_ok()
}

#[test]
fn every_seed_is_accepted_and_nonsense_is_not() {
    for Target { name, parse, seeds } in &TARGETS {
        assert!(!seeds().is_empty(), "{name}");
        for seed in seeds() {
            assert!(parse(&seed) && !parse(&[0xff; 3]), "{name}: {}", hex::encode(seed));
        }
    }
}
