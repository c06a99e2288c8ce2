//! Times, in microseconds, and how they are taken.

use std::time::Instant;

use anyhow::Result;

pub fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let outcome = work();
    (start.elapsed().as_secs_f64() * 1e6, outcome)
}

/// Each contender takes each place in the order, so that drift favours none.
pub fn take_turns<C>(
    contenders: &mut [C],
    rounds: usize,
    mut time: impl FnMut(&mut C) -> Result<Vec<f64>>,
) -> Result<Vec<Samples>> {
    let mut samples: Vec<_> = contenders.iter().map(|_| Samples::default()).collect();
    for round in 0..rounds {
        for place in 0..contenders.len() {
            let at = (round + place) % contenders.len();
            samples[at].add_round(time(&mut contenders[at])?);
        }
    }
    Ok(samples)
}

#[derive(Default)]
pub struct Samples {
    all: Vec<f64>,
    round_medians: Vec<f64>,
}

impl Samples {
    pub fn add_round(&mut self, times: Vec<f64>) {
        self.round_medians.push(percentile(&times, 50));
        self.all.extend(times);
    }

    pub fn median(&self) -> f64 {
        percentile(&self.all, 50)
    }

    pub fn p99(&self) -> f64 {
        percentile(&self.all, 99)
    }

    /// The quartiles of the ratio between this and `base` within one round.
    pub fn spread_against(&self, base: &Self) -> (f64, f64) {
        let rounds = self.round_medians.iter().zip(&base.round_medians);
        let ratios: Vec<_> = rounds.map(|(own, base)| own / base).collect();
        (percentile(&ratios, 25), percentile(&ratios, 75))
    }
}

/// By nearest rank.
fn percentile(values: &[f64], percent: usize) -> f64 {
    let rank = (values.len() * percent).div_ceil(100);
    *values.to_vec().select_nth_unstable_by(rank - 1, f64::total_cmp).1
}

#[cfg(test)]
mod tests {
    use super::Samples;

    #[test]
    fn percentiles_span_all_rounds() {
        let mut samples = Samples::default();
        samples.add_round((51..=100).rev().map(f64::from).collect());
        samples.add_round((1..=50).map(f64::from).collect());
        assert_eq!((samples.median(), samples.p99()), (50.0, 99.0));
    }

    #[test]
    fn drift_that_both_share_is_no_spread() {
        let (mut base, mut double) = (Samples::default(), Samples::default());
        for time in [10.0, 40.0, 20.0, 80.0] {
            base.add_round(vec![time]);
            double.add_round(vec![2.0 * time]);
        }
        assert_eq!(double.spread_against(&base), (2.0, 2.0));
    }
}
