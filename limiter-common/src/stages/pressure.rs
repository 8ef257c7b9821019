//! The stage that asks whether the packet's socket, this CPU and conntrack have room for it.

use super::Case;
use crate::{
    conversations,
    cpu::Local,
    policy::rule::Overload,
    pressure::{
        Pressure,
        kernel::Fill,
        look::look,
        rank::{Rank, Want},
        services::ServiceId,
        watch::Watch,
    },
    proof::challenge,
    refusals::FLOODING,
    state::{bucket::Demand, flows::Conversation, hash::Salt, shortage::Shortage},
    tables::Tables,
    time::Time,
    wire::{
        packet::{ICMP, ICMPV6, kind},
        received::Received,
    },
};
use core::hint::{black_box, cold_path};

impl<F: Received, T: Tables> Case<'_, F, T> {
    /// Says whether anything that the packet needs may be short of room, and notes its shortage.
    #[inline(always)]
    pub fn is_under_pressure(&self, cpu: &mut Local) -> bool {
        let pressure = &self.tables.shared().pressure;
        let now = cpu.now.time;
        let conntrack_until = pressure.conntrack.short_until.get();
        let tcp_until = pressure.tcp.troubled_until.get();
        let is_calm = now >= pressure.watched_until.get()
            && now >= cpu.ring.ranks_until
            && now >= conntrack_until
            && now >= tcp_until;
        if is_calm || self.policy.overload(cpu.rules()) == Overload::Off {
            return false;
        }
        cold_path();
        let mut shortage = Shortage::default();
        if self.packet.kind == kind::UDP
            && let Some(watch) = pressure.watch_for(ServiceId::of(self.packet, self.policy), now)
        {
            (cpu.sender.watch, shortage) = (watch.link().0, watch.shortage());
        }
        if now < cpu.ring.ranks_until {
            shortage = shortage.max(Shortage(cpu.ring.shortage));
        }
        if now < conntrack_until {
            shortage = shortage.max(Shortage(pressure.conntrack.shortage.get()));
        }
        cpu.sender.note_shortage(shortage);
        if now < tcp_until {
            self.find_tcp_service(pressure, cpu);
        }
        cpu.sender.watch | u64::from(cpu.sender.tcp_service) != 0
            || now < cpu.ring.ranks_until.max(conntrack_until)
    }

    /// Ranks the packet, finds the lowest rank that its socket, conntrack and this CPU each admit, and
    /// counts the result for them. Each part leaves its result in `cpu`, and the `black_box` after it
    /// makes the next read it from there, so the verifier sees one state for all.
    #[inline(always)]
    pub fn finds_room(&self, cpu: &mut Local) -> bool {
        let pressure = &self.tables.shared().pressure;
        let mut watch = (cpu.sender.watch != 0).then(|| pressure.watch(cpu.sender.watch));
        if let Some(own) = watch {
            self.look_if_due(own, pressure, cpu);
            self.read_fill(own, cpu);
            watch = watch.filter(|_| own.load_has_grown());
        }
        let now = cpu.now.time;
        if watch.is_none() && now >= cpu.ring.ranks_until.max(pressure.conntrack.short_until.get())
        {
            cpu.want = Want::NONE;
            return true;
        }

        let conversation =
            conversations::of(self.packet, self.frame, self.policy, self.tables, &cpu.now);
        cpu.sender.conversation = conversation as u32;
        cpu.sender.rank = self.rank_by_standing(conversation, pressure, cpu);
        black_box(());
        cpu.lowest.for_socket = watch.map_or(Rank::ANY, |it| self.lowest_at(it, conversation, cpu));
        cpu.lowest.for_conntrack = self.lowest_in_conntrack(conversation, pressure, now);
        black_box(());
        cpu.lowest.for_cpu = self.lowest_on_cpu(cpu);
        black_box(());
        cpu.sender.rank = self.rank_by_share(watch, cpu);
        black_box(());

        let (rank, lowest) = (cpu.sender.rank, cpu.lowest);
        cpu.want = Want {
            rank,
            watch: u32::from(rank < lowest.for_socket) * cpu.sender.watch as u32,
            on_cpu: (rank < lowest.for_cpu).into(),
            in_conntrack: (rank < lowest.for_conntrack).into(),
        };
        if let Some(watch) = watch.filter(|_| rank < lowest.for_socket) {
            watch.note_refusal(self.only_reports(cpu), cpu.sender.fill);
        }
        cpu.count_want(cpu.want, pressure);
        rank >= lowest.for_all()
    }

    #[inline(always)]
    fn lowest_in_conntrack(
        &self,
        conversation: Conversation,
        pressure: &Pressure,
        now: Time,
    ) -> Rank {
        // Only a UDP datagram can be refused whole by its first fragment.
        let makes_entry = conversation == Conversation::None
            && (self.packet.kind == kind::UDP || !self.packet.is_fragment());
        match makes_entry && now < pressure.conntrack.short_until.get() {
            true => Rank::from_number(pressure.conntrack.lowest.get()),
            false => Rank::ANY,
        }
    }

    /// Spends of the source's fair share, and counts the packet's need of room in its socket.
    #[inline(always)]
    fn rank_by_share(&self, watch: Option<&Watch>, cpu: &mut Local) -> Rank {
        let rank = cpu.sender.rank;
        // A source that fills the queue needs no room from itself.
        let needy = watch.filter(|it| !it.is_filled_by(cpu.sender.source));
        let need = needy.map_or(0, |it| it.need(rank, cpu.sender.fill, cpu.lot()));
        // The share costs a cache miss, so most packets that are refused anyway do not ask it.
        let asks = rank >= cpu.lowest.for_all() || need != 0 || cpu.refusals.streak >= FLOODING;
        if asks && !self.is_within_share(rank, watch, cpu) {
            return rank.beyond_share();
        }
        if let Some(watch) = needy.filter(|_| need != 0) {
            watch.count_need(rank, need);
        }
        rank
    }

    /// Whether a packet without room passes all the same.
    #[inline(always)]
    pub fn only_reports(&self, cpu: &Local) -> bool {
        self.policy.overload(cpu.rules()) == Overload::Report
            || self.policy.mode.observes(cpu.now.time)
    }

    #[inline(always)]
    fn look_if_due(&self, watch: &Watch, pressure: &Pressure, cpu: &mut Local) {
        if let Some(elapsed) = watch.claim_look(cpu.now.time) {
            cold_path();
            watch.note_destination(self.packet.destination, self.packet.destination_port);
            self.tables.read_queue(watch.socket(), &mut cpu.queue);
            look(watch, &cpu.queue, &cpu.now, elapsed, &pressure.watched_until);
        }
    }

    /// Notes the bytes in the packet's socket.
    #[inline(always)]
    fn read_fill(&self, watch: &Watch, cpu: &mut Local) {
        let is_shared = watch.is_shared() && watch.load_has_grown();
        // Behind NAT, the kernel cannot be asked which socket of a group gets the packet.
        let is_in_doubt =
            is_shared && !watch.can_look_up() && !watch.is_filled_by(cpu.sender.source);
        let socket = match () {
            () if is_in_doubt => watch.roomiest().get(),
            () if is_shared && watch.can_look_up() => self.frame.udp_socket(self.packet),
            () => watch.socket(),
        };
        cpu.sender.fill = Fill { socket, used: self.tables.used_bytes(socket), excused: 0 };
        black_box(());
        if is_in_doubt {
            // The packet may go to any worker, so it is refused only if none has room.
            let socket = self.tables.sibling(cpu.sender.fill.socket, cpu.lot());
            let used = self.tables.used_bytes(socket);
            if used < cpu.sender.fill.used {
                cpu.sender.fill = Fill { socket, used, excused: 0 };
                watch.roomiest().set(socket);
            }
        }
        if watch.delay_cut() != 0 {
            let fill = cpu.sender.fill;
            cpu.sender.fill.excused = match watch.cuts_delay_at(fill) {
                true => self.tables.read_bytes(fill.socket),
                false => fill.used,
            };
        }
    }

    #[inline(always)]
    fn lowest_at(&self, watch: &Watch, conversation: Conversation, cpu: &Local) -> Rank {
        // An upload finds its speed by filling the socket, which is no harm while it is alone.
        let is_lone_session = conversation == Conversation::Answered && !watch.keeps_room();
        if is_lone_session || !watch.receives_from(cpu.sender.source) {
            return Rank::ANY;
        }
        // Nobody waits for a service that never answers, so its own clients may use all of its buffer.
        let port = self.tables.udp_port(self.packet.destination_port);
        let minds_delay =
            !cpu.sender.visitor.is_known() || port.is_some_and(|it| it.serves(cpu.now.second));
        watch.lowest(cpu.sender.fill, minds_delay, cpu.lot())
    }

    #[inline(always)]
    fn rank_by_standing(
        &self,
        conversation: Conversation,
        pressure: &Pressure,
        cpu: &mut Local,
    ) -> Rank {
        let visitor = cpu.sender.visitor;
        match Rank::of(visitor) {
            _ if conversation >= Conversation::Established => Rank::REGULAR,
            // All fragments of a datagram must rank alike for a CPU, which sees each of them alone.
            _ if self.packet.is_fragment() && cpu.now.time < cpu.ring.ranks_until => {
                if visitor.is_known() { Rank::KNOWN } else { Rank::UNWANTED }
            }
            rank if rank >= Rank::KNOWN || conversation == Conversation::Answered => rank,
            rank if cpu.sender.watch != 0 || self.may_be_wanted(pressure, cpu) => rank,
            _ => Rank::UNWANTED,
        }
    }

    #[inline(always)]
    fn lowest_on_cpu(&self, cpu: &Local) -> Rank {
        // The fragments of one source draw the same lot for a second.
        let lot = match self.packet.is_fragment() {
            true => cpu.sender.source.salted(Salt(cpu.now.second)).0 as u32,
            false => cpu.lot(),
        };
        if cpu.now.time < cpu.ring.ranks_until { cpu.ring.lowest(lot) } else { Rank::ANY }
    }

    /// Spends of the source's share.
    #[inline(always)]
    fn is_within_share(&self, rank: Rank, watch: Option<&Watch>, cpu: &mut Local) -> bool {
        let is_ranked_alone = self.packet.is_fragment() && watch.is_none();
        if matches!(rank, Rank::UNWANTED | Rank::REGULAR) || is_ranked_alone {
            return true;
        }
        let shares = watch.map_or(cpu.ring.shares(), |watch| watch.shares(rank));
        self.take_from_own(
            &self.policy.fair_share,
            Demand::ONE_PACKET.in_tier((shares * u64::from(cpu.sender.multiplier.max(1))) as u32),
            cpu,
        )
    }

    /// For a stranger's packet that belongs to no conversation.
    #[inline(always)]
    fn may_be_wanted(&self, pressure: &Pressure, cpu: &mut Local) -> bool {
        let port = self.packet.destination_port;
        match self.packet.kind {
            kind::TCP => false,
            // A SYN that is challenged gets in all the same.
            kind::TCP_SYN => {
                !self.frame.takes_replies()
                    && challenge::may_find_listener(
                        self.packet,
                        self.frame,
                        self.policy,
                        self.tables,
                        cpu,
                    )
            }
            kind::UDP => {
                !pressure.services.closed_udp.has(port)
                    || self.tables.udp_port(port).is_some_and(|it| it.serves(cpu.now.second))
            }
            other => matches!(other as u8, ICMP | ICMPV6) || self.packet.opens(),
        }
    }
}
