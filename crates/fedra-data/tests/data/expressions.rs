use fedra_data::{Table, read_for_prediction};
use serde_json::json;

use crate::support::*;

const ROWS: &str = "a,b,kind,smoker,seen,\"lab.value\",y\n7,2,II,Y,2024-02-29,1.5,1\n-3,0,iii,N,2023-12-31 18:00,,0\n,4,,,,2,1\n";

/// The expression's cell in each row.
fn cells(expression: &str) -> String {
    let spec = spec(json!({ "features": ["b"], "derive": { "new": expression } }));
    let encoding = federate(&[ROWS], &spec).unwrap().encoding;
    read_for_prediction(&file(ROWS).path(), &encoding, &["new".into()]).unwrap().kept[0].join("|")
}

#[test]
fn expressions_follow_sql_and_a_fault_is_a_missing_value() {
    for (expression, expected) in [
        ("a / 2 + 1 * -b", "1.5|-1.5|"),
        ("a / b", "3.5||"),
        ("ln(a) > 0 or sqrt(a) > 0", "1||"),
        ("exp(a * 1000) + power(a, 40)", "||"),
        ("a > 0 or b = 4", "1|0|1"),
        ("not a > 0 and b = 0", "0|1|0"),
        ("a not in (7, null)", "0||"),
        ("a not between -3 and b", "1|0|"),
        ("kind in ('ii', 'III') and kind is not null", "1|1|0"),
        ("case kind when 'II' then 'early' when 'III' then 'it''s late' end", "early|it's late|"),
        ("case when smoker then 1 else coalesce(a, b) end", "1|-3|4"),
        ("smoker = 'yes'", "1|0|"),
        ("least(a, b) + greatest(a, b, 5)", "9|2|9"),
        ("round(\"LAB.value\" / 7, 2) + round(-b / 4) + floor(abs(b / 3))", "-0.79||0.29000000000000004"),
        ("year(seen) * 100 + extract(month from seen)", "202402|202312|"),
        ("seen - date '2023-12-31'", "60|0.75|"),
        ("days_between('2023-12-31', seen + 1)", "61|1.75|"),
        ("greatest(seen, '2024-01-01')", "2024-02-29|2024-01-01|2024-01-01"),
    ] {
        assert_eq!(cells(expression), expected, "{expression}");
    }
}

#[test]
fn a_bad_expression_is_an_error_at_its_place() {
    let deep = format!("{}a{}", "(".repeat(300), ")".repeat(300));
    let (chain, long) = (vec!["a"; 300].join("+"), "a".repeat(10_001));
    for (expression, phrases) in [
        ("a >= ", &["expected a value", "at the end"][..]),
        ("a + powr(b, 2)", &["did you mean `power`", "character 5"]),
        ("lab.value > 1", &["double quotes", "character 1"]),
        ("kind = 'II", &["not closed", "character 8"]),
        ("abs('x')", &["text", "character 5"]),
        ("kind + 1", &["`II` is not a number", ":2:"]),
        ("nothing > 1", &["has no column `nothing`"]),
        ("kind <> ''", &["is not null"]),
        ("id = 1", &["`subject`"]),
        (&deep, &["nested"]),
        (&chain, &["nested"]),
        (&long, &["10000 characters"]),
    ] {
        let subject = expression.starts_with("id").then_some("id");
        assert_mentions(
            read(ROWS, &spec(json!({ "include": [expression], "subject": subject }))).unwrap_err(),
            phrases,
        );
    }
    assert_mentions(
        read(ROWS, &spec(json!({ "derive": { "p": "q", "q": "p + 1" } }))).unwrap_err(),
        &["each other"],
    );
}

#[test]
fn conditions_apply_in_order_and_may_read_derived_columns() {
    let rows = "months,y\n12,1\n240,lost\n360,0\n480,1\n,1\n";
    let changes = json!({ "derive": { "adult": "years >= 18", "years": "months / 12" }, "features": ["years"],
        "include": ["adult", "y <> 'lost'"] });
    let table = read(rows, &spec(changes.clone())).unwrap();
    assert_eq!((table.flow.counts(), table.line(0)), (vec![5, 3, 2], 4));
    let clean = federate(&["years,y\n30,0\n40,1\n"], &spec(json!({}))).unwrap();
    assert_eq!(federate(&[rows], &spec(changes)).unwrap().outcome().1, clean.outcome().1);
}

#[test]
fn under_privacy_no_error_can_be_aimed_at_one_row() {
    let outcome = |changes| {
        let spec = fedra_data::TableSpec { isolates_rows: true, ..spec(changes) };
        Table::read_every_row(&file(ROWS).path(), &spec).is_ok()
    };
    let aimed = |who: i32| {
        let to = |value| format!("case when a = {who} then {value} end");
        [
            json!({ "features": ["b"], "include": [format!("a = {who}")] }),
            json!({ "features": ["b"], "derive": { "y": to("2") } }),
            json!({ "features": ["x"], "derive": { "x": to("1e99") }, "ranges": { "x": [0, 1] } }),
            json!({ "features": ["x"], "derive": { "x": to("'word'") }, "ranges": { "x": [0, 1] } }),
            json!({ "features": ["x"], "derive": { "x": to("'#REF!'") }, "levels": { "x": ["a"] } }),
        ]
        .map(outcome)
    };
    assert_eq!(aimed(7), aimed(8));
}
