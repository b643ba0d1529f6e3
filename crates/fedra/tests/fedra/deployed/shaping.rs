//! Conditions, derived columns, named tables and chosen sites, between real processes.

use super::Consortium;
use super::exact::ward;
use crate::harness::*;

const SHAPED: &str = "--set training.rounds=2 --set data.features=[age,ratio] \
    --set data.derive.ratio=chol/age --set data.include=['age>=40','chol>0']";

#[test]
fn the_flow_is_counted_and_a_model_scores_raw_rows() {
    let (consortium, job) = (Consortium::of_hospitals(), format!("{SHAPED} {SECURE}"));
    let desk = &consortium.desk;
    consortium.complete("run", &job);
    let (real, simulated) = (desk.json("run/summary.json"), desk.simulate("simulated", &job));
    let ages = HOSPITALS.iter().flat_map(|name| {
        Vec::from_iter(desk.read(&format!("{name}.csv")).lines().skip(1).map(|row| row[..2].to_owned()))
    });
    assert_eq!(real["flow"][0]["rows"], 920);
    assert_eq!(
        real["flow"][1],
        serde_json::json!({ "condition": "age>=40", "rows": ages.filter(|age| age.as_str() >= "40").count() })
    );
    // Nobody in Switzerland has a cholesterol, so that site takes part without a row.
    assert_eq!((&real["flow"], desk.model("run")), (&simulated["flow"], desk.model("simulated")));
    assert_has(&desk.read("run/report.html"), &["Which rows were used", "chol&gt;0"]);
    desk.write("new.csv", "age,chol\n30,200\n60,\n");
    assert_eq!(desk.ok("predict run --data new.csv").stdout.lines().count(), 3);
    assert_has(&desk.ok("evaluate run --data hungary.csv").stderr, &["that the job's `include` leaves out"]);
}

#[test]
fn a_strict_site_holds_what_could_aim_at_a_few_people() {
    let consortium = ward("min_count = 10\nsubject = 'patient'\ncolumns = ['patient', 'a', 'b', 'y']");
    let attempts = [
        ("--set data.include=['y<>7']", "rows that `y<>7` removes are those of only 1 person"),
        ("--set data.include=['y>99']", "leave nobody"),
        ("--set data.derive.b=a*2", "an expression can aim"),
        ("--set data.include=['c>0']", "does not allow: c"),
        ("--set data.include=['patient<>a']", "may read the `subject`"),
        ("--set data.derive.patient=1+1", "cannot be derived"),
    ];
    for (index, (settings, words)) in attempts.into_iter().enumerate() {
        let _serve =
            consortium.serve(&format!("run-{index}"), &format!("--set data.features=[a,b] {settings}"));
        assert_has(&consortium.join("ward", "--dry-run").exits(1), &[words]);
    }
    consortium.try_job("run", "--set data.features=[a,b] --set data.include=['y>=20']").unwrap();
}

#[test]
fn the_analyst_learns_the_column_that_does_not_fit_and_no_value() {
    let consortium = ward("");
    consortium.desk.edit("ward.csv", |rows| rows + "p0,Smith,0,0,1\n");
    for (run, settings, words) in [
        ("one", "--set data.features=[b,bmi]", "no column `bmi`"),
        ("two", "", "column `a` holds another kind"),
    ] {
        consortium.try_job(run, settings).unwrap_err();
        assert_has(&consortium.desk.read("serve.log"), &[words]);
        assert!(!consortium.desk.read("serve.log").contains("Smith"));
    }
}

#[test]
fn a_job_picks_its_table_and_its_sites() {
    let consortium = Consortium::of_hospitals();
    let (desk, job) =
        (&consortium.desk, "--set training.rounds=2 --set federation.sites=[hungary,cleveland]");
    let serve = consortium.serve("run", &format!("{job} --set data.table=heart"));
    assert_has(&consortium.join("long-beach", "").exits(1), &["asks only other sites"]);
    let sites = ["hungary", "cleveland"].map(|name| {
        let tables = format!("--data other=switzerland.csv --data heart={name}.csv --out {name}-model");
        consortium.start(name, &format!("join {} --home {name} {tables}", consortium.invitation(name)))
    });
    sites.into_iter().chain([serve]).for_each(|party| _ = party.succeeds());
    desk.simulate("simulated", job);
    assert_eq!(desk.model("run"), desk.model("simulated"));
    desk.fails("check job.toml --set federation.sites=[hungry]", &["did you mean `hungary`"]);
}

#[test]
fn a_site_in_other_units_is_found_by_the_coordinator_or_under_masks_by_itself() {
    let consortium = Consortium::of_hospitals();
    let desk = &consortium.desk;
    desk.edit("hungary.csv", |rows| {
        let in_months =
            |row: &str| row[..2].parse().map_or(row.into(), |age: u32| format!("{}{}", 12 * age, &row[2..]));
        Vec::from_iter(rows.lines().map(in_months)).join("\n")
    });
    let open = consortium.complete("open", "--set training.rounds=1");
    assert_has(&open, &["`age` differs widely between sites: hungary", "switzerland has no values"]);
    assert!(
        !consortium
            .complete("masked", &format!("--set training.rounds=1 {SECURE}"))
            .contains("differs widely")
    );
    assert_has(&desk.read("hungary.log"), &["column `age`", "check its units"]);
    assert!(!desk.read("cleveland.log").contains("check its units"));
    assert_has(&desk.ok(&format!("check job.toml {SECURE}")).stderr, &["`age` differs widely"]);
}

#[test]
fn a_job_file_may_be_utf_16() {
    let desk = Desk::with_hospitals();
    let text = format!("\u{feff}{}", desk.read("job.toml").replace('\n', "\r\n"));
    desk.write("wide.toml", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    assert_eq!(desk.ok("check wide.toml").stdout, desk.ok("check job.toml").stdout);
}
