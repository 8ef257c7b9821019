//! The one function that decides a packet.

use crate::{
    bucket::{Charge, Meter},
    cpu::Cpu,
    known::{Rank, Record, Shortage},
    outcome::{Outcome, Reason},
    packet::{Frame, Packet, TCP, UDP, kind},
    policy::{Budget, NO_RULE, Policy, Rule},
    ranges::Listing,
    table::{Hash, Key, Lane, Set, reduce},
    tables::Tables,
    total::{Tap, Total},
};

/// Reads `frame` into `packet`, spends what it costs, and says what becomes of it.
#[inline(always)]
pub fn decide(
    frame: &impl Frame,
    packet: &mut Packet,
    policy: &Policy,
    tables: &impl Tables,
    cpu: &mut Cpu,
) -> Outcome {
    cpu.catch_up(tables);
    let (seat, reason, rule_observes) = match screen(frame, packet, policy, tables, cpu) {
        Err(reason) => (NO_RULE, reason, false),
        Ok((rule, multiplier)) => {
            if rule.precise != 0 {
                cpu.read_clock(tables);
            }
            let source = Hash::of(policy.source_of(packet.source), &policy.seed);
            let mut spender = Spender { packet, policy, rule, tables, cpu, source, multiplier };
            let mut reason = spender.spend();
            if reason.refuses() && spender.is_established(frame) {
                reason = Reason::Established;
            }
            (rule.seat, reason, rule.observe != 0)
        }
    };
    let observed = reason.refuses() && (rule_observes || policy.mode.observes(cpu.now));
    Outcome { seat, reason, observed }
}

/// All that the lists say about `address`.
#[inline(always)]
pub fn listing(address: crate::address::Address, policy: &Policy, tables: &impl Tables) -> Listing {
    let mut listing = policy.lists.look_up(address).copied().unwrap_or_default();
    if let Some(bulk) = policy.bulk.look_up(address, |index| tables.bulk(policy.bulk_slot, index)) {
        listing = listing.merge(*bulk);
    }
    listing
}

/// The steps before any budget. Gives the rule that applies and the source's multiplier, or the
/// reason that settles the packet.
#[inline(always)]
fn screen<'a>(
    frame: &impl Frame,
    packet: &mut Packet,
    policy: &'a Policy,
    tables: &impl Tables,
    cpu: &Cpu,
) -> Result<(&'a Rule, u64), Reason> {
    packet.read(frame)?;
    let listing = listing(packet.source, policy, tables);
    if cpu.now < listing.allowed_until {
        return Err(Reason::Allowlist);
    }
    if packet.kind == kind::NEIGHBOR_DISCOVERY {
        return Err(Reason::NeighborDiscovery);
    }
    if cpu.now < listing.denied_until {
        return Err(Reason::Denylist);
    }
    if packet.kind == kind::HIDDEN {
        return Err(Reason::Malformed);
    }
    let position = policy.matchers.first(packet, listing.rules).ok_or(Reason::NoRule)?;
    Ok((policy.rule(position, cpu.now), listing.multiplier))
}

/// One packet on its way through the budgets of its rule.
struct Spender<'a, T> {
    packet: &'a Packet,
    policy: &'a Policy,
    rule: &'a Rule,
    tables: &'a T,
    cpu: &'a mut Cpu,
    source: Hash,
    multiplier: u64,
}

impl<'a, T: Tables> Spender<'a, T> {
    #[inline(always)]
    fn spend(&mut self) -> Reason {
        let rule = self.rule;
        let known = self.tables.known(reduce(self.source.0, self.policy.known_sets));
        let total = self.tables.total(rule.seat);
        let (Some(known), Some(total)) = (known, total) else { return Reason::WithinLimit };
        let shared = rule.total.exists() || rule.per_subnet.exists();
        let record =
            if shared { known.greet(self.source, self.cpu.second) } else { Record::default() };

        // First, so that a spoofed flood over a spent total never touches the bucket table.
        if rule.total.exists() && !self.total_has_room(total, record) {
            return Reason::Total;
        }
        // Learning costs a second cache miss. While no budget is shared, only sources that
        // come back pay it; they are then known if the operator adds a total during a flood.
        let mut learns = self.policy.shares_budgets != 0;
        if rule.per_source.exists() {
            let key = self.source.key(rule.per_source.salt);
            match self.take(&rule.per_source, key, Rank::Senior) {
                Taken::Refused => return Reason::PerSource,
                Taken::First => {}
                Taken::Again => learns = true,
            }
        }
        let mut shortage = Shortage::default();
        if rule.per_subnet.exists() {
            let Some(in_subnet) = self.take_from_subnet(record) else { return Reason::PerSubnet };
            shortage = in_subnet;
        }
        if rule.total.exists() {
            if !self.take_from_total(total, record) {
                return Reason::Total;
            }
            shortage.0 = shortage.0.max(total.shortage().0);
        }
        if learns && !(shared && record.is_known(self.cpu.second)) {
            known.learn(self.source, self.cpu.second, shortage);
        }
        Reason::WithinLimit
    }

    /// The socket table is slow, so it is asked only about packets that would be dropped.
    #[inline(always)]
    fn is_established(&mut self, frame: &impl Frame) -> bool {
        let budget = &self.rule.established;
        budget.exists()
            && (self.packet.kind == u32::from(TCP) || self.packet.kind == u32::from(UDP))
            && frame.has_socket(self.packet)
            && self.take(budget, self.source.key(budget.salt), Rank::Senior) != Taken::Refused
    }

    #[inline(always)]
    fn set(&self, key: Key) -> Option<&'a Set> {
        self.tables.buckets(key.set_index(self.policy.bucket_sets))
    }

    /// Charges the packet and byte buckets of `key`, or neither.
    #[inline(always)]
    fn take(&mut self, budget: &Budget, key: Key, rank: Rank) -> Taken {
        let Some(set) = self.set(key) else { return Taken::First };
        let (packets, bytes) = (&budget.packets, &budget.bytes);
        let mut taken = Taken::First;
        if bytes.limits() {
            let charge = bytes.frame(self.packet.frame_len, rank, self.multiplier);
            let tag = key.tag(Lane::Bytes, bytes.price);
            if set.find(tag).is_some_and(|slot| {
                let charge = charge.after_change_if(slot.tag.get() != tag.0);
                charge.debt(slot.state.get(), self.cpu, self.tables).is_none()
            }) {
                return Taken::Refused;
            }
        }
        if packets.limits() {
            let charge = packets.packet(rank, self.multiplier);
            taken = self.charge(set, key, Lane::Packets, packets, charge);
        }
        if bytes.limits() && taken != Taken::Refused {
            let charge = bytes.frame(self.packet.frame_len, rank, self.multiplier);
            taken = self.charge(set, key, Lane::Bytes, bytes, charge);
        }
        taken
    }

    #[inline(always)]
    fn charge(&mut self, set: &Set, key: Key, lane: Lane, meter: &Meter, charge: Charge) -> Taken {
        if charge.needs > charge.depth {
            return Taken::Refused;
        }
        let tag = key.tag(lane, meter.price);
        let (slot, taken) = match set.find(tag) {
            Some(slot) => (slot, Taken::Again),
            None => match set.claim(tag, self.cpu.now, &mut self.cpu.evictions) {
                Some(slot) => (slot, Taken::First),
                None => return Taken::First,
            },
        };
        let written = slot.tag.get();
        if !charge.after_change_if(written != tag.0).apply(&slot.state, self.cpu, self.tables) {
            return Taken::Refused;
        }
        if written != tag.0 {
            slot.tag.replace(written, tag.0);
        }
        taken
    }

    /// Gives the subnet's last shortage if the packet is admitted.
    #[inline(always)]
    fn take_from_subnet(&mut self, record: Record) -> Option<Shortage> {
        let budget = &self.rule.per_subnet;
        let subnet = self.policy.subnet_of(self.packet.source);
        let key = Hash::of(subnet, &self.policy.seed).key(budget.salt);
        let (set, tag) = (self.set(key)?, key.tag(Lane::Shortage, Shortage::PRICE));
        let shortage = Shortage(set.find(tag).map_or(0, |slot| slot.state.get()));
        if self.take(budget, key, record.rank(shortage, self.cpu.second)) != Taken::Refused {
            return Some(shortage);
        }
        if !shortage.seen_since(self.cpu.second) {
            let slot = set.claim(tag, self.cpu.now, &mut self.cpu.evictions)?;
            Shortage::note(&slot.state, self.cpu.second);
        }
        None
    }

    #[inline(always)]
    fn total_has_room(&mut self, total: &Total, record: Record) -> bool {
        self.at_total(total, record, |tap, charge, cpu, tables| tap.has_room(charge, cpu, tables))
    }

    #[inline(always)]
    fn take_from_total(&mut self, total: &Total, record: Record) -> bool {
        self.at_total(total, record, |tap, charge, cpu, tables| tap.draw(charge, cpu, tables))
    }

    /// Asks each lane of the total in turn, and notes a shortage if one refuses.
    #[inline(always)]
    fn at_total(
        &mut self,
        total: &Total,
        record: Record,
        ask: impl Fn(Tap, Charge, &mut Cpu, &T) -> bool,
    ) -> bool {
        let Budget { packets, bytes, .. } = &self.rule.total;
        let (seat, rank) = (self.rule.seat, record.rank(total.shortage(), self.cpu.second));
        let tap = |meter, lane| Tap { total, meter, seat, lane };
        let len = self.packet.frame_len;
        let admitted = (!packets.limits()
            || ask(tap(packets, Lane::Packets), packets.packet(rank, 1), self.cpu, self.tables))
            && (!bytes.limits()
                || ask(tap(bytes, Lane::Bytes), bytes.frame(len, rank, 1), self.cpu, self.tables));
        if !admitted {
            Shortage::note(&total.shortage, self.cpu.second);
        }
        admitted
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Taken {
    Refused,
    /// Admitted by a new bucket.
    First,
    /// Admitted by a bucket that the table remembered.
    Again,
}
