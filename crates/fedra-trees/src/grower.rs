//! The coordinator's half: from each level's totals to the next question, and at last to a round's trees.

use fedra_core::{Model, Result, bail, error};
use rand::seq::SliceRandom;
use rayon::prelude::*;

use crate::booster::Booster;
use crate::forest::Forest;
use crate::gradient::{MAX_ROWS, POWERS, Pair, Reach, minus, plus};
use crate::problem::{Loss, MAX_CELLS, Problem};
use crate::question::{Question, Sapling};
use crate::search::{Leaf, Search};
use crate::tree::{Node, Split, Tree};

/// A class without rows starts with this share of the weight.
const LEAST_SHARE: f64 = 1e-7;

/// It holds nothing that a restart would need: a round's questions are asked again, and give the same answers.
#[derive(Default)]
pub struct Grower {
    /// The rounds of the forest that it goes on from. Another forest may be trained on other rows.
    rounds: Option<u32>,
    reach: Option<Reach>,
    base: Option<Vec<f32>>,
    /// One for each output.
    growing: Vec<Growing>,
    depth: u32,
    /// Whether this round has begun again already.
    has_restarted: bool,
}

struct Growing {
    tree: Tree,
    features: Vec<u32>,
    /// The pairs of leaves that may still be split. There are none before the root's histograms are in.
    families: Vec<Family>,
}

/// Only the smaller child is asked about. The other's histograms are its parent's less those.
struct Family {
    parent: Vec<Pair>,
    children: [(u32, Leaf); 2],
    smaller: usize,
}

/// A leaf with its histograms.
type Open = (u32, Leaf, Vec<Pair>);

impl Grower {
    /// The next question towards the trees that follow `forest`, and the length of its answer.
    pub fn ask(&mut self, problem: &Problem, forest: Forest) -> Result<(Question, usize)> {
        if self.rounds != Some(forest.rounds()) {
            let base = (forest.rounds() > 0).then(|| forest.base.to_vec());
            *self = Grower {
                rounds: Some(forest.rounds()),
                base,
                has_restarted: self.has_restarted,
                ..Grower::default()
            };
        }
        let question = match (self.reach, self.base.clone()) {
            (None, _) => Question::Reach,
            (Some(reach), None) => Question::Base(reach),
            (Some(reach), Some(base)) => {
                if self.depth == 0 {
                    self.growing = (0..base.len())
                        .map(|output| Growing::new(problem, forest.rounds(), output))
                        .collect();
                }
                Question::Level { reach, base, saplings: self.growing.iter().map(Growing::sapling).collect() }
            }
        };
        let too_large = || {
            error!("the histograms of one level would have over {MAX_CELLS} bins")
                .help("lower `model.depth`, `model.bins` or `model.column_fraction`")
        };
        question.answer_len(problem).map(|len| (question, len)).ok_or_else(too_large)
    }

    /// Takes the `totals` that answer its question. Returns the next model, once the round's trees are done.
    pub fn take(&mut self, problem: &Problem, model: &Model, totals: &[i64]) -> Result<Option<Model>> {
        let Some(reach) = self.reach else {
            return reach_of(totals).map(|reach| self.reach = Some(reach)).map(|()| None);
        };
        let Some(base) = &self.base else {
            self.base = Some(base_of(problem.loss, totals));
            return Ok(None);
        };
        let (search, mut forest) =
            (Search { problem, precision: reach.precision(problem.loss) }, Forest::of(model)?);
        let rate = problem.learning_rate * libm::pow(problem.learning_rate_decay, forest.rounds().into());
        let (rows, mut rest) = totals.as_chunks().0.split_first().expect("the answer has its length");
        let opened = self.growing.iter_mut().map(|growing| growing.open(search, rate, &mut rest));
        let Some(opened) = opened.collect::<Option<Vec<_>>>().filter(|_| rows[0] == i64::from(reach.rows))
        else {
            // A site has come back on other data, or its sums are false.
            if std::mem::replace(&mut self.has_restarted, true) {
                bail!(
                    "the sites' histograms do not add up, so some site's rows keep changing or its sums are wrong"
                );
            }
            self.rounds = None;
            return Ok(None);
        };
        self.depth += 1;
        let is_last = self.depth == problem.depth;
        self.growing
            .iter_mut()
            .zip(opened)
            .for_each(|(growing, open)| growing.split(search, rate, open, is_last));
        if self.growing.iter().any(|growing| !growing.families.is_empty()) {
            return Ok(None);
        }
        forest.base = base;
        let trees = Vec::from_iter(self.growing.drain(..).map(|growing| growing.tree));
        (self.rounds, self.depth, self.has_restarted) = (Some(forest.rounds() + 1), 0, false);
        forest.with_trees(model.blueprint().description.clone(), &trees).map(Some)
    }
}

/// `model` after so many more `rounds` on one party's rows, unless `goes_on` calls that off.
pub fn grow_alone(
    problem: &Problem,
    booster: &mut Booster,
    mut model: Model,
    rounds: u32,
    goes_on: impl Fn() -> bool,
) -> Result<Model> {
    let (mut grower, last) = (Grower::default(), Forest::of(&model)?.rounds() + rounds);
    while Forest::of(&model)?.rounds() < last && goes_on() {
        let (question, _) = grower.ask(problem, Forest::of(&model)?)?;
        let sums = booster.answer(problem, Forest::of(&model)?, &question)?;
        model = grower.take(problem, &model, &sums)?.unwrap_or(model);
    }
    Ok(model)
}

fn reach_of(totals: &[i64]) -> Result<Reach> {
    let (weights, labels) = totals.split_at(POWERS);
    let highest = |counts: &[i64]| counts.iter().rposition(|&rows| rows != 0).unwrap_or(0) as u8;
    match weights.iter().fold(0u64, |sum, rows| sum.saturating_add(rows.cast_unsigned())) {
        0 => bail!("no training row has a weight above 0"),
        rows @ ..=MAX_ROWS => {
            Ok(Reach { rows: rows as u32, weight: highest(weights), label: highest(labels) })
        }
        _ => bail!("trees take at most {MAX_ROWS} training rows at all sites together"),
    }
}

/// The best constant.
fn base_of(loss: Loss, totals: &[i64]) -> Vec<f32> {
    let total = totals.iter().map(|&weight| weight as f64).sum::<f64>().max(1.0);
    let log_share = |class: usize| libm::log((totals[class] as f64 / total).max(LEAST_SHARE));
    match loss {
        Loss::Squared => vec![(totals[1] as f64 / totals[0].max(1) as f64) as f32],
        Loss::Logistic => vec![(log_share(1) - log_share(0)) as f32],
        Loss::Softmax(classes) => (0..classes).map(|class| log_share(class) as f32).collect(),
    }
}

impl Growing {
    fn new(problem: &Problem, round: u32, output: usize) -> Growing {
        let mut features = Vec::from_iter(0..problem.bins.len() as u32);
        features.shuffle(&mut problem.seed.stream("columns of a tree", &output.to_string(), round));
        features.truncate(((problem.column_fraction * features.len() as f64).round() as usize).max(1));
        features.sort_unstable();
        Growing { tree: Tree::default(), features, families: Vec::new() }
    }

    fn sapling(&self) -> Sapling {
        let smaller = self.families.iter().map(|family| family.children[family.smaller].0);
        let asked = if self.tree.nodes.is_empty() { vec![0] } else { smaller.collect() };
        Sapling { features: self.features.clone(), splits: self.tree.splits.clone(), asked }
    }

    /// Takes its histograms from the front of `totals`. `None` if they are not of the rows that their nodes had.
    fn open(&mut self, search: Search, rate: f64, totals: &mut &[Pair]) -> Option<Vec<Open>> {
        let (size, first) = (search.problem.cells(&self.features), search.problem.cells(&self.features[..1]));
        let mut next = || {
            let histograms = totals.split_off(..size)?;
            Some((histograms[..first].iter().copied().fold([0; 2], plus), histograms.to_vec()))
        };
        if self.tree.nodes.is_empty() {
            let (sum, histograms) = next()?;
            // A draw of too few rows makes a tree that changes nothing.
            let is_few = search.precision.rows(sum) < search.problem.min_count.into();
            self.tree.nodes.push(if is_few {
                Node { cover: 1.0, ..Node::default() }
            } else {
                node(search, rate, Leaf::root(sum))
            });
            return Some(vec![(0, Leaf::root(sum), histograms)]);
        }
        let mut all = Vec::new();
        for Family { mut parent, children: [left, right], smaller } in self.families.drain(..) {
            let (_, own) = next().filter(|(sum, _)| *sum == [left, right][smaller].1.sum)?;
            parent.iter_mut().zip(&own).for_each(|(parent, own)| *parent = minus(*parent, *own));
            let (of_left, of_right) = if smaller == 0 { (own, parent) } else { (parent, own) };
            all.extend([(left.0, left.1, of_left), (right.0, right.1, of_right)]);
        }
        Some(all)
    }

    fn split(&mut self, search: Search, rate: f64, open: Vec<Open>, is_last: bool) {
        let best = |(_, leaf, histograms): &Open| {
            search.is_enough(leaf.sum, 2).then(|| search.best(*leaf, &self.features, histograms)).flatten()
        };
        let choices: Vec<_> = open.par_iter().map(best).collect();
        for ((place, _, parent), choice) in
            open.into_iter().zip(choices).filter_map(|(it, choice)| Some((it, choice?)))
        {
            let (split, leaves) =
                (Split { node: place, feature: choice.feature, rule: choice.rule }, choice.children);
            let [left, right] =
                self.tree.divide(split, choice.gain as f32, leaves.map(|leaf| node(search, rate, leaf)));
            if !is_last && leaves.iter().any(|leaf| search.is_enough(leaf.sum, 2)) {
                let smaller =
                    usize::from(search.precision.rows(leaves[1].sum) < search.precision.rows(leaves[0].sum));
                self.families.push(Family {
                    parent,
                    children: [(left, leaves[0]), (right, leaves[1])],
                    smaller,
                });
            }
        }
    }
}

fn node(search: Search, rate: f64, leaf: Leaf) -> Node {
    let cover = (search.precision.hessian(leaf.sum) as f32).max(f32::MIN_POSITIVE);
    Node { value: (rate * search.value(leaf)) as f32, cover, ..Node::default() }
}
