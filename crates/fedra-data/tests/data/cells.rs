//! What a cell means.

use fedra_data::{DataError, Draft, agree};
use serde_json::{Value, json};

use crate::support::*;

/// The value that each cell of a column is read as, recovered from the survey's sums.
fn values(cells: &[&str], changes: Value) -> Result<Vec<Option<f64>>, DataError> {
    let spec = spec(changes);
    let rows: String = cells.iter().map(|cell| format!("{cell};1\n")).collect();
    let table = read(format!("x;y\n{rows}"), &spec)?;
    let draft = Draft::new(&spec, &table.feature_names(), &table.describe(&all_rows(&table)))?;
    let value = |row| table.measure(&[row], &draft).map(|figures| (figures[0] == 1.0).then_some(figures[1]));
    all_rows(&table).into_iter().map(value).collect()
}

#[track_caller]
fn assert_reads(cells: &[&str], changes: Value, expected: &[f64]) {
    assert_eq!(values(cells, changes).unwrap(), expected.iter().copied().map(Some).collect::<Vec<_>>());
}

#[test]
fn numbers_are_read_in_their_own_convention() {
    assert_reads(
        &[".5", "+2", "−3", "1e3", "1,234.5", "1,234"],
        json!({}),
        &[0.5, 2.0, -3.0, 1e3, 1234.5, 1234.0],
    );
    assert_reads(
        &["1,125", "2,5", "1.234,5", "1 234", "1.234"],
        json!({}),
        &[1.125, 2.5, 1234.5, 1234.0, 1234.0],
    );
    assert_reads(&["1'234.5", "12,34,567", "0.125"], json!({}), &[1234.5, 1_234_567.0, 0.125]);
}

#[test]
fn an_ambiguous_mark_needs_the_decimal_key() {
    let error = values(&["7", "1,125"], json!({})).unwrap_err();
    assert_mentions(error, &[":3: column `x`: `1,125` could be 1125 or 1.125", "decimal"]);
    assert_reads(&["1,125"], json!({"decimal": ","}), &[1.125]);
    assert_reads(&["1,125"], json!({"decimal": "."}), &[1125.0]);
    assert_reads(&["1.125", "2.5"], json!({"decimal": ","}), &[1.125, 2.5]);
    assert_mentions(values(&["2.5", "2,5"], json!({})).unwrap_err(), &[":3:", "another decimal mark"]);
}

#[test]
fn a_typo_among_numbers_is_an_error_with_file_line_and_column() {
    let file = file("Chol,y\n233,0\n12O,1\n250,0\n");
    let error = fedra_data::Table::read(&file.path(), &spec(json!({}))).unwrap_err().to_string();
    let start = format!("{}:3: column `Chol`: `12O` is not a number\n  help: ", file.path().display());
    assert!(error.starts_with(&start), "{error}");
}

#[test]
fn near_numbers_are_never_silent_categories() {
    for cell in ["inf", "1e999", "1e16", "<5", "-", "None", "#DIV/0!", "10²", "(5)", "1,2,3"] {
        assert_eq!(values(&["1", cell, "2"], json!({})).unwrap_err().line(), Some(3), "{cell}");
    }
    for cells in [["45%", "7%"], ["12 kg", "13.5 kg"], ["$5", "$1,200"]] {
        assert_mentions(values(&cells, json!({})).unwrap_err(), &["unit"]);
    }
    assert_mentions(values(&["a", "7", "b"], json!({})).unwrap_err(), &[":3:", "`categorical`"]);
}

#[test]
fn missing_values_are_the_usual_and_the_declared() {
    let cells = ["", "?", "NA", "n/a", "NaN", "NULL", "#N/A", "0.0", "Unknown", "3"];
    let read = values(&cells, json!({"missing": {"X": ["0", "unknown"]}})).unwrap();
    assert_eq!(read, [vec![None; 9], vec![Some(3.0)]].concat());
}

#[test]
fn a_missing_code_is_compared_under_the_columns_own_mark() {
    let nine = || json!({"missing": {"x": ["9"]}});
    assert_eq!(values(&["9.000", "1,5", "9,000"], nine()).unwrap(), [Some(9000.0), Some(1.5), None]);
    assert_eq!(values(&["9.000", "1.5"], nine()).unwrap(), [None, Some(1.5)]);
}

#[test]
fn dates_are_days() {
    assert_reads(&["1970-01-02", "1970-01-02 12:00", "1970-01-03T00:00:00Z"], json!({}), &[1.0, 1.5, 2.0]);
    assert_reads(&["1970-01-02T06:00:00.000+06:00"], json!({}), &[1.0]);
    assert_reads(&["01/02/1970", "13/01/1970"], json!({}), &[31.0, 12.0]);
    assert_reads(&["1/2/1970 6:00 PM", "1/13/1970"], json!({}), &[1.75, 12.0]);
    assert_reads(&["2 Feb 1970"], json!({}), &[32.0]);
    assert_reads(&["01/02/70"], json!({"dates": {"x": "%d/%m/%y"}}), &[31.0]);
    assert_reads(&["1970-02-01"], json!({"dates": {"x": "%d/%m/%Y"}}), &[31.0]);
    assert_reads(&["19700201"], json!({"dates": {"x": "%Y%m%d"}}), &[31.0]);
}

#[test]
fn doubtful_dates_are_errors() {
    for cells in
        [&["01/02/2024"][..], &["13/02/24"], &["2024-02-28", "2024-02-30"], &["13/02/2024", "02/13/2024"]]
    {
        assert_mentions(values(cells, json!({})).unwrap_err(), &["`dates`"]);
    }
    assert_mentions(
        values(&["2024-02-28"], json!({"categorical": ["x"]})).unwrap_err(),
        &["never categories"],
    );
}

#[test]
fn spellings_of_a_code_are_one_category() {
    let sites = ["code,flag,y\n63.0,TRUE,1\n", "code,flag,y\n63,true,0\n"];
    let federation = federate(&sites, &spec(json!({"categorical": ["code"]}))).unwrap();
    let names = ["code=63", "code=(missing)", "code=(other)", "flag=true", "flag=(missing)", "flag=(other)"];
    assert_eq!(federation.encoding.input_names(), names);
    assert!(
        federation
            .sites
            .iter()
            .all(|site| dense(site, &federation.encoding) == [1.0, 0.0, 0.0, 1.0, 0.0, 0.0])
    );
}

#[test]
fn sites_must_agree_on_columns_and_kinds() {
    let spec = spec(json!({}));
    let [numbers, text, other] =
        ["x,y\n1,0\n", "x,y\n,0\nhigh,1\n", "z,y\n1,0\n"].map(|site| read(site, &spec).unwrap());
    assert_mentions(agree(&[&text, &numbers]).unwrap_err(), &[":3: column `x`", "`high`"]);
    assert_mentions(agree(&[&numbers, &other]).unwrap_err(), &["has `z` and lacks `x`"]);
    assert_mentions(Federation::of(&[numbers, text], &spec).unwrap_err(), &["numbers at one site and text"]);
}
