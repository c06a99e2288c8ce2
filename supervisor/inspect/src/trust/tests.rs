use std::fs;
use std::path::Path;

use mcpbox_testkit::wait_until;
use tempfile::tempdir;

use super::*;

fn owner(state: &Path) -> Owner<'_> {
    Owner { state, key: "notes-01", id: "notes", source: "notes.js" }
}

fn open(state: &Path) -> Trust {
    Trust::open(owner(state)).unwrap()
}

fn stored(state: &Path) -> u16 {
    StoreFile::<TrustFile>::of(owner(state)).read().unwrap().score
}

#[test]
fn gathered_steps_equal_the_same_steps_taken_one_by_one() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..200 {
        let (start, odds) = (random.u16(..=MAX), random.u8(2..40));
        let (mut score, mut steps) = (start, Steps::NONE);
        for _ in 0..2000 {
            let shift = if random.u8(..odds) == 0 { -10 } else { 1 };
            score = score.saturating_add_signed(shift).min(MAX);
            steps = steps.then(Steps::one(shift.into()));
        }
        assert_eq!(steps.apply(start), score);
    }
}

#[test]
fn the_score_is_bounded_after_each_step() {
    let state = tempdir().unwrap();
    let mut trust = open(state.path());
    assert!(trust.score() == 800 && trust.saver.is_none());
    (0..300).for_each(|_| trust.reward());
    trust.penalise();
    assert_eq!(trust.score(), 990);
    (0..200).for_each(|_| trust.penalise());
    trust.reward();
    trust.finish().unwrap();
    assert_eq!(open(state.path()).score(), 1);
}

#[test]
fn a_running_server_saves_unasked_and_sees_a_reset_while_idle() {
    let state = tempdir().unwrap();
    let state = state.path();
    let mut trust = open(state);
    (0..40).for_each(|_| trust.penalise());
    wait_until("the score is saved", || stored(state) == 400);
    let started_low = open(state);
    reset(owner(state)).unwrap();
    wait_until("both see the reset", || trust.score() == 800 && started_low.score() == 800);
    trust.reward();
    trust.finish().and(started_low.finish()).unwrap();
    assert_eq!(stored(state), 801);
}

#[test]
fn runs_at_once_add_up() {
    let state = tempdir().unwrap();
    let run = || {
        for _ in 0..5 {
            let mut trust = open(state.path());
            trust.penalise();
            trust.reward();
            trust.finish().unwrap();
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(run))));
    assert_eq!(stored(state.path()), 800 - 20 * 9);
}

#[test]
fn a_file_that_cannot_be_trusted_is_never_overwritten_by_a_run() {
    let state = tempdir().unwrap();
    let (state, file) = (state.path(), state.path().join("trust/notes-01.json"));
    let too_high = r#"{"v":1,"server":"notes","source":"","score":1001}"#;
    for (text, advice, resets) in
        [(too_high, "reset-trust", true), (r#"{"v":2}"#, "Upgrade", false)]
    {
        reset(owner(state)).unwrap();
        let mut running = open(state);
        fs::write(&file, text).unwrap();
        running.reward();
        assert!(running.finish().is_err());
        assert!(Trust::open(owner(state)).err().unwrap().to_string().contains(advice));
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
        assert_eq!(reset(owner(state)).is_ok(), resets);
    }
}
