//! The sets of people behind figures that carry no noise. A set must not be small, or differ by only a few people
//! from one that an earlier job had, since the two jobs' figures could be subtracted.
//!
//! Three sets can still be combined, so this is a heuristic. Only differential privacy gives a bound.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use fedra_privacy::Digest;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};

use crate::Stream;

/// Two people who share a bucket count as one, so a distance is never overstated. Up to a few hundred it is close.
const BUCKETS: usize = 1024;

/// All that a job would take from a site without noise, by the people behind it.
#[derive(Default)]
pub struct Exposure {
    pub groups: Vec<Group>,
    /// Rows whose figures are never added to another group's, such as a part of one.
    pub subsets: Vec<Group>,
    /// Whether the job's own sets have figures of one kind, which could be subtracted like those of two jobs.
    pub has_comparable_sets: bool,
    /// The people that the site has, counted in a way that no job can lower.
    pub site_people: usize,
    /// What else in the job could aim at a few people, a sentence each.
    pub aims: Vec<String>,
}

/// Rows whose figures are added up together.
pub struct Group {
    /// Such as "training rows".
    pub name: String,
    pub people: usize,
    /// The lanes of an evaluation that are about it. If it has none, the job cannot do without its figures.
    pub lanes: &'static [&'static str],
    pub sketches: BTreeMap<Topic, Sketch>,
}

/// Only figures about the same topic can be subtracted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Topic {
    /// In words, such as "their `age`". It is empty for the rows as such.
    pub about: String,
    /// What else two topics must have in common, such as how people are told apart.
    pub basis: String,
}

/// A set of people, each with some values, in a fixed space. It holds only sums of keyed hashes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Sketch(Vec<u32>);

/// A set whose figures a site has agreed to send.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReleasedSet {
    job: Digest,
    group: String,
    topics: BTreeSet<Topic>,
    sketch: Sketch,
}

/// How a site judges sets.
#[derive(Clone, Copy)]
pub struct SetRule {
    /// The fewest people behind a figure, or behind the difference of two.
    pub min_count: usize,
    /// Whether the figures of a small group are withheld, where the job can do without them.
    pub withholds: bool,
    pub is_masked: bool,
}

#[derive(Default)]
pub struct Findings {
    /// Why the job could single people out, a sentence each. They have figures of the data, and stay at the site.
    pub concerns: Vec<String>,
    /// The names and the lanes of the groups that are too small to report on.
    pub withheld: Vec<(String, &'static [&'static str])>,
    /// What the site must remember, before it answers the job.
    pub new_sets: Vec<ReleasedSet>,
}

impl Group {
    /// A set as such. `bases` has each row's person, for each way to tell people apart. The last way counts them.
    pub fn of_members(name: &str, bases: Vec<(String, Vec<u64>)>) -> Group {
        let people = bases.last().map_or(0, |(_, people)| BTreeSet::from_iter(people).len());
        let sketches = bases.into_iter().map(|(basis, people)| {
            let mut sketch = Sketch::default();
            people.into_iter().for_each(|person| sketch.add(person, 0));
            (Topic { about: String::new(), basis }, sketch)
        });
        Group { name: name.into(), people, lanes: &[], sketches: sketches.collect() }
    }
}

impl Exposure {
    /// Judges the `job`'s sets on their own, and against the `earlier` ones.
    pub fn assess(self, job: Digest, rule: SetRule, earlier: &[ReleasedSet]) -> Findings {
        let (mut findings, mut released) =
            (Findings { concerns: self.aims, ..Findings::default() }, Vec::new());
        // A site that is small by nature hides among the others in a secure sum.
        let may_be_small = rule.is_masked && self.site_people < rule.min_count;
        let (wholes, mut subsets) = (self.groups.into_iter().map(|it| (it, true)), Vec::new());
        let groups = wholes.chain(self.subsets.into_iter().map(|it| (it, false)));
        for (group, is_whole) in groups.filter(|(group, _)| group.people > 0) {
            let is_small = group.people < rule.min_count;
            if is_small && rule.withholds && !group.lanes.is_empty() {
                findings.withheld.push((group.name, group.lanes));
                continue;
            } else if is_small && !may_be_small {
                findings.concerns.push(format!(
                    "The {} are those of only {}.",
                    group.name,
                    people(group.people)
                ));
            }
            if is_whole { &mut released } else { &mut subsets }.push((group.name, group.sketches));
        }
        let together = (released.len() > 1).then(|| ("training and held-out rows".into(), unite(&released)));
        for (group, sketches) in released.into_iter().chain(together).chain(subsets) {
            let own = if self.has_comparable_sets { &findings.new_sets[..] } else { &[] };
            let known = Vec::from_iter(earlier.iter().chain(own));
            let sets = unseen_sets(job, &group, sketches, &known);
            findings.concerns.extend(nearest(&sets, &known, rule.min_count));
            findings.new_sets.extend(sets);
        }
        findings
    }
}

/// The topics that every group has. Their figures can be added up, and then subtracted like any others.
fn unite(groups: &[(String, BTreeMap<Topic, Sketch>)]) -> BTreeMap<Topic, Sketch> {
    let in_all = |topic: &Topic| {
        let sum =
            groups.iter().try_fold(Sketch::default(), |sum, (_, own)| Some(sum.plus(own.get(topic)?)))?;
        Some((topic.clone(), sum))
    };
    groups[0].1.keys().filter_map(in_all).collect()
}

/// The same set a second time tells nothing new. Topics with one sketch share a set.
fn unseen_sets(
    job: Digest,
    group: &str,
    sketches: BTreeMap<Topic, Sketch>,
    earlier: &[&ReleasedSet],
) -> Vec<ReleasedSet> {
    let mut by_sketch = BTreeMap::<Sketch, BTreeSet<Topic>>::new();
    for (topic, sketch) in sketches {
        if !earlier.iter().any(|set| set.sketch == sketch && set.topics.contains(&topic)) {
            by_sketch.entry(sketch).or_default().insert(topic);
        }
    }
    by_sketch
        .into_iter()
        .map(|(sketch, topics)| ReleasedSet { job, group: group.into(), topics, sketch })
        .collect()
}

/// The concern about whichever of `sets` is closest to an earlier one, if any is close.
fn nearest(sets: &[ReleasedSet], earlier: &[&ReleasedSet], min_count: usize) -> Option<String> {
    let pairs = sets.iter().flat_map(|set| earlier.iter().map(move |other| (set, other)));
    let comparable = pairs.filter_map(|(set, other)| {
        let topic = set.topics.intersection(&other.topics).next()?;
        Some((set.sketch.distance(&other.sketch), topic, set, other))
    });
    let close = comparable.filter(|(distance, ..)| *distance < min_count);
    let (distance, topic, set, other) = close.min_by_key(|&(distance, topic, ..)| (distance, topic))?;
    let about = if topic.about.is_empty() { String::new() } else { format!(", in {}", topic.about) };
    if other.job == set.job {
        return Some(format!(
            "Its {} differ from its {} by only {}. Subtracting the figures of one from those of the other could give \
             those people away.",
            set.group,
            other.group,
            people(distance)
        ));
    }
    Some(format!(
        "Its {} differ from the {} of the earlier job {:.16} by only {}{about}. Subtracting one job's figures from \
         the other's could give those people away.",
        set.group,
        other.group,
        other.job,
        people(distance)
    ))
}

fn people(count: usize) -> String {
    if count == 1 { "1 person".into() } else { format!("{count} people") }
}

impl Sketch {
    /// Adds one row, by the keyed hash of its `person` and any number that stands for its `value`.
    pub fn add(&mut self, person: u64, value: u64) {
        let bucket = &mut self.0[person as usize % BUCKETS];
        *bucket = bucket.wrapping_add(Stream::seed_from_u64(person ^ value).next_u32());
    }

    fn plus(mut self, other: &Sketch) -> Sketch {
        self.0.iter_mut().zip(&other.0).for_each(|(sum, more)| *sum = sum.wrapping_add(*more));
        self
    }

    /// The people who are in only one of the two sets, or have other values in it.
    fn distance(&self, other: &Sketch) -> usize {
        self.0.iter().zip(&other.0).filter(|(one, other)| one != other).count()
    }
}

impl Default for Sketch {
    fn default() -> Sketch {
        Sketch(vec![0; BUCKETS])
    }
}

impl From<Sketch> for String {
    fn from(sketch: Sketch) -> String {
        BASE64_STANDARD.encode(bytemuck::cast_slice(&sketch.0))
    }
}

impl TryFrom<String> for Sketch {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Sketch, Self::Error> {
        let bytes = BASE64_STANDARD.decode(text).ok().filter(|bytes| bytes.len() == 4 * BUCKETS);
        bytes.map(|bytes| Sketch(bytemuck::pod_collect_to_vec(&bytes))).ok_or("a sketch is damaged")
    }
}
