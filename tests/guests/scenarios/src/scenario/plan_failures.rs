//! A launch is aborted, or loses a member. `stalls` has the member whose worker is frozen.

use std::time::Duration;

use rdt::{Group, Result};

use crate::expect::{JUNK, MOMENT, SIZE, fails, holds, mentions, unless};
use crate::peer::Role::{A, B, C};
use crate::ring::{Ring, RingMemberHandle, finish_ring, join_ring, rank, spawn_member, spawn_ring};

pub fn an_aborted_launch_is_quiet_with_no_help_from_its_peers_guests() -> Result<()> {
    let members = spawn_ring([A, B])?;
    members[0].launch_and_abort()?.get()?;
    mentions(&fails("aborted", members[1].go_round(1)?.get()), "was aborted");
    finish_ring(&members)
}

pub fn no_byte_of_an_aborted_launch_lands_once_it_is_quiet(group: Group) -> Result<()> {
    let ring = Ring::commit(group, 4 * SIZE)?;
    for (round, micros) in [(1, 0), (2, 100), (3, 1000)] {
        ring.fill(round)?;
        let launch = ring.plan.launch()?;
        if rank(group) == 0 {
            rdt::sleep(Duration::from_micros(micros))?;
            launch.abort();
        }
        if unless("aborted", launch.wait()).is_some() {
            ring.check(round);
        }
        launch.quiet()?.wait()?;
        ring.inbox.fill(JUNK, 0)?;
        rdt::sleep(MOMENT)?;
        holds(&ring.inbox, JUNK);
    }
    ring.go_round(4)
}

/// Strikes A's member while a ring goes round. The launches of the others must fail with one of `kinds`.
pub fn outlive(kinds: &[&str], strike: impl FnOnce(&RingMemberHandle) -> Result<()>) -> Result<()> {
    let [a, b, c] = spawn_ring([A, B, C])?;
    rdt::get_all(&[a.go_round(0)?, b.go_round(0)?, c.go_round(0)?])?;
    let struck = a.go_round_until_failure()?;
    let others = [b.go_round_until_failure()?, c.go_round_until_failure()?];
    rdt::sleep(Duration::from_millis(1))?;
    strike(&a)?;
    for call in others {
        let error = call.get().expect_err("only a failure ends the rounds");
        assert!(kinds.contains(&error.kind()), "{error:?}");
    }
    struck.get().expect_err("the member has died");
    rdt::get_all(&[b.leave_broken_ring()?, c.leave_broken_ring()?])?;

    let members = [b, c, spawn_member(B)?];
    join_ring(&members)?;
    finish_ring(&members)
}

pub fn the_others_outlive_a_killed_member_and_make_a_new_group() -> Result<()> {
    outlive(&["peer-lost"], |member| member.kill()?.wait())
}

pub fn the_others_outlive_a_members_worker_and_make_a_new_group() -> Result<()> {
    outlive(&["peer-lost"], |_| A.kill_worker())?;
    A.restart_worker()
}
