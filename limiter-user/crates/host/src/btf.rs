//! Finds fields and numbers in the kernel's description of its own types.

use anyhow::{Context, Result};
use limiter_common::pressure::kernel::Fact;

const PATH: &str = "/sys/kernel/btf/vmlinux";
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;

struct Type<'a> {
    kind: u32,
    name: u32,
    /// For a struct: each member's name, type and offset in bits. For an enum: each name and value.
    parts: &'a [u32],
}

struct Btf<'a> {
    /// By id, less one.
    types: Vec<Type<'a>>,
    names: &'a [u8],
}

impl<'a> Btf<'a> {
    /// Reads up to the first kind of type that is newer than Linux 6.1.
    fn parse(file: &'a [u32]) -> Option<Self> {
        let &[_, header_len, types_start, types_len, names_start, names_len] =
            file.first_chunk()?;
        let body = bytemuck::cast_slice::<_, u8>(file).get(header_len as usize..)?;
        let section = |start: u32, len: u32| body.get(start as usize..)?.get(..len as usize);
        let mut rest: &[u32] = bytemuck::try_cast_slice(section(types_start, types_len)?).ok()?;
        let mut types = Vec::new();
        while let Some((&[name, info, _], after)) = rest.split_first_chunk() {
            let (kind, count) = (info >> 24 & 0x7f, info as usize & 0xff_ffff);
            let words = match kind {
                2 | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 1,
                3 => 3,
                ENUM | 13 => 2 * count,
                STRUCT | UNION | 15 | 19 => 3 * count,
                _ => break,
            };
            let (parts, after) = after.split_at_checked(words)?;
            types.push(Type { kind, name, parts });
            rest = after;
        }
        Some(Self { types, names: section(names_start, names_len)? })
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let text = self.names.get(offset as usize..).unwrap_or_default();
        text.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.first() == Some(&0))
    }

    fn find(&self, kind: u32, name: &str) -> Option<&Type<'a>> {
        self.types.iter().find(|it| it.kind == kind && self.is_named(it.name, name))
    }

    /// The offset in bits and the type of a field. It also looks into the members that have no name.
    fn member(&self, field: &str, within: &Type) -> Option<(u32, Option<&Type<'a>>)> {
        let members = matches!(within.kind, STRUCT | UNION).then_some(within.parts)?;
        members.as_chunks().0.iter().find_map(|&[name, id, offset]| {
            let own = self.types.get(id.checked_sub(1)? as usize);
            let (inner, found) = match name {
                0 => self.member(field, own?),
                _ => self.is_named(name, field).then_some((0, own)),
            }?;
            // The high bits hold the size of a bit field.
            Some(((offset & 0xff_ffff) + inner, found))
        })
    }

    /// `path` is a struct and its fields, such as `sock.sk_backlog.rmem_alloc`.
    fn offset(&self, path: &str) -> Result<u32> {
        let mut names = path.split('.');
        let start = (0, names.next().and_then(|owner| self.find(STRUCT, owner)));
        let found = names.try_fold(start, |(bits, within), field| {
            self.member(field, within?).map(|(more, own)| (bits + more, own))
        });
        Ok(found.with_context(|| format!("this kernel has no {path}"))?.0 / 8)
    }

    fn value(&self, owner: &str, name: &str) -> Result<u32> {
        let values = self.find(ENUM, owner).map_or(&[][..], |it| it.parts.as_chunks().0);
        let found = values.iter().find(|&&[own, _]| self.is_named(own, name));
        Ok(found.with_context(|| format!("this kernel has no {name}"))?[1])
    }
}

const DROP_REASONS: [(Fact, &str); 2] = [
    (Fact::BufferIsFull, "SKB_DROP_REASON_SOCKET_RCVBUFF"),
    (Fact::UdpMemoryIsFull, "SKB_DROP_REASON_PROTO_MEM"),
];
const FIELDS: [(Fact, &str); 15] = [
    (Fact::PacketDevice, "sk_buff.dev"),
    (Fact::PacketHead, "sk_buff.head"),
    (Fact::PacketNetworkHeader, "sk_buff.network_header"),
    (Fact::DeviceNamespace, "net_device.nd_net"),
    (Fact::NamespaceCookie, "net.net_cookie"),
    (Fact::SocketName, "sock_common.skc_hash"),
    (Fact::SocketBytes, "sock.sk_backlog.rmem_alloc"),
    (Fact::SocketBuffer, "sock.sk_rcvbuf"),
    (Fact::SocketDeficit, "udp_sock.forward_deficit"),
    (Fact::SocketEntered, "sock.sk_receive_queue.qlen"),
    (Fact::SocketReadable, "udp_sock.reader_queue.qlen"),
    (Fact::SocketGroup, "sock.sk_reuseport_cb"),
    (Fact::GroupSize, "sock_reuseport.num_socks"),
    (Fact::GroupSockets, "sock_reuseport.socks"),
    (Fact::GroupProgram, "sock_reuseport.prog"),
];

pub fn kernel_layout() -> Result<Vec<(Fact, u32)>> {
    let file = std::fs::read(PATH).with_context(|| format!("cannot read {PATH}"))?;
    let words: Vec<u32> = bytemuck::pod_collect_to_vec(&file);
    let btf = Btf::parse(&words).with_context(|| format!("{PATH} is malformed"))?;
    let reasons = DROP_REASONS.map(|(fact, name)| Ok((fact, btf.value("skb_drop_reason", name)?)));
    let fields = FIELDS.map(|(fact, path)| Ok((fact, btf.offset(path)?)));
    // Since Linux 6.10 this tracepoint reads the packet's ports, so it fires before the packet is freed.
    let has_ports = btf.offset("trace_event_raw_udp_fail_queue_rcv_skb.sport").is_ok();
    reasons
        .into_iter()
        .chain(fields)
        .chain([Ok((Fact::SocketComesFirst, has_ports.into()))])
        .collect()
}
