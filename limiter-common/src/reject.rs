//! Answers a refused packet with a reset or an ICMP error.

use crate::{
    cpu::Local,
    policy::Policy,
    state::{account::Taken, bucket::Demand},
    tables::Tables,
    wire::{packet::Packet, received::Received, reply},
};

/// Says whether [`Local::reply`] now holds a rejection that the budgets for replies allow.
#[inline(always)]
pub fn prepare(
    packet: &Packet,
    frame: &impl Received,
    policy: &Policy,
    tables: &impl Tables,
    cpu: &mut Local,
) -> bool {
    let (own, in_all, one) =
        (&policy.replies_per_source, &policy.replies_in_all, Demand::ONE_PACKET);
    let totals = &tables.shared().totals;
    frame.takes_replies()
        && totals.replies.has_room(in_all, &one, &cpu.reply_lease, &cpu.now)
        && policy.unanswered.may_answer(packet)
        && cpu.reply.copy_request(packet, frame)
        && reply::make_rejection(&mut cpu.reply)
        && cpu.reply.wrap(packet, frame)
        && tables.account(policy, cpu.sender.source, own.salt).is_some_and(|account| {
            account.take(own, one, cpu.now.time, &mut cpu.evictions) != Taken::Refused
        })
        && totals.replies.take(in_all, &one, &mut cpu.reply_lease, &cpu.now)
}
