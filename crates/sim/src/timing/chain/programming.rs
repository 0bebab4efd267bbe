//! Writing one segment's weights: out of global memory, over the mesh, and into the cells.

use pimc_bundle::Group;
use pimc_target::{Costs, LinkLoad, Node, Target, Time};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Programming {
    pub time: Time,
    pub energy_pj: f64,
    pub bytes: u64,
    pub crossbars: usize,
}

/// A matrix, and a core for each of its copies.
struct Delivery {
    matrix: Group,
    cores: Vec<usize>,
}

struct Mesh {
    costs: Costs,
    links: Option<LinkLoad>,
    /// Under a table links do not contend, but each node sends one message at a time.
    senders: FxHashMap<Node, Time>,
}

impl Programming {
    /// `written` has the groups of each core.
    pub fn new(target: &Target, written: &[Vec<Group>]) -> Self {
        let costs = target.plain_core().costs().clone();
        let mut mesh =
            Mesh { links: costs.link_load(), costs: costs.clone(), senders: <_>::default() };
        let mut total = Self::default();
        let mut port = Time::ZERO;
        let mut writers = vec![Time::ZERO; written.len()];
        for Delivery { matrix: Group { rows, cols, bits, .. }, cores } in deliveries(written) {
            let cells = target.plain_core().cells().holding(bits);
            let bytes = ((rows * cols) as u64 * u64::from(cells.weight_bits())).div_ceil(8);
            let crossbars = cells.crossbars(cols);
            port += Time::from_ns(costs.global_read(bytes));
            total.bytes += bytes;
            total.energy_pj += costs.global_read_pj(bytes);
            // Each core passes the matrix on to the next that needs it.
            let mut holder = Node::GLOBAL;
            let mut arrival = port;
            for core in cores {
                if holder != Node::core(core) {
                    total.energy_pj +=
                        costs.message_pj(holder, Node::core(core), costs.flits(bytes));
                    arrival = mesh.carry(holder, Node::core(core), bytes, arrival);
                    holder = Node::core(core);
                }
                writers[core] = writers[core].max(arrival) + costs.writing(rows * crossbars);
                total.energy_pj += costs.writing_pj(rows * cols * cells.columns_per_weight());
                total.crossbars += crossbars;
            }
        }
        Self { time: writers.into_iter().fold(Time::ZERO, Time::max), ..total }
    }
}

/// Every core's first matrix, then every core's second, and so on, so that all start early.
fn deliveries(written: &[Vec<Group>]) -> Vec<Delivery> {
    let mut deliveries = Vec::new();
    let mut known = FxHashMap::default();
    for nth in 0..written.iter().map(Vec::len).fold(0, usize::max) {
        for (core, own) in written.iter().enumerate() {
            let Some(&matrix) = own.get(nth) else { continue };
            let index = *known.entry(matrix).or_insert_with(|| {
                deliveries.push(Delivery { matrix, cores: Vec::new() });
                deliveries.len() - 1
            });
            deliveries[index].cores.push(core);
        }
    }
    deliveries.iter_mut().for_each(|delivery| delivery.cores.sort_unstable());
    deliveries
}

impl Mesh {
    /// When all the bytes have arrived.
    fn carry(&mut self, from: Node, to: Node, bytes: u64, start: Time) -> Time {
        let alone = Time::from_ns(self.costs.route(from, to).ns(self.costs.flits(bytes)));
        if let Some(links) = &mut self.links {
            return links.deliver(links.packet(from, to, start, alone));
        }
        let free = self.senders.entry(from).or_default();
        *free = start.max(*free) + alone;
        *free
    }
}
