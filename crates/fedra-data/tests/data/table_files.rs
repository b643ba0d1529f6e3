use fedra_data::{DataError, Table, TableSpec};
use serde_json::json;

use crate::support::*;

const EXPORT: &[u8] =
    b"Alter;chol_mmol;Geschlecht;Gr\xf6\xdfe;Datum;y\n50;5,000;w;170;15.03.55;1\n-9;6,250;m;180;01.02.05;0\n";
const MAPPING: &str = r#"file = "export.csv"
encoding = "windows-1252"
decimal = ","
first_year = 1930
dates = { Datum = "%d.%m.%y" }
missing = { Alter = [-9] }

[columns]
age = "Alter"
born = "Datum"
chol = "chol_mmol * 40"
sex = "case Geschlecht when 'w' then 'female' when 'm' then 'male' end"
"#;

fn through(table_file: &str, spec: &TableSpec) -> Result<Table, DataError> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("export.csv"), EXPORT).unwrap();
    std::fs::write(folder.path().join("site.toml"), table_file).unwrap();
    Table::read(&folder.path().join("site.toml"), spec)
}

#[test]
fn a_table_file_gives_the_table_of_a_clean_export() {
    let clean = "age,born,chol,sex,größe,y\n50,1955-03-15,200,female,170,1\n,2005-02-01,250,male,180,0\n";
    let shaped = json!({ "features": ["old", "sex"], "derive": { "old": "chol / größe + year(born)" }, "include": ["chol > 0"] });
    for spec in [spec(json!({})), spec(shaped)] {
        let mapped = Federation::of(&[through(MAPPING, &spec).unwrap()], &spec).unwrap();
        assert_eq!(mapped.outcome(), federate(&[clean], &spec).unwrap().outcome());
    }
}

#[test]
fn a_mistake_in_a_table_file_is_named_and_no_password_is() {
    for (text, phrases) in [
        (MAPPING.replace("* 40", "* * 40"), &["site.toml", "`chol`", "character 13"][..]),
        (MAPPING.replace("chol_mmol", "chol_mol"), &["export.csv", "did you mean `chol_mmol`"]),
        (MAPPING.replace("{ Alter", "{ Altr"), &["`Altr`"]),
        (MAPPING.replace("encoding", "encodng"), &["site.toml:2", "encodng"]),
        (MAPPING.replace("windows-1252", "ansi"), &["unknown `encoding`"]),
        ("postgres = 'password=hunter2".into(), &["site.toml:1"]),
        ("decimal = 'password=hunter2'".into(), &["site.toml:1"]),
        ("postgres = 'password=a hunter2'\nquery = 'select 1'".into(), &["not a connection string"]),
        ("[columns]\npostgres = 'password=hunter2'".into(), &["needs either"]),
    ] {
        let error = through(&text, &spec(json!({}))).unwrap_err().to_string();
        assert_mentions(&error, phrases);
        assert!(!error.contains("hunter2"), "{error}");
    }
    assert_mentions(through(MAPPING, &spec(json!({ "features": ["Alter"] }))).unwrap_err(), &["renames"]);
}
