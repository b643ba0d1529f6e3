use fedra_data::{Task, suggest};

use crate::support::*;

#[test]
fn the_hospitals_get_a_multiclass_spec_and_a_hint() {
    let suggestion = suggest(&hospitals(), "NUM").unwrap();
    assert_eq!(suggestion.spec.task, Task::Multiclass);
    assert_eq!(suggestion.spec.levels["num"], ["0", "1", "2", "3", "4"]);
    assert_eq!(suggestion.spec.levels["sex"], ["Female", "Male"]);
    assert_eq!(suggestion.spec.features.unwrap().len(), 13);
    assert_mentions(suggestion.notes.join("\n"), &["binary", "`chol` has zeros"]);
}

#[test]
fn identifiers_and_rare_values_stay_out_of_the_job() {
    let row = |row: usize| {
        let town = if row < 6 { "Secretville" } else { "Bern" };
        let outcome = if row.is_multiple_of(3) { "Relapse" } else { "Stable" };
        format!(
            "{row},p{},Secret note {row},{town},{}/01/2024,01/02/2024,{},{outcome}\n",
            row / 3,
            1 + row % 28,
            row * 7 % 50
        )
    };
    let rows: String = (0..60).map(row).collect();
    let site = file(format!("n,Patient ID,Remark,Town,Seen,Vague,Age,Outcome\n{rows}"));
    let suggestion = suggest(&[site.path().to_owned()], "outcome").unwrap();
    assert!(!format!("{suggestion:?}").to_lowercase().contains("secret"));
    let spec = suggestion.spec;
    assert_eq!(spec.features.unwrap(), ["Town", "Seen", "Age"]);
    assert_eq!(spec.subject.unwrap(), "Patient ID");
    assert_eq!(spec.dates["Seen"], "%d/%m/%Y");
    assert_eq!([spec.positive, spec.negative], [["Relapse"], ["Stable"]]);
    assert_mentions(
        suggestion.notes.join("\n"),
        &["`n` is left out", "`Remark` is left out", "`Vague` is left out"],
    );
}

#[test]
fn a_quantity_is_regression() {
    assert_eq!(suggest(&[fixture("visits.parquet")], "dose").unwrap().spec.task, Task::Regression);
}

#[test]
fn leading_zeros_mark_a_code() {
    let site = file(format!("zip,dose,y\n{}", "02139,0.5,0\n10001,0,1\n".repeat(6)));
    let spec = suggest(&[site.path().to_owned()], "y").unwrap().spec;
    assert_eq!(spec.categorical, ["zip"]);
    assert_eq!(spec.levels["zip"].len(), 2);
}
