//! Held-out rows and partitions.

use std::collections::BTreeSet;

use fedra_data::{Dealer, Fractions, Partition, hold_out_by_class};
use serde_json::json;

use crate::support::*;

const FRACTIONS: Fractions = Fractions { test: 0.2, validation: 0.1 };

#[test]
fn each_class_gives_its_share() {
    let rows: Vec<u32> = (0..1000).collect();
    let holdout = hold_out_by_class(&rows, |row| u32::from(row < 10), FRACTIONS, &mut rng(1));
    let parts = [holdout.train, holdout.validation, holdout.test];
    assert_eq!(
        parts.map(|part| (part.len(), part.iter().filter(|&&row| row < 10).count())),
        [(700, 7), (100, 1), (200, 2)]
    );
}

#[test]
fn tiny_clients_hold_out_the_right_share_together() {
    let mut rng = rng(2);
    let tested: usize =
        (0..5000).map(|_| hold_out_by_class(&[0, 1], |row| row, FRACTIONS, &mut rng).test.len()).sum();
    assert!((1850..2150).contains(&tested), "{tested}");
    assert!((0..50).all(|_| hold_out_by_class(&[7], |_| 0, FRACTIONS, &mut rng).train == [7]));
    let nothing = Fractions { test: 0.0, validation: 0.0 };
    assert_eq!(hold_out_by_class(&[1, 2], |_| 0, nothing, &mut rng).train, [1, 2]);
}

#[test]
fn no_patient_is_on_both_sides() {
    // These identifiers differ only beyond a float's precision.
    let rows: String =
        (0..200).map(|row| format!("900000000000000000{:02},{row},{}\n", row % 20, row % 2)).collect();
    let table = read(format!("who,x,y\n{rows}"), &spec(json!({"subject": "who"}))).unwrap();
    assert_eq!(table.feature_names(), ["x"]);
    let evenly = |subject: &str| u64::MAX / 40 * (2 * subject[18..].parse::<u64>().unwrap() + 1);
    let holdout = table.hold_out(&all_rows(&table), FRACTIONS, &mut rng(3), evenly);
    assert_eq!(table.hold_out(&[0, 1, 21], FRACTIONS, &mut rng(3), evenly).train, [1, 21]);
    let people = |rows: &[u32]| rows.iter().map(|row| row % 20).collect::<BTreeSet<_>>().len();
    assert_eq!([&holdout.train, &holdout.validation, &holdout.test].map(|part| people(part)), [14, 2, 4]);
}

#[test]
fn a_split_column_is_obeyed_unless_it_divides_a_person() {
    let spec = spec(json!({"subject": "who", "split": "set"}));
    let read = |last: &str| read(format!("who,set,x,y\na,Train,1,0\nb,test,2,1\n{last},3,0\n"), &spec);
    let holdout = read("c,val").unwrap().hold_out(&[0, 1, 2], FRACTIONS, &mut rng(4), |_| 0);
    assert_eq!([holdout.train, holdout.validation, holdout.test], [[0], [2], [1]]);
    assert_mentions(read("a,test").unwrap_err(), &[":4:", "line 2"]);
    assert_mentions(read("c,tset").unwrap_err(), &[":4:", "`tset`"]);
    assert_mentions(read(",test").unwrap_err(), &[":4: column `who`"]);
}

#[test]
fn groups_and_strata_follow_their_columns() {
    let spec = spec(json!({"task": "regression", "partition_by": ["site", "ward"]}));
    let table = read("site,ward,x,y\nB,1,1,2.5\nA,2,1,-7\nB,1.0,1,-1\n", &spec).unwrap();
    assert_eq!(table.feature_names(), ["x"]);
    assert_eq!(table.groups(), [("A/2".to_owned(), vec![1]), ("B/1".to_owned(), vec![0, 2])]);
    let strata = table.strata();
    assert!(strata[1] < strata[2] && strata[2] < strata[0]);
}

fn clients_of(partition: &Partition) -> Vec<Vec<u32>> {
    (0..partition.clients()).map(|client| partition.rows(client).into_owned()).collect()
}

#[test]
fn partitions_deal_every_row_once_and_keep_people_whole() {
    let strata: Vec<u32> = (0..600).map(|row| row % 10).collect();
    let people: Vec<u32> = (0..600).map(|row| row % 200).collect();
    for people in [None, Some(&people[..])] {
        let iid = clients_of(&Dealer::new(600, people, 10).unwrap().iid(None, &mut rng(5)).unwrap());
        let shards = clients_of(
            &Dealer::new(strata.len(), people, 10).unwrap().shards(&strata, 2, &mut rng(5)).unwrap(),
        );
        assert!(
            shards.iter().all(|rows| rows.iter().map(|row| row % 10).collect::<BTreeSet<_>>().len() <= 2)
        );
        for clients in [iid, shards] {
            assert!(clients.iter().all(|rows| rows.len() == 60));
            assert_eq!(clients.iter().flatten().collect::<BTreeSet<_>>().len(), 600);
            let is_whole = |rows: &Vec<u32>| rows.iter().all(|row| rows.contains(&((row + 200) % 600)));
            assert!(people.is_none() || clients.iter().all(is_whole));
        }
    }
    assert_mentions(
        Dealer::new(5, None, 6).unwrap().iid(None, &mut rng(5)).unwrap_err(),
        &["5 rows", "6 clients"],
    );
    assert!(Dealer::new(strata.len(), None, 0).unwrap().shards(&strata, 2, &mut rng(5)).is_err());
}

#[test]
fn drawn_clients_cost_nothing_until_asked() {
    let partition = Dealer::new(1000, None, 1_000_000_000).unwrap().iid(Some(8), &mut rng(6)).unwrap();
    assert_eq!(partition.rows(999_999_999), partition.rows(999_999_999));
    assert_ne!(partition.rows(0), partition.rows(1));
    assert_eq!(partition.rows(1).iter().collect::<BTreeSet<_>>().len(), 8);
}

#[test]
fn skewed_partitions_use_every_row_once_and_leave_no_client_empty() {
    use rand::SeedableRng;
    let mut rng = rand::rngs::ChaCha8Rng::seed_from_u64(1);
    let people: Vec<u32> = (0..900).map(|row| row / 3).collect();
    for (classes, clients, people) in
        [(1, 1, None), (3, 900, None), (900, 40, None), (7, 300, Some(&people[..]))]
    {
        let strata: Vec<u32> = (0..900).map(|row| row % classes).collect();
        let skewed = [1e-12, 0.01, 1.0, 1e12].map(|alpha| {
            Dealer::new(strata.len(), people, clients).unwrap().dirichlet(&strata, alpha, &mut rng)
        });
        for partition in skewed.into_iter().chain([Dealer::new(900, people, clients).unwrap().by_score(
            &strata,
            &[0.0; 900],
            &mut rng,
        )]) {
            let partition = partition.unwrap();
            let hands: Vec<_> = (0..clients).map(|client| partition.rows(client).to_vec()).collect();
            assert!(hands.iter().all(|hand| !hand.is_empty() && (people.is_none() || hand.len() % 3 == 0)));
            let mut rows = hands.concat();
            rows.sort_unstable();
            assert_eq!(rows, (0..900).collect::<Vec<_>>());
        }
    }
    assert!(Dealer::new(5, None, 6).unwrap().dirichlet(&[0; 5], 1.0, &mut rng).is_err());
}
