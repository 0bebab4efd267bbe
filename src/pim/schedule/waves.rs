//! The order in which waves are scheduled: each just before it is needed, so that only the live
//! rows of a feature map are held.

use crate::pim::plan::{Plan, WaveId};
use crate::spatial::{Head, Network};
use index_vec::{IndexVec, index_vec};

pub fn order(network: &Network, plan: &Plan) -> Vec<WaveId> {
    let waves = &plan.waves;
    let mut stores_after: IndexVec<WaveId, Vec<WaveId>> = index_vec![vec![]; waves.len()];
    for store in
        waves.indices().filter(|&id| matches!(network[waves[id].layer].head, Head::Store(_)))
    {
        waves[store].needs.iter().for_each(|&need| stores_after[need].push(store));
    }

    let mut is_done: IndexVec<WaveId, bool> = index_vec![false; waves.len()];
    let mut order = Vec::new();
    // Late layers pull the earlier ones along.
    let mut stack: Vec<WaveId> = waves.indices().collect();
    while let Some(&wave) = stack.last() {
        let depth = stack.len();
        if !is_done[wave] {
            stack.extend(waves[wave].needs.iter().filter(|&&need| !is_done[need]));
        }
        if stack.len() == depth {
            stack.pop();
            if !std::mem::replace(&mut is_done[wave], true) {
                order.push(wave);
                // An output leaves as soon as it exists.
                let is_ready =
                    |store: &&WaveId| waves[**store].needs.iter().all(|&need| is_done[need]);
                stack.extend(stores_after[wave].iter().filter(is_ready));
            }
        }
    }
    order
}
