//! What the program has seen of a TCP service, in the operator's terms.

use super::situation::{QUIET, Run, Situation};
use limiter_api::overload::{Cause, Overloaded, SlowService, Waits};
use limiter_common::{pressure::tcp::service::TcpSight, time::Time};
use limiter_policy::clock::Clock;

/// Clients that are refused repeat ever more slowly, and a quiet site's visits are judged seldom.
const LONGEST_PAUSE: Time = 3 * QUIET;

pub fn observe(
    sight: &TcpSight,
    [refusals, failures]: &mut [Run; 2],
    situation: &mut Situation,
    clock: Clock,
    now: Time,
) {
    let (service, address) = (format!("tcp/{}", sight.port), Some(sight.address.into()));
    let packets_per_second = sight.answers_per_second as f64;
    let waits = Some(Waits::from(sight));
    situation.watched.insert(service.clone());
    refusals.note(sight.last_refusal, LONGEST_PAUSE);
    failures.note(sight.last_failure, LONGEST_PAUSE);
    let fails = sight.is_failing && failures.is_lasting(LONGEST_PAUSE, now);
    if now < refusals.last + LONGEST_PAUSE {
        situation.overloads.push(Overloaded {
            service,
            address,
            packets_per_second,
            cause: if sight.lacks_slots { Cause::Slots } else { Cause::Wait },
            since: clock.timestamp(refusals.first),
            enforced: !sight.only_reports,
            waits,
        });
    } else if fails && (!sight.has_grown || sight.is_carried) {
        let (since, proxied) = (clock.timestamp(failures.first), sight.has_grown);
        situation.slow.push(SlowService {
            service,
            address,
            packets_per_second,
            since,
            waits,
            proxied,
        });
    }
}
