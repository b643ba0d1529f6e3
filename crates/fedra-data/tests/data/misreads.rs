//! Ordinary files that could be misread, or refused for no good reason.

use std::io::Write;

use fedra_data::{compare, read_for_prediction, suggest};
use serde_json::json;

use crate::support::*;

fn column(header: &str, cells: impl IntoIterator<Item = impl ToString>) -> String {
    let rows =
        cells.into_iter().enumerate().map(|(row, cell)| format!("{},{}\n", cell.to_string(), row / 3 % 2));
    format!("{header},y\n{}", rows.collect::<String>())
}

fn warnings(rows: &str, changes: serde_json::Value) -> String {
    read(rows, &spec(changes)).unwrap().warnings().join("\n")
}

#[test]
fn two_digits_of_a_year_get_a_warning_until_first_year_settles_them() {
    let (rows, dates) = ("born,y\n15/03/55,1\n01/02/05,0\n", json!({ "born": "%d/%m/%y" }));
    assert_mentions(warnings(rows, json!({ "dates": dates })), &["2055-03-15", "first_year"]);
    let settled = json!({ "dates": dates, "first_year": 1930 });
    assert_eq!(warnings(rows, settled.clone()), "");
    let outcome = |rows| federate(&[rows], &spec(settled.clone())).unwrap().outcome();
    assert_eq!(outcome(rows), outcome("born,y\n1955-03-15,1\n2005-02-01,0\n"));
}

#[test]
fn times_are_read_with_any_offset() {
    let outcome = |time: &str| {
        federate(&[format!("t,y\n{time},1\n{},0\n", time.replace("28", "27"))], &spec(json!({})))
            .unwrap()
            .outcome()
    };
    for time in [
        "2023-11-28 09:38:00+00",
        "2023-11-28 09:38:00 +00:00",
        "2023-11-28 10:38:00 +0100",
        "28NOV2023:09:38:00",
        "2023-11-28 9:38",
    ] {
        assert_eq!(outcome(time), outcome("2023-11-28T09:38:00Z"), "{time}");
    }
}

#[test]
fn every_way_to_write_yes_and_no_is_one_column_and_one_label() {
    let site = |[no, yes]: [&str; 2]| format!("x,y\n{yes},{yes}\n{no},{no}\n{yes},{no}\n");
    let sites = [["FALSE", "TRUE"], ["f", "t"], ["No", "Yes"], ["N", "Y"], ["0", "1"]].map(site);
    for changes in [
        json!({}),
        json!({ "positive": ["yes"] }),
        json!({ "positive": ["1"], "negative": ["0"], "levels": { "x": ["no", "yes"] } }),
    ] {
        let is_declared = changes.get("levels").is_some();
        let federation = federate(&sites, &spec(changes)).unwrap();
        assert_eq!(federation.encoding.input_names()[..2], ["x=no", "x=yes"], "{is_declared}");
        for (site, encoded) in federation.sites.iter().enumerate() {
            assert_eq!(federation.inputs(site), [0., 1., 0., 0., 1., 0., 0., 0., 0., 1., 0., 0.]);
            assert_eq!(encoded.targets, [1.0, 0.0, 0.0]);
        }
    }
    let mixed = federate(&["x,y\nTRUE,1\n1,1\n0,0\nno,0\n"], &spec(json!({}))).unwrap();
    assert_eq!(mixed.encoding.width(), 4);
    // A lone letter may be anything, and a 2 is neither.
    assert!(federate(&["x,y\nF,1\nF,0\n", "x,y\n0,1\n1,0\n"], &spec(json!({}))).is_err());
    assert!(federate(&["x,y\nyes,1\nno,0\n", "x,y\n2,1\n1,0\n"], &spec(json!({}))).is_err());
}

#[test]
fn a_site_with_other_units_or_codes_is_named() {
    let compared = |files: [String; 3]| {
        let tables = files.map(|rows| read(rows, &spec(json!({}))).unwrap());
        compare(&Vec::from_iter(
            ["a", "b", "c"]
                .iter()
                .zip(tables)
                .map(|(name, it)| (name.to_string(), it.profile(&all_rows(&it)))),
        ))
    };
    let ages = |from: u32, factor: u32| column("age", (from..from + 40).map(|age| age * factor));
    assert_eq!(compared([ages(30, 1), ages(40, 1), ages(50, 1)]), [""; 0]);
    assert_mentions(
        &compared([ages(30, 1), ages(35, 1), ages(30, 12)])[0],
        &["`age`", ": c has mean 594 ± 139, a has"],
    );
    let words = |pair: [&str; 2]| column("x", pair.repeat(9));
    let apart = compared([words(["pre", "post"]), words(["pre", "post"]), words(["N", "Y"])]);
    assert_mentions(&apart[0], &["c shares no level", "table file"]);
}

#[test]
fn placeholders_and_empty_columns_get_a_warning() {
    let with =
        |usual: [&str; 3], odd: &str| warnings(&column("x", usual.into_iter().chain([odd])), json!({}));
    assert_mentions(with(["120", "340", "560"], "-99"), &["`-99`, in 1 row", "placeholder"]);
    assert_mentions(with(["20", "50", "80"], "999"), &["`999`"]);
    assert_mentions(with(["2001-01-01", "2010-01-01", "2020-01-01"], "1900-01-01"), &["`1900-01-01`"]);
    assert_mentions(with(["a", "b", "a"], "missing"), &["`missing`"]);
    assert_mentions(warnings(&column("x", [1, 2, -99]), json!({ "categorical": ["x"] })), &["`-99`"]);
    assert_mentions(with(["", "NA", ""], "?"), &["it is empty"]);
    assert_eq!(
        [with(["20", "50", "90"], "99"), with(["0", "1", "2"], "-1"), with(["-120", "0", "5"], "-99")],
        [""; 3]
    );
}

#[test]
fn amounts_are_never_categories_and_codes_always_are() {
    for amounts in
        [&["70 kg", "150 lb"][..], &["70kg", "150lb", "unknown"], &["$5", "€7"], &["3 cups", "4 cups"]]
    {
        assert_mentions(
            read(column("x", amounts.repeat(9)), &spec(json!({}))).unwrap_err(),
            &["amount with a unit"],
        );
    }
    for codes in
        [&["0_no"][..], &["0_no", "1_yes"], &["1a", "2a", "2b", "3d"], &["1 - mild", "2 - severe"], &["1st"]]
    {
        assert!(read(column("x", codes.repeat(9)), &spec(json!({}))).is_ok(), "{codes:?}");
    }
}

#[test]
fn init_leaves_out_a_patient_number_and_flags_a_leak() {
    let rows = (0..200u32).map(|row| {
        let (y, noise) = (row * 7 % 5 < 2, row * 37 % 101);
        let died = if y { "2020-01-01" } else { "" };
        format!(
            "{},{},{noise},{},{died},0_no,{}\n",
            row * 7919 % 1009,
            row * 31 % 211,
            noise % 9 + 20 * u32::from(y),
            u8::from(y)
        )
    });
    let file = file(format!("PID,fallnummer,age,score,died,flag,y\n{}", rows.collect::<String>()));
    let suggestion = suggest(&[file.path().into()], "y").unwrap();
    assert_eq!(suggestion.spec.features.unwrap(), ["age", "score", "died", "flag"]);
    let leaks =
        Vec::from_iter(suggestion.notes.iter().filter_map(|note| Some(note.split_once(" all but gives")?.0)));
    assert_eq!(leaks, ["`died`", "`score`"]);
}

#[test]
fn the_commonest_of_many_levels_can_be_kept() {
    let site = |own: &str| {
        column(
            "x",
            (0..1200).map(|code| format!("{own}{code}")).chain([
                "both".into(),
                "both".into(),
                format!("{own}7"),
            ]),
        )
    };
    let sites = [site("a"), site("b") + "b7,1\n"];
    assert_mentions(federate(&sites, &spec(json!({}))).unwrap_err(), &["over 1000", "commonest"]);
    let federation = federate(&sites, &spec(json!({ "commonest": { "x": 2 } }))).unwrap();
    assert_eq!(federation.encoding.input_names(), ["x=b7", "x=both", "x=(missing)", "x=(other)"]);
}

#[test]
fn large_numbers_keep_their_digits() {
    let rows = "t,y\n1700000001,1\n1700000002,0\n";
    let federation =
        federate(&[rows], &spec(json!({ "ranges": { "t": [1700000000, 1700000004] } }))).unwrap();
    assert_eq!(federation.inputs(0), [-0.5, 0.0]);
}

#[test]
fn windows_1252_is_read_however_far_down_it_shows() {
    let rows = |name: &[u8]| {
        [b"name,x,y\n".to_vec(), b"Smith,1,0\n".repeat(20_000), [name, b",2,1\n"].concat()].concat()
    };
    let (ansi, utf8) = (rows(b"M\xfcller"), rows("Müller".as_bytes()));
    let outcome = |rows: &[u8]| federate(&[rows], &spec(json!({}))).unwrap().outcome();
    assert_eq!(outcome(&ansi), outcome(&utf8));
    assert_mentions(read(&ansi, &spec(json!({}))).unwrap().warnings().concat(), &["windows-1252", "Müller"]);
    let private = |changes| read(&ansi, &fedra_data::TableSpec { isolates_rows: true, ..spec(changes) });
    assert!(private(json!({ "features": ["x"] })).unwrap().warnings().is_empty());
    assert_mentions(private(json!({})).unwrap_err(), &["under privacy nothing is guessed"]);
}

#[test]
fn a_zipped_table_is_read_and_other_programs_files_are_named() {
    let (rows, mut archive) = ("x,y\n1,0\n2,1\n", zip::ZipWriter::new(std::io::Cursor::new(Vec::new())));
    for name in ["export.csv", "__MACOSX/._export.csv"] {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(rows.as_bytes()).unwrap();
    }
    let (zipped, encoding) =
        (file(archive.finish().unwrap().into_inner()), federate(&[rows], &spec(json!({}))).unwrap().encoding);
    assert_eq!(
        dense(&read_for_prediction(&zipped.path(), &encoding, &[]).unwrap().encoded, &encoding),
        [-1.0, 1.0]
    );
    let sas = [&[0; 12][..], &[0xc2, 0xea, 0x81, 0x60]].concat();
    for (start, phrases) in [
        (b"<stata_dta><header>".to_vec(), ["Stata", "export delimited"]),
        (b"$FL2@(#) IBM SPSS".to_vec(), ["SPSS", "CSV"]),
        (sas, ["SAS", "proc export"]),
        (gzip(b"X\n\0\0\0\x03"), ["R data", "write.csv"]),
    ] {
        assert_mentions(read(start, &spec(json!({}))).unwrap_err(), &phrases);
    }
}
