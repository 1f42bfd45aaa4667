//! A measure of how much of some work could be shared among threads.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::region::in_region;

// The time in teams so far. It is `None` if nobody is measuring, and within a team.
thread_local!(static IN_TEAMS: Cell<Option<Duration>> = const { Cell::new(None) });

/// Runs `work` as if it had a second thread that never comes, and returns the time that it spent in
/// teams. The rest would take as long on any count of threads.
pub fn time_in_teams(work: &mut (dyn FnMut() + Send)) -> Duration {
    IN_TEAMS.set(Some(Duration::ZERO));
    in_region(2, Some(&|_, member| member()), work);
    IN_TEAMS.take().unwrap_or_default()
}

#[inline]
pub fn timed(team: impl FnOnce()) {
    let Some(before) = IN_TEAMS.take() else { return team() };
    let started = Instant::now();
    team();
    IN_TEAMS.set(Some(before + started.elapsed()));
}
