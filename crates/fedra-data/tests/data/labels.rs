use fedra_data::agree;
use serde_json::json;

use crate::support::*;

fn site(labels: &str) -> String {
    labels.split(' ').zip(0..).fold("x,y\n".to_owned(), |rows, (label, x)| rows + &format!("{x},{label}\n"))
}

#[test]
fn usual_pairs_need_no_positive() {
    let federation =
        federate(&[site("No Yes"), site("FALSE true"), site("0.0 1")], &spec(json!({}))).unwrap();
    assert!(federation.sites.iter().all(|site| site.targets == [0.0, 1.0]));
    assert_eq!(federation.encoding.class_counts(), [3, 3]);
    assert_mentions(read(site("1 2 1"), &spec(json!({}))).unwrap_err(), &[":3:", "`1`, `2`", "`positive`"]);
}

#[test]
fn misspelt_labels_never_become_negatives() {
    let yes = spec(json!({"positive": ["yes"]}));
    assert_mentions(read(site("yes. no."), &yes).unwrap_err(), &["`no.`, `yes.`"]);
    assert_mentions(read(site("yes. yes."), &yes).unwrap_err(), &["`yes.`"]);
    assert_mentions(federate(&[site("yes no"), site("ja ja")], &yes).unwrap_err(), &["`ja`, `no`"]);
    assert_mentions(federate(&[site("ja ja")], &yes).unwrap_err(), &["no training row at any site is `yes`"]);
    let rare = spec(json!({"min_count": 5}));
    assert_mentions(federate(&[site("no no")], &rare).unwrap_err(), &["is positive (1, true or yes)"]);
    let both = spec(json!({"positive": ["yes"], "negative": ["no"]}));
    assert_mentions(read(site("nope"), &both).unwrap_err(), &["`nope`"]);
}

#[test]
fn a_negative_too_rare_to_send_is_checked_at_its_site() {
    let spec = spec(json!({"positive": ["yes"], "min_count": 3}));
    let tables = [site("yes no no no"), site("ja")].map(|site| read(site, &spec).unwrap());
    assert!(!format!("{:?}", tables[1].describe(&[0])).contains("ja"));
    assert_mentions(agree(&[&tables[0], &tables[1]]).unwrap_err(), &[":2:", "`ja`"]);
    assert_mentions(Federation::of(&tables, &spec).unwrap_err(), &[":2:", "`ja`", "`no`"]);
}

#[test]
fn several_values_may_be_positive() {
    let federation = federate(&[site("0 2 1.0 ? 0")], &spec(json!({"positive": ["1", "2"]}))).unwrap();
    assert_eq!(federation.sites[0].targets, [0.0, 1.0, 1.0, 0.0]);
    assert_eq!(federation.encoding.classes(), ["0", "1|2"]);
    assert_eq!(
        ["0.0", "2", "3"].map(|value| federation.encoding.class_index(value)),
        [Some(0), Some(1), None]
    );
}

#[test]
fn rows_without_a_label_are_dropped_and_counted() {
    let table = read("x,y\n1,0\nnote,\n3,NA\n4,1\n", &spec(json!({}))).unwrap();
    assert_eq!(table.rows(), 2);
    assert!(table.warnings()[0].ends_with("skipped 2 rows without a label"));
    let declared = spec(json!({"positive": ["A"], "negative": ["NA"]}));
    assert_eq!(read(site("A NA"), &declared).unwrap().rows(), 2);
}

#[test]
fn classes_are_shared_and_rare_ones_are_skipped() {
    let spec = spec(json!({"task": "multiclass", "min_count": 2}));
    let federation = federate(&[site("10 10 9 9"), site("Flu Flu 9 rare")], &spec).unwrap();
    assert_eq!(federation.encoding.classes(), ["9", "10", "Flu"]);
    assert_eq!(federation.encoding.class_counts(), [3, 2, 2]);
    assert_eq!(federation.sites[1].targets[..3], [2.0, 2.0, 0.0]);
    assert!(federation.sites[1].targets[3].is_nan());
    assert_mentions(federation.warnings.join("\n"), &["1 training row", "`levels`"]);
}

#[test]
fn regression_targets_are_scaled() {
    let federation = federate(&[site("10 10"), site("30 30")], &spec(json!({"task": "regression"}))).unwrap();
    assert_eq!(federation.encoding.target_scale(), (20.0, 10.0));
    assert_eq!(federation.sites[1].targets, [1.0, 1.0]);
}
