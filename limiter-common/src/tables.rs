//! What a decision needs from its surroundings: BPF maps in the kernel, plain memory elsewhere.

use crate::{
    address::Address,
    outcome::{Challenged, RULE_IDS, RuleId},
    policy::{
        Policy,
        ranges::{Cell, Listing},
    },
    pressure::{
        Pressure,
        kernel::Queue,
        tcp::connection::{CONNECTION_SETS, ConnectionSet},
    },
    sample::CaptureOrder,
    shedding::Shedding,
    state::{
        account::Account,
        backlog::Backlog,
        ban::BanKey,
        challenges::Challenges,
        flows::FlowSet,
        hash::{Hash, Salt},
        hint::{self, Line},
        known::KnownSet,
        notes::Notes,
        recent::RecentKeys,
        returning::{CLIENT_SETS, ClientSet},
        slots::Set,
        total::Total,
        udp_port::UdpPort,
        usage::Used,
    },
    time::Time,
    wire::received::Received,
    witness::Testimony,
    word::Word,
};
use bytemuck::Zeroable;

/// An index beyond a table gives `None`, and the stage that asked then lets the packet go on.
pub trait Tables {
    /// Reading the precise clock costs more than the rest of a decision.
    fn precise_time(&self) -> Time;
    fn bucket_set(&self, index: u32) -> Option<&Set>;
    fn known_set(&self, index: u32) -> Option<&KnownSet>;
    fn known_hints(&self, word: u32) -> Option<&Word>;
    fn shared(&self) -> &Shared;
    /// Each `socket` is an address in the kernel. The used bytes include those that are read already.
    fn used_bytes(&self, socket: u64) -> u64;
    fn read_bytes(&self, socket: u64) -> u64;
    /// Another socket of the same `SO_REUSEPORT` group, by lot.
    fn sibling(&self, socket: u64, lot: u32) -> u64;
    fn read_queue(&self, socket: u64, queue: &mut Queue);
    fn shedding(&self, rule: RuleId) -> Option<&Shedding>;
    fn notes(&self, index: u32) -> Option<&Notes>;
    /// A cell of the bulk table that belongs to `policy`.
    fn bulk_cell(&self, policy: &Policy, index: u32) -> Option<&Cell>;
    /// [`Policy::listing`], with the bulk table that belongs to `policy`.
    fn listing(&self, policy: &Policy, address: &Address) -> Listing;
    /// [`Backlog::catch_up`], with these tables.
    fn catch_up(&self, policy: &Policy, backlog: &mut Backlog, now: Time);
    /// Zero for a source that is not banned.
    fn banned_until(&self, key: &BanKey) -> Time;
    /// Fails when there are too many.
    fn ban(&self, key: &BanKey, until: Time) -> bool;
    fn flow_set(&self, index: u32) -> Option<&FlowSet>;
    fn flow_hints(&self, word: u32) -> Option<&Word>;
    fn udp_port(&self, port: u32) -> Option<&UdpPort>;
    fn connection_set(&self, index: u32) -> Option<&ConnectionSet>;
    fn client_set(&self, index: u32) -> Option<&ClientSet>;

    /// Only the daemon of a fleet listens.
    fn report(&self, _used: Used) {}
    fn count_challenge(&self, _rule: RuleId, _result: Challenged) {}

    /// Whether the flows may lack some of the host's connections. Only then are sockets asked for.
    #[inline(always)]
    fn needs_sockets(&self, frame: &impl Received) -> bool {
        frame.has_sockets() && self.shared().control.flows_are_complete.get() == 0
    }

    /// Whether the lists can say anything about `address`. For most it is no, after a read or two.
    #[inline(always)]
    fn may_list(&self, policy: &Policy, address: Address) -> bool {
        policy.lists.may_list(address)
            || policy.bulk.may_list(address, |index| self.bulk_cell(policy, index))
    }

    #[inline(always)]
    fn account(&self, policy: &Policy, address: Hash, salt: Salt) -> Option<Account<'_>> {
        self.account_of(policy, address.salted(salt))
    }

    #[inline(always)]
    fn account_of(&self, policy: &Policy, owner: Hash) -> Option<Account<'_>> {
        Some(Account { set: self.bucket_set(owner.index(policy.bucket_sets))?, owner })
    }

    #[inline(always)]
    fn notes_of(&self, policy: &Policy, key: Hash) -> Option<&Notes> {
        self.notes(key.index(policy.note_words))
    }

    /// There are as many sets of flows as of known sources.
    #[inline(always)]
    fn flows(&self, policy: &Policy, key: Hash) -> Option<Line<'_, FlowSet>> {
        let index = key.index(policy.known_sets);
        Some(Line::new(self.flow_set(index)?, self.flow_hints(hint::word(index))?, index))
    }

    /// The set of `key`, unless its hint says that it lacks the flow.
    #[inline(always)]
    fn hinted_flows(&self, policy: &Policy, key: Hash) -> Option<&FlowSet> {
        let index = key.index(policy.known_sets);
        hint::shows(self.flow_hints(hint::word(index))?, index, key)
            .then(|| self.flow_set(index))?
    }

    #[inline(always)]
    fn connections(&self, key: Hash) -> Option<&ConnectionSet> {
        self.connection_set(key.index(CONNECTION_SETS))
    }

    #[inline(always)]
    fn clients(&self, source: Hash) -> Option<&ClientSet> {
        self.client_set(source.spread().index(CLIENT_SETS))
    }

    #[inline(always)]
    fn known(&self, policy: &Policy, source: Hash) -> Option<Line<'_, KnownSet>> {
        let index = source.spread().index(policy.known_sets);
        Some(Line::new(self.known_set(index)?, self.known_hints(hint::word(index))?, index))
    }

    /// The index of the source's set, unless its hint says that it lacks the source.
    #[inline(always)]
    fn hinted_known(&self, policy: &Policy, source: Hash) -> Option<u32> {
        let index = source.spread().index(policy.known_sets);
        hint::shows(self.known_hints(hint::word(index))?, index, source).then_some(index)
    }
}

/// All that exists only once. It is one value of one map, so a packet looks it up once.
#[derive(Zeroable)]
#[repr(C)]
pub struct Shared {
    pub control: Control,
    pub totals: Totals,
    pub challenges: Challenges,
    pub pressure: Pressure,
    /// The strangers who have repeated a packet.
    pub repeaters: RecentKeys,
    pub testimony: Testimony,
}

#[derive(Zeroable)]
#[repr(C)]
pub struct Totals {
    /// By rule id. The one for no rule only says until when it sheds.
    pub rules: [Total; RULE_IDS + 1],
    /// Of the replies that this host sends for rejected packets.
    pub replies: Total,
}

/// The words through which user space steers the program.
#[derive(Default, Zeroable)]
#[repr(C)]
pub struct Control {
    /// Which of the two policies is in force. Writing it commits a change.
    pub generation: Word,
    /// The time in nanoseconds, for a program loaded with a supplied clock.
    pub clock: Word,
    /// How many packets a CPU samples before it halves their chance.
    pub sample_quota: Word,
    /// Set while the flows are known to hold all of this host's connections, so that no packet needs
    /// a socket lookup.
    pub flows_are_complete: Word,
    pub capture: CaptureOrder,
    /// Each total has a cache line to itself.
    rest_of_cache_line: [u64; 5],
}
