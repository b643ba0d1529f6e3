//! One table, saved in many ways.

use std::fs;

use fedra_data::{Table, TableSpec};
use rand::RngExt;
use serde_json::json;

use crate::support::*;

const PLAIN: &str = "age,dose,city,y\n63,1.5,Zürich,1\n41,,Bern,0\n57,1.125,Zürich,0\n";

#[test]
fn saving_habits_do_not_change_the_model() {
    let spec = spec(json!({}));
    let expected = federate(&[PLAIN], &spec).unwrap().outcome();
    let utf16 = format!("\u{feff}{}", PLAIN.replace(',', "\t"));
    let mut variants: Vec<Vec<u8>> = [
        "Y, City ,DOSE,Age\n1,ZÜRICH,1.50,63.0\n0,bern,NA,41\n0,Zu\u{308}rich,1.125,5.7e1".to_owned(),
        PLAIN.replace(',', ";").replace('.', ","),
        PLAIN.replace(',', "|"),
        PLAIN.replace(',', ", ").replace("Bern", "\"Bern\""),
        PLAIN.replace('\n', "\r\n"),
        PLAIN.replace('\n', "\r"),
        PLAIN.replace('\n', ",,\n"),
        PLAIN.replace('\n', "\n\n,,,\n  \n"),
        PLAIN.replace("41,", "age,dose,city,y\n41,"),
        PLAIN.replace("63", "６３\u{a0}"),
        format!("\u{feff}{PLAIN}"),
        format!("sep=,\nExport of 3 March, by ward\ny\n\n{PLAIN}"),
        ",age,dose,city,y\n0,63,1.5,Zürich,1\n1,41,,Bern,0\n2,57,1.125,Zürich,0\n".to_owned(),
    ]
    .map(String::into_bytes)
    .into();
    variants.extend([gzip(PLAIN.as_bytes()), utf16.encode_utf16().flat_map(u16::to_le_bytes).collect()]);
    for variant in variants {
        let outcome = federate(&[&variant], &spec).map(|federation| federation.outcome());
        assert_eq!(outcome.as_ref(), Ok(&expected), "{}", String::from_utf8_lossy(&variant));
    }
}

#[test]
fn csv_xlsx_and_parquet_agree() {
    let spec = spec(json!({"label": "ill", "categorical": ["ward"]}));
    let survey = |name| Federation::of(&[Table::read(&fixture(name), &spec).unwrap()], &spec).unwrap();
    let csv = survey("visits.csv");
    assert_mentions(
        csv.encoding.input_names().join(" "),
        &["age born city=genève", "cost dose seen", "ward=2.3 ward=7"],
    );
    for name in ["visits.xlsx", "visits.parquet", "visits-narrow.parquet"] {
        assert_eq!(survey(name).outcome(), csv.outcome(), "{name}");
    }
}

#[test]
fn a_sheet_is_never_guessed_and_a_formula_is_never_missing() {
    let read = |changes| Table::read(&fixture("years.xlsx"), &spec(changes));
    assert_mentions(read(json!({})).unwrap_err(), &["`2023`, `2024`", "`sheet`"]);
    assert_mentions(
        read(json!({"sheet": "2023"})).unwrap_err(),
        &["years.xlsx:3: column `x`", "recalculate"],
    );
    assert_eq!(read(json!({"sheet": "2024"})).unwrap().rows(), 2);
}

#[test]
fn broken_structure_is_refused_at_its_line() {
    let cases: [(&[u8], u32, &str); 12] = [
        (b"1,2,0\na,b,y\n3,4,1\n", 1, "header is below"),
        (b"a,b,y\n1,2,0\n1,0\n", 3, "has 2 cells"),
        (b"a,b,y\r\n\r\n1,2,0\r\n\r\n1,2,5,0\r\n", 5, "has 4 cells"),
        (b"y,a,b\n0,1,2\n0,1,5,\n", 3, "has 4 cells"),
        (b"a,A ,y\n1,2,0\n", 1, "column 1 and column 2"),
        (b"a,b,y\n1,2,0\nb,a,y\n2,1,0\n", 3, "another order"),
        (b"y,a\n0,x\n1,\"z\n0,x\n", 3, "quote"),
        (b"y,a\n0,\"x\n1,z\n0,x\"\n1,z\n", 2, "quote"),
        (b"y,a,b\n0,\"two\nlines\",1\n1,x,12O\n0,x,3", 4, "`12O`"),
        (b"id,a,y\nx,1,0\nz,2,1\nTotal,3,1\n", 4, "summary"),
        (b"a,b,y\n1,2,0\n2,3,0\n3,4,1\n4,5,0\n10,14,1\n", 6, "summary"),
        (b"1,2,0\n3,4,1\n", 1, "`columns`"),
    ];
    for (content, line, phrase) in cases {
        let error = read(content, &spec(json!({}))).unwrap_err();
        assert_eq!(error.line(), Some(line), "{error}");
        assert_mentions(error, &[phrase]);
    }
    assert_mentions(read("", &spec(json!({}))).unwrap_err(), &["is empty"]);
    assert_mentions(read("a,y\n", &spec(json!({}))).unwrap_err(), &["no rows"]);
    let zipped = gzip(PLAIN.as_bytes());
    assert_mentions(read(&zipped[..zipped.len() - 9], &spec(json!({}))).unwrap_err(), &["cannot be read"]);
}

#[test]
fn columns_names_a_file_with_or_without_its_header() {
    let spec = spec(json!({"columns": ["a", "b", "y"]}));
    let expected = federate(&["1.5,2.5,0\n3,4,1\n"], &spec).unwrap().outcome();
    for same in [
        "1,5;2,5;0\n3;4;1\n",
        "a,b,y\n1.5,2.5,0\n3,4,1\n",
        "Y,B,A\n0,2.5,1.5\n1,4,3\n",
        "Title\n1.5,2.5,0\n3,4,1",
    ] {
        assert_eq!(federate(&[same], &spec).unwrap().outcome(), expected, "{same}");
    }
    assert_mentions(read("p,q,r\n1,2,0\n3,4,1\n", &spec).unwrap_err(), &[":1:", "header"]);
    assert_mentions(read("1,2,3,0\n", &spec).unwrap_err(), &["4 cells", "3 names"]);
}

#[test]
fn misspelt_names_are_caught() {
    let table = "patient_name,chol,y\nx,1,0\n";
    for (changes, phrase) in [
        (json!({"ignore": ["patient name"]}), "did you mean `patient_name`"),
        (json!({"missing": {"choll": ["0"]}}), "did you mean `chol`"),
        (json!({"features": ["weight"]}), "no column `weight`"),
    ] {
        assert_mentions(read(table, &spec(changes)).unwrap_err(), &[phrase]);
    }
}

#[test]
fn contradictions_name_their_key() {
    for (changes, key) in [
        (json!({"features": ["a", "Y"]}), "features"),
        (json!({"features": ["a"], "ignore": ["b"]}), "ignore"),
        (json!({"positive": ["1"], "negative": ["1.0"]}), "negative"),
        (json!({"task": "regression", "positive": ["1"]}), "positive"),
        (json!({"ranges": {"a": [2, 2]}}), "ranges"),
        (json!({"dates": {"a": "dd/mm/yyyy"}}), "dates"),
        (json!({"dates": {"a": "%d/%m/%Y"}, "categorical": ["A"]}), "dates"),
        (json!({"subject": "y"}), "subject"),
        (json!({"columns": ["a", "b"]}), "label"),
        (json!({"decimal": ";"}), "decimal"),
    ] {
        assert_eq!(spec(changes).validate().unwrap_err().key, key);
    }
}

#[test]
fn oversized_input_is_refused() {
    let spec = spec(json!({}));
    assert_mentions(read(format!("a,y\n{},0\n", "x".repeat(70_000)), &spec).unwrap_err(), &["64 KiB"]);
    assert_mentions(read(format!("{}y\n", "a,".repeat(20_000)), &spec).unwrap_err(), &["over 16384 columns"]);
}

#[test]
fn corrupt_files_never_panic() {
    let spec = TableSpec { label: "ill".into(), ..spec(json!({})) };
    let mut rng = rng(1);
    for name in ["visits.csv", "visits.xlsx", "visits.parquet", "visits-narrow.parquet"] {
        let original = fs::read(fixture(name)).unwrap();
        for _ in 0..150 {
            let mut bytes = original.clone();
            for _ in 0..rng.random_range(1..4) {
                bytes[rng.random_range(0..original.len())] = rng.random();
            }
            let _ = federate(&[bytes], &spec);
        }
    }
}
