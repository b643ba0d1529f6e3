//! Tables through the whole command. The data crate's own tests cover the readers cell by cell.

use crate::harness::*;

const SHORT: &str = "--set training.rounds=3";

fn each_line(text: &str, change: impl Fn(Vec<&str>) -> String) -> String {
    text.lines().map(|line| change(line.split(',').collect()) + "\n").collect()
}

#[test]
fn tables_as_people_save_them_give_the_same_model() {
    let desk = Desk::with_hospitals();
    desk.simulate("clean", SHORT);
    desk.edit("cleveland.csv", |text| {
        each_line(&text, |cells| cells.into_iter().rev().collect::<Vec<_>>().join("\t"))
    });
    desk.edit("hungary.csv", |text| text.replacen("age,sex", " AGE , Sex", 1).replace("TRUE", "true"));
    desk.edit("long-beach.csv", |text| {
        let text = text.replace(',', ";").replace('.', ",").replace('\n', "\r\n");
        format!("\u{feff}Cardiology export\r\n\r\n{text};;;\r\n\r\n")
    });
    desk.edit("switzerland.csv", |text| text.replace(",1\n", ",1.0\n"));
    desk.simulate("saved", SHORT);
    assert!(desk.model("saved") == desk.model("clean"));
}

#[test]
fn a_bad_cell_or_label_stops_the_job_before_any_training() {
    let desk = Desk::with_hospitals();
    let line = desk.read("hungary.csv").lines().position(|line| line.contains(",120,")).unwrap() + 1;
    desk.edit("hungary.csv", |text| text.replacen(",120,", ",12O,", 1));
    desk.fails("simulate job.toml", &[&format!("hungary.csv:{line}"), "trestbps", "12O"]);

    desk.write("a.csv", format!("x,ill\n{}", "1,yes\n2,no\n".repeat(9)));
    desk.write("b.csv", format!("x,ill\n{}", "1,yes.\n2,no.\n".repeat(9)));
    desk.write(
        "job.toml",
        "data = { label = 'ill', positive = ['yes'] }\nsimulation.sites = { a = 'a.csv', b = 'b.csv' }",
    );
    desk.fails("simulate job.toml", &["b.csv", "yes.", "no."]);
    assert!(!desk.path("runs").exists());
}

#[test]
fn a_site_may_lack_a_column_s_values_a_category_and_a_class() {
    let desk = Desk::new();
    desk.write("a.csv", format!("dose,ward,grade\n{}", "1,x,low\n5,y,mid\n9,z,high\n".repeat(20)));
    desk.write("b.csv", format!("dose,ward,grade\n{}", ",x,low\n,y,mid\n".repeat(20)));
    let job = "data = { task = 'multiclass', label = 'grade' }\ntraining = { rounds = 40, learning_rate = 0.5 }\n\
               simulation.sites = { a = 'a.csv', b = 'b.csv' }";
    desk.write("job.toml", job);
    assert_eq!(desk.simulate("run", "")["metrics"]["accuracy"], 1.0);
    assert!(desk.ok("predict run --data a.csv").stdout.lines().nth(3).unwrap().starts_with("high,"));
}

#[test]
fn names_never_reach_the_run_folder() {
    let desk = Desk::new();
    let rows: String = (0..60).map(|row| format!("Sentinel{row}x,{row},{}\n", row % 2)).collect();
    desk.write("a.csv", format!("who,age,ill\n{rows}"));
    desk.write("job.toml", "data.label = 'ill'\nsimulation.sites.a = 'a.csv'");
    assert_has(&desk.ok("simulate job.toml --out run").stderr, &["`who`", "ignore"]);
    for file in ["model.safetensors", "summary.json", "rounds.jsonl", "state/run.sqlite"] {
        let bytes = std::fs::read(desk.path("run").join(file)).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).to_lowercase().contains("sentinel"), "{file}");
    }
}

#[test]
fn a_patient_s_rows_are_held_out_together() {
    let desk = Desk::new();
    let rows = (0..700).map(|row| format!("p{},{},{}\n", row % 100, row % 13, row % 100 % 2));
    desk.write("all.csv", format!("patient,x,ill\n{}", rows.collect::<String>()));
    let job = "data = { label = 'ill', subject = 'patient', test_fraction = 0.25 }\n\
               simulation = { data = 'all.csv', partition.clients = 3 }";
    desk.write("job.toml", job);
    let summary = desk.simulate("run", SHORT);
    for site in summary["sites"].as_object().unwrap().values() {
        assert_eq!(number(&site["test_examples"]) % 7.0, 0.0, "every patient has seven rows");
    }
    assert_eq!(desk.tensor("run", "0.weight").len(), 1, "the subject is no feature");
}

#[test]
fn a_patient_at_two_sites_is_on_one_side_at_both() {
    let desk = Desk::new();
    let site = |prefix: &str, side: &str| {
        let rows = (0..200).map(|row| format!("{prefix}{},{side},{},{}\n", row % 100, row % 13, row % 2));
        format!("patient,side,x,ill\n{}", rows.collect::<String>())
    };
    desk.write("a.csv", site("p", "train"));
    desk.write("b.csv", site("P", "test"));
    let job = "data = { label = 'ill', subject = 'patient', features = ['x'] }\n\
               simulation.sites = { a = 'a.csv', b = 'b.csv' }";
    desk.write("job.toml", job);
    assert_eq!(desk.ok("check job.toml").stderr, "");
    assert_near(number(&desk.simulate("run", SHORT)["test_examples"]), 80.0, 48.0);
    assert_has(&desk.ok("check job.toml --set data.split=side").stderr, &["100 of the subjects"]);
}
