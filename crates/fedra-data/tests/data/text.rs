use fedra_data::{Corpus, DataError, Fractions, Holdout, TextSpec, hold_out_last};

use crate::support::*;

fn line() -> TextSpec {
    TextSpec { text: "Line".into(), ..TextSpec::default() }
}

fn corpus(content: &str, spec: &TextSpec) -> Result<Corpus, DataError> {
    Corpus::read(&file(content).path(), spec)
}

fn lines(content: &str) -> Vec<String> {
    let lines = corpus(content, &line()).unwrap().lines;
    let between = |ends: &[u32]| lines.bytes()[ends[0] as usize + 1..ends[1] as usize].to_vec();
    lines.bounds().windows(2).map(|ends| String::from_utf8(between(ends)).unwrap()).collect()
}

#[test]
fn stray_quotes_in_tab_separated_text_are_text() {
    for said in
        [&["\"Hark, he cried", "and fled\""][..], &["\"No\" she said", "\"yes\""], &["6\" tall"], &["\""]]
    {
        let rows: String = said.iter().map(|line| format!("Ann\t{line}\r\n")).collect();
        assert_eq!(lines(&format!("role\tline\r\n{rows}")), said);
    }
}

#[test]
fn quoted_cells_are_unquoted_with_any_separator() {
    for separator in [",", ";", "\t"] {
        let content = "role|line\nAnn|\"Well, \"\"no\"\"\"\nBo|\"two\nrows\"\n".replace('|', separator);
        assert_eq!(lines(&content), ["Well, \"no\"", "two\nrows"]);
    }
    assert_eq!(lines("role,line\nAnn,\"Yes,\nthank you\"\n"), ["Yes,\nthank you"]);
    assert_eq!(corpus("role,line\nAnn,\"open\nBo,shut\n", &line()).err().unwrap().line(), Some(2));
}

#[test]
fn words_that_mean_something_in_a_table_are_only_words() {
    let said = ["a, b, c", "  déjà vu; 東京, too ", "NA", "?", "subtotal", "1.0", "x, y", "Total"];
    assert_eq!(lines(&format!("line\n{}", said.join("\n"))), said);
    assert_eq!(lines("line\ne\u{301}te\u{301}"), ["\u{e9}t\u{e9}"]);
}

#[test]
fn rows_without_text_leave_no_trace_in_groups_or_subjects() {
    let spec = TextSpec { partition_by: vec!["play".into()], subject: Some("role".into()), ..line() };
    let table = corpus("play,role,line\nA,Ann,hi\nB,, \nC,Bo,ho\nA,Ann,hum\n", &spec).unwrap().table;
    assert_eq!(table.groups(), [("A".into(), vec![0, 2]), ("C".into(), vec![1])]);
    assert_eq!(table.people(), Some(vec![0, 1, 0]));
    assert!(table.warnings()[0].ends_with("skipped 1 row without text"));
}

#[test]
fn a_file_without_the_text_says_so() {
    let long = format!("line\n{}\n", "a".repeat(70_000));
    let faults = [
        ("", "is empty"),
        ("line\n", "no rows"),
        ("a,line\nb,\n", "no row has any text"),
        ("a,lines\nb,c\n", "did you mean `lines`"),
        (&long, "64 KiB"),
    ];
    for (content, message) in faults {
        let error = corpus(content, &line()).err().unwrap().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn the_last_lines_are_held_out() {
    let split = |rows: &[u32], test, validation| hold_out_last(rows, Fractions { test, validation });
    let expected = Holdout { train: (0..7).collect(), validation: vec![7], test: vec![8, 9] };
    assert_eq!(split(&[9, 0, 1, 2, 3, 4, 5, 6, 7, 8], 0.2, 0.1), expected);
    assert_eq!(split(&[4], 0.6, 0.3), Holdout { train: vec![4], ..Holdout::default() });
    assert_eq!(split(&[], 0.2, 0.0), Holdout::default());
}
