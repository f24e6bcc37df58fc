//! How two ends come by their ring. The receiver asks for one, and then says whether it could map it.
//!
//! Each attempt belongs to one transfer, which fails at both ends if the attempt does. The next one tries again.

use rdt_core::{Kind, Result};
use serde::{Deserialize, Serialize};

use super::end::End;
use super::ring::{Budget, Ring};
use super::{failed_by, lost, reactor};
use crate::desk::{Answer, Question};
use crate::shortage::{self, PAUSE, Retries};
use crate::transport::{Half, Side};

/// Each has the number of its attempt, since it may arrive late or twice.
#[derive(Serialize, Deserialize)]
enum Request {
    Ring(u64),
    Verdict(u64, Result<()>),
}

/// What the sender's task is told of a request.
pub(super) enum Step {
    Offered(u64, Ring),
    Verdict(u64, Result<()>),
}

pub(super) fn hear(question: &Question, budget: &Budget) -> Result<(Step, Answer)> {
    Ok(match question.read() {
        Request::Ring(attempt) => {
            let _entered = reactor(Side::Send).enter();
            let (ring, descriptors) = Ring::create(budget)?;
            let answer = Answer::new(&ring.slot_bytes, descriptors);
            (Step::Offered(attempt, ring), answer)
        }
        Request::Verdict(attempt, verdict) => (Step::Verdict(attempt, verdict), Answer::new(&(), None)),
    })
}

impl End {
    /// The ring, and the first half to use it. `None` if the peer was forgotten before that.
    pub(super) async fn shake_hands(&self) -> Option<(Ring, Half)> {
        let mut attempt = 0;
        loop {
            let half = self.next(&self.halves).await?;
            let ring = match self.side {
                Side::Send => self.await_verdict(attempt).await,
                Side::Receive => self.unless_forgotten(self.ask_for_ring(attempt)).await,
            };
            let ring = ring.unwrap_or_else(|| Err(lost(self.peer)));
            let verdict = ring.as_ref().map(drop).map_err(Clone::clone);
            // A failure is reported first, because what caused it may also keep the verdict from getting through.
            let linked = match ring {
                Ok(ring) => Some((ring, half)),
                Err(error) => {
                    (half.end)(Err(error));
                    None
                }
            };
            if self.side == Side::Receive {
                self.unless_forgotten(self.insist(&Request::Verdict(attempt, verdict))).await;
            }
            if linked.is_some() {
                return linked;
            }
            attempt += 1;
        }
    }

    async fn ask_for_ring(&self, attempt: u64) -> Result<Ring> {
        let answer = self.kit.desk.ask_async(self.peer, &Request::Ring(attempt)).await?;
        Ring::join(answer.read(), answer.descriptors()?)
    }

    /// Repeats a request until the peer has heard it.
    async fn insist(&self, request: &Request) {
        let mut retries = Retries::default();
        while let Err(error) = self.kit.desk.ask_async(self.peer, request).await {
            if error.is(Kind::PeerLost) {
                tokio::time::sleep(PAUSE).await;
            } else if !retries.pause().await {
                shortage::fail_run(error);
                retries = Retries::default();
            }
        }
    }

    async fn await_verdict(&self, current: u64) -> Option<Result<Ring>> {
        let mut offered = None;
        loop {
            match self.next(&self.steps).await? {
                Step::Offered(attempt, ring) if attempt == current => offered = Some(ring),
                Step::Verdict(attempt, verdict) if attempt == current => {
                    return Some(match verdict {
                        Ok(()) => Ok(offered.expect("the receiver has mapped a ring that was offered")),
                        Err(error) => Err(failed_by(self.peer, error.message())),
                    });
                }
                _ => {}
            }
        }
    }
}
