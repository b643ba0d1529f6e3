use std::collections::BTreeSet;

use fedra_data::{Draft, Encoding, Table};
use serde_json::json;

use crate::support::*;

#[test]
fn sites_share_one_scale_and_one_set_of_levels() {
    let sites = ["x,c,y\n1,a,0\n1,b,0\n", "y,c,x\n1,a,5\n1,,5\n", "x,c,y\n,,1\n"];
    let federation = federate(&sites, &spec(json!({}))).unwrap();
    assert_eq!(federation.encoding.input_names(), ["c=a", "c=b", "c=(missing)", "c=(other)", "x"]);
    assert_eq!(federation.inputs(0), [1.0, 0.0, 0.0, 0.0, -1.0, 0.0, 1.0, 0.0, 0.0, -1.0]);
    assert_eq!(federation.inputs(1), [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 1.0, 0.0, 1.0]);
    assert_eq!(federation.inputs(2), [0.0, 0.0, 1.0, 0.0, 0.0]);
    assert_eq!(federation.warnings, [""; 0]);
}

#[test]
fn constant_and_empty_columns_are_zero() {
    let site = format!("same,void,y\n{}", "123456.7,,0\n123456.7,,1\n".repeat(5_000));
    let federation = federate(&[site], &spec(json!({}))).unwrap();
    assert!(federation.inputs(0).iter().all(|&input| input == 0.0));
    assert_mentions(federation.warnings.join("\n"), &["`same`: it is the same", "`void`: it is empty"]);
}

#[test]
fn names_never_leave_a_site() {
    let spec = spec(json!({"min_count": 5}));
    let rows: String = (0..20).map(|row| format!("Secret{row},{}\n", row % 2)).collect();
    let table = read(format!("name,y\n{rows}"), &spec).unwrap();
    assert!(!format!("{:?} {table:?}", table.describe(&all_rows(&table))).to_lowercase().contains("secret"));
    assert_mentions(table.warnings().join("\n"), &["`ignore`"]);
    let federation = Federation::of(&[table], &spec).unwrap();
    assert_mentions(federation.warnings.join("\n"), &["`name`", "`ignore`"]);
    assert!(!federation.outcome().0.to_lowercase().contains("secret"));
}

#[test]
fn min_count_counts_people_among_training_rows() {
    let spec = spec(json!({"min_count": 2, "subject": "who"}));
    let table = read("who,c,y\n1,own,0\n1,own,0\n1,own,0\n2,shared,1\n3,shared,1\n", &spec).unwrap();
    let told = |rows: &[u32]| format!("{:?}", table.describe(rows));
    assert!(told(&[0, 1, 2, 3, 4]).contains("shared") && !told(&[0, 1, 2, 3, 4]).contains("own"));
    assert!(!told(&[0, 1, 2, 3]).contains("shared"));
    assert_mentions(Federation::of(&[table], &spec).unwrap().warnings.join("\n"), &["60%", "\"other\""]);
}

#[test]
fn a_number_that_few_people_have_is_not_summed() {
    let spec = spec(json!({"min_count": 3}));
    let table = read("x,y\n77,0\n,1\n,1\n", &spec).unwrap();
    let draft = Draft::new(&spec, &table.feature_names(), &table.describe(&[0, 1, 2])).unwrap();
    assert_eq!(table.measure(&[0, 1, 2], &draft).unwrap(), [0.0, 0.0, 0.0, 1.0, 2.0, 0.0]);
}

#[test]
fn declared_columns_are_not_surveyed() {
    let spec =
        spec(json!({"positive": ["1"], "negative": ["0"], "levels": {"c": ["A"]}, "ranges": {"x": [0, 10]}}));
    let table = read("c,x,y\na,7.5,0\nb,99,1\n", &spec).unwrap();
    assert_eq!(table.describe(&[0, 1]), BTreeSet::new());
    assert_eq!(Draft::new(&spec, &table.feature_names(), &BTreeSet::new()).unwrap().figures(), 3);
    let federation = Federation::of(&[table], &spec).unwrap();
    assert_eq!(federation.inputs(0), [1.0, 0.0, 0.0, 0.5, 0.0, 0.0, 1.0, 1.0]);
    assert_mentions(federation.sites[0].warnings.join("\n"), &["`b`", "`levels`"]);
}

#[test]
fn the_hospitals_agree() {
    let changes =
        json!({"label": "num", "positive": ["1", "2", "3", "4"], "missing": {"chol": ["0"]}, "min_count": 5});
    let spec = spec(changes);
    let tables: Vec<Table> = hospitals().iter().map(|path| Table::read(path, &spec).unwrap()).collect();
    let federation = Federation::of(&tables, &spec).unwrap();
    assert_eq!(federation.encoding.class_counts(), [411, 509]);
    let saved = serde_json::to_value(&federation.encoding).unwrap();
    assert!((saved["features"][0]["scale"]["mean"].as_f64().unwrap() - 53.510_87).abs() < 1e-5);
    assert_eq!(serde_json::from_value::<Encoding>(saved).unwrap(), federation.encoding);
}

#[test]
fn hostile_facts_and_totals_are_errors() {
    let spec = spec(json!({}));
    let draft_of = |fact: &str| Draft::new(&spec, &["x".to_owned()], &BTreeSet::from([fact.to_owned()]));
    for fact in ["", "kind\tx", "kind\tx\tfish", "kind\tz\tnumbers", "level\tx\t\u{1b}[2J", "overflow\tx"] {
        assert!(draft_of(fact).is_err(), "{fact:?}");
    }
    let draft = draft_of("kind\tx\tnumbers").unwrap();
    let honest = [2.0, 4.0, 10.0, 1.0, 1.0, 0.0];
    assert!(draft.finish(&honest).is_ok() && draft.finish(&honest[1..]).is_err());
    for index in 0..honest.len() {
        for wrong in [f64::NAN, f64::INFINITY, f64::MAX, -1.0, 0.0, 1e-300] {
            let mut totals = honest;
            totals[index] = wrong;
            assert!(draft.finish(&totals).map_or(true, |(encoding, _)| encoding.validate().is_ok()));
        }
    }
}

#[test]
fn a_damaged_encoding_is_refused() {
    let (site, spec) = ("c,x,y\na,1,0\nb,2,1\n", spec(json!({})));
    let saved = serde_json::to_value(federate(&[site], &spec).unwrap().encoding).unwrap();
    for (place, value) in [
        ("/format", json!(2)),
        ("/features", json!([])),
        ("/features/0/levels", json!(["b", "a"])),
        ("/features/0/name", json!("C")),
        ("/features/1/scale/deviation", json!(0.0)),
        ("/classes", json!(["0"])),
        ("/class_counts", json!([])),
    ] {
        let mut damaged = saved.clone();
        *damaged.pointer_mut(place).unwrap() = value;
        let damaged: Encoding = serde_json::from_value(damaged).unwrap();
        assert!(
            damaged.validate().is_err() && read(site, &spec).unwrap().encode(&damaged).is_err(),
            "{place}"
        );
    }
}
