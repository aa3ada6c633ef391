//! Top-N and window functions, through crashes in the middle of their work.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use redbrook_core::{Cause, Timestamp};
use redbrook_flow::aggregate::Parts;
use redbrook_flow::ordered::{
    Affected, Changed, Ordered, Partition, Ranking, Revise, Settle, Top, WindowFunction,
};
use redbrook_flow::{Items, Weighted};
use serde::{Deserialize, Serialize};

use crate::harness::{Ran, run};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Score {
    game: u8,
    points: u16,
    player: u8,
}

impl Ordered for Score {
    type Row = Self;

    fn row(&self) -> &Self {
        self
    }

    fn is_peer(&self, other: &Self) -> bool {
        self.points == other.points
    }
}

type Placed = (Score, Option<usize>);

fn by_game(score: &Score) -> Result<(u8, Score), Cause> {
    Ok((score.game, *score))
}

fn score(random: &mut Rng, most_points: u16) -> Score {
    Score { game: random.u8(..3), points: random.u16(..most_points), player: random.u8(..3) }
}

fn any_top(random: &mut Rng) -> Top {
    Top {
        ranking: random.choice(Ranking::ALL).unwrap(),
        skip: random.choice([0, 0, 1, 5]).unwrap(),
        last: random.choice([0, 1, 3, 10, 40, usize::MAX]).unwrap(),
        has_places: random.bool(),
    }
}

fn expected(top: Top, mut scores: Vec<Score>) -> Vec<Placed> {
    scores.sort();
    let mut placed = Vec::new();
    for game in scores.chunk_by(|a, b| a.game == b.game) {
        let mut before = 0;
        for (group, peers) in game.chunk_by(Score::is_peer).enumerate() {
            for (tie, score) in peers.iter().enumerate() {
                let place = 1 + match top.ranking {
                    Ranking::RowNumber => before + tie,
                    Ranking::Rank => before,
                    Ranking::DenseRank => group,
                };
                if top.skip < place && place <= top.last {
                    placed.push((*score, top.has_places.then_some(place)));
                }
            }
            before += peers.len();
        }
    }
    placed
}

/// The rows that changes leave, in order.
fn left<T: Ord + Clone>(ran: &Ran<Weighted<T>>) -> Vec<T> {
    let mut copies = BTreeMap::new();
    for Weighted { row, weight } in &ran.rows {
        let copies = copies.entry(row).or_insert(0);
        *copies += weight;
        assert!(*copies >= 0, "a row is taken back before it has come");
    }
    assert_eq!(ran.state_fields, 0);
    copies.into_iter().flat_map(|(row, copies)| std::iter::repeat_n(row.clone(), copies as usize)).collect()
}

#[test]
fn a_top_follows_appends_and_changes() {
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let (top, most_points) = (any_top(&mut random), random.choice([3, 60]).unwrap());
        let (mut scores, mut changes) = (Vec::new(), Vec::new());
        for _ in 0..150 {
            if !scores.is_empty() && random.u8(..3) == 0 {
                changes.push(Weighted::retracted(scores.swap_remove(random.usize(..scores.len()))));
            } else {
                let (row, copies) = (score(&mut random, most_points), random.usize(1..3));
                scores.extend(std::iter::repeat_n(row, copies));
                changes.push(Weighted { row, weight: copies as i64 });
            }
        }
        let appended = run(seed, |job| job.read(Items::new(scores.clone())).top(top, by_game));
        let changed =
            run(seed, |job| job.read(Items::new(changes.clone())).over_changes("top", top, by_game));
        let expected = expected(top, scores);
        assert_eq!((&left(&appended), &left(&changed)), (&expected, &expected), "seed {seed}: {top:?}");
    }
}

#[test]
fn a_change_that_moves_thousands_of_rows_is_sent_over_several_commits() {
    let top = Top { ranking: Ranking::RowNumber, skip: 0, last: usize::MAX, has_places: true };
    let score = |points| Score { game: 0, points, player: 0 };
    let changes = [(9, 4_000), (5, 1), (2, 1_500), (9, -1_200), (5, -1), (1, 1)];
    let changes = changes.map(|(points, weight)| Weighted { row: score(points), weight });
    let scores = [vec![score(1)], vec![score(2); 1_500], vec![score(9); 2_800]].concat();
    for seed in 0..6 {
        let ran = run(seed, |job| job.read(Items::new(changes.clone())).over_changes("top", top, by_game));
        assert!(left(&ran) == expected(top, scores.clone()), "seed {seed}");
    }
}

#[test]
fn without_places_a_row_that_only_moves_is_not_sent_again() {
    let scores: Vec<_> = (0..200).rev().map(|points| Score { game: 0, points, player: 0 }).collect();
    for (seed, last) in [5, 50].into_iter().cycle().take(8).enumerate() {
        let top = Top { ranking: Ranking::RowNumber, skip: 0, last, has_places: false };
        let ran = run(seed as u64, |job| job.read(Items::new(scores.clone())).top(top, by_game));
        let mut sent: Vec<_> = ran.rows.iter().collect();
        sent.sort();
        assert!(sent.windows(2).all(|pair| pair[0] != pair[1]) && left(&ran).len() == last, "seed {seed}");
    }
}

#[test]
fn a_closing_top_is_given_once_and_takes_no_late_row() {
    for seed in 0..30 {
        let mut random = Rng::with_seed(seed);
        let top = any_top(&mut random);
        let mut scores: Vec<_> = (0..200).map(|_| score(&mut random, 20)).collect();
        scores.sort_by_key(|score| score.game);
        let late = Score { game: 0, points: 0, player: 0 };
        let time = |it: &Score| Timestamp::from_secs(it.game.into());
        let mut ran = run(seed, |job| {
            let scores = job.read(Items::new(scores.iter().copied().chain([late])));
            scores.event_time(time, Duration::ZERO).closing_top(top, by_game)
        });
        ran.rows.sort();
        assert_eq!(ran.rows, expected(top, scores), "seed {seed}: {top:?}");
        assert_eq!((ran.dead_letters.len(), ran.state_fields), (1, 0), "seed {seed}");
    }
}

/// A row's dense rank and the points of the row before it, which must not be 13.
struct Previous;

impl WindowFunction<Score> for Previous {
    type Output = (usize, Option<u16>);
    type Memo = ();

    fn result(
        &self,
        rows: &Partition<'_, Score>,
        index: usize,
        (): &mut (),
    ) -> Result<Option<Self::Output>, Cause> {
        match index.checked_sub(1).map(|previous| rows[previous].points) {
            Some(13) => Err("it follows 13".into()),
            previous => Ok(Some((Ranking::DenseRank.place(rows, index), previous))),
        }
    }
}

impl Settle<Score> for Previous {
    fn first_needed(&self, _: &Partition<'_, Score>, next: usize, (): &()) -> usize {
        next - 1
    }

    fn lifetime(&self) -> Option<Duration> {
        None
    }

    fn parts(&self, (): &mut ()) -> Parts<()> {
        Parts { head: (), growth: None }
    }

    fn merge(&self, (): &mut (), (): &()) {}
}

impl Revise<Score> for Previous {
    fn note(&self, (): &mut (), _: usize, _: &Score, _: i64) {}

    fn affected(&self, rows: &Partition<'_, Score>, _: &[Changed<Score>], (): &mut ()) -> Affected {
        Affected { far: 0..rows.end(), ..Affected::default() }
    }
}

#[test]
fn a_result_that_fails_is_one_dead_letter_at_either_pace() {
    let score = |points, player| Score { game: 0, points, player };
    // One time has more rows than a turn gives.
    let copies = |points| if points == 20 { 2_500 } else { 1 };
    let scores: Vec<_> = (0..40).flat_map(|points| vec![score(points, 0); copies(points)]).collect();
    let previous = [None].into_iter().chain(scores.iter().map(|score| Some(score.points)));
    let results = scores.iter().zip(previous).filter(|(_, previous)| *previous != Some(13));
    let expected: Vec<_> =
        results.map(|(it, previous)| (*it, (usize::from(it.points) + 1, previous))).collect();
    for seed in 0..4 {
        let mut settled = run(seed, |job| {
            let time = |score: &Score| Timestamp::from_secs(score.points.into());
            let scores = job.read(Items::new(scores.clone())).event_time(time, Duration::from_secs(2));
            scores.over_in_time(Previous, by_game)
        });
        settled.rows.sort();
        assert!(settled.rows == expected, "seed {seed}");
        let changes = (0..40).map(|points| Weighted { row: score(points, 0), weight: copies(points) as i64 });
        let revised =
            run(seed, |job| job.read(Items::new(changes.clone())).over_changes("over", Previous, by_game));
        assert!(left(&revised) == expected, "seed {seed}");
        assert_eq!((settled.dead_letters.len(), revised.dead_letters.len(), settled.state_fields), (1, 1, 0));
    }
}
