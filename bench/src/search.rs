//! Finds the highest rate that a server holds, in few probes.

/// The search stops narrowing when a passing and a failing rate are this close.
const PRECISION: f64 = 1.08;
const MAX_PROBES: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trial {
    /// Short, to find a candidate.
    Probe,
    /// Full length. Only a rate that passes one is reported.
    Hold,
}

/// Steps from `start` by a factor that begins at `step` and grows, bisects, then backs off until a
/// hold passes. `None` if no rate down to `floor` does.
pub async fn highest_rate(
    start: f64,
    mut step: f64,
    floor: f64,
    mut passes: impl AsyncFnMut(f64, Trial) -> bool,
) -> Option<f64> {
    let (mut passed, mut failed, mut rate) = (None, None, start.max(floor));
    for _ in 0..MAX_PROBES {
        *if passes(rate, Trial::Probe).await { &mut passed } else { &mut failed } = Some(rate);
        rate = match (passed, failed) {
            (Some(low), Some(high)) if high / low <= PRECISION => break,
            (Some(low), Some(high)) => f64::sqrt(low * high),
            (Some(low), None) => low * step,
            (None, _) if rate <= floor => return None,
            (None, _) => (rate / step).max(floor),
        };
        step = (step * step).min(2.0);
    }
    let (mut rate, mut back_off) = (passed?, PRECISION);
    while !passes(rate, Trial::Hold).await {
        if rate <= floor {
            return None;
        }
        rate = (rate / back_off).max(floor);
        back_off *= 1.04;
    }
    Some(rate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn reports_only_what_holds_and_comes_close_from_any_start() {
        for start in [1e3, 9e4, 5e6] {
            let limit = |trial| if trial == Trial::Hold { 100e3 } else { 115e3 };
            let mut trials = 0;
            let passes = async |rate, trial| {
                trials += 1;
                rate <= limit(trial)
            };
            let found = highest_rate(start, 1.1, 1e3, passes).await.unwrap();
            assert!((88e3..=100e3).contains(&found) && trials <= 18, "{found} in {trials} from {start}");
        }
    }

    #[tokio::test]
    async fn a_server_that_never_holds_has_no_rate() {
        assert_eq!(highest_rate(1e5, 2.0, 1e3, async |_, _| false).await, None);
        assert_eq!(
            highest_rate(1e5, 2.0, 1e3, async |rate, trial| trial == Trial::Probe && rate < 1e6).await,
            None
        );
    }
}
