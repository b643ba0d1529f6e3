use fedra_data::{Encoding, read_for_evaluation, read_for_prediction};
use serde_json::json;

use crate::support::*;

fn encoding() -> Encoding {
    let spec = spec(json!({"positive": ["ill"], "subject": "who", "missing": {"x": ["-1"]}}));
    federate(&["who,c,x,y\n1,a,1,ill\n2,a,5,well\n"], &spec).unwrap().encoding
}

#[test]
fn new_categories_get_a_prediction_and_one_warning() {
    let rows = file("Ref,X,c,y,extra\n007,5,new,,z\n008,-1,newer,junk,z\n009,1,A,ill,z\n");
    let scoring = read_for_prediction(&rows.path(), &encoding(), &["ref".to_owned()]).unwrap();
    assert_eq!(
        dense(&scoring.encoded, &encoding()),
        [0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 1.0, 0.0, 1.0, 0.0, 0.0, -1.0]
    );
    assert_eq!(scoring.kept, [["007", "008", "009"]]);
    assert_eq!(scoring.encoded.warnings.len(), 1);
    assert_mentions(&scoring.encoded.warnings[0], &["`new`, `newer`"]);
}

#[test]
fn the_model_decides_what_a_column_holds() {
    let predict = |rows: &str| read_for_prediction(&file(rows).path(), &encoding(), &[]);
    assert_mentions(predict("c,x\na,12O\n").unwrap_err(), &[":2: column `x`"]);
    assert_mentions(predict("c\na\n").unwrap_err(), &["no column `x`"]);
    assert_eq!(dense(&predict("c,x\n7,\n").unwrap().encoded, &encoding()), [0.0, 0.0, 1.0, 0.0]);
}

#[test]
fn a_headerless_file_may_lack_its_label() {
    let encoding =
        federate(&["1,0,10\n3,1,30\n"], &spec(json!({"columns": ["a", "y", "b"]}))).unwrap().encoding;
    for rows in ["3,?,10\n", "3,10\n", "b,a\n10,3\n", "3,0;10,0\n"] {
        assert_eq!(
            dense(&read_for_prediction(&file(rows).path(), &encoding, &[]).unwrap().encoded, &encoding),
            [1.0, -1.0],
            "{rows}"
        );
    }
}

#[test]
fn evaluation_needs_sound_labels_but_no_subject() {
    let evaluate = |rows: &str| read_for_evaluation(file(rows).path(), &encoding());
    assert_eq!(evaluate("c,x,y\na,1,Well\na,2,\na,3,ill\n").unwrap().targets, [0.0, 1.0]);
    assert_mentions(evaluate("c,x\na,1\n").unwrap_err(), &["no column `y`"]);
    assert_mentions(evaluate("c,x,y\na,1,sick\n").unwrap_err(), &[":2:", "`sick`"]);
}

#[test]
fn an_empty_column_and_absurd_values_are_warnings() {
    let warnings =
        |rows: &str| read_for_prediction(&file(rows).path(), &encoding(), &[]).unwrap().encoded.warnings;
    assert_mentions(warnings("c,x\na,\na,NA\n").concat(), &["`x`", "empty"]);
    assert_mentions(warnings("c,x\na,1000\na,5000\na,2\n").concat(), &["`x`", "2 of 3", "units"]);
    assert!(warnings("c,x\na,\na,20\n").is_empty());
}

#[test]
fn a_range_that_clamps_many_values_is_a_warning() {
    let spec = spec(json!({"task": "regression", "ranges": {"x": [0, 0.1], "y": [0, 1]}}));
    let sites = federate(&["x,y\n0,0\n0.1,1\n", "x,y\n0,7\n5,8\n"], &spec).unwrap().sites;
    assert!(sites[0].warnings.is_empty());
    assert_mentions(sites[1].warnings.concat(), &["`x`: 1 of 2", "`y`: 2 of 2", "clamped"]);
}
