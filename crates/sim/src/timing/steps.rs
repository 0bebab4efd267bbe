//! What a model with state does between two steps.
//!
//! A step needs the one before it, so the interval is the latency. State that the scratchpads do not
//! keep leaves by one port and must come back by another. Programs cannot move a pointer, so the host
//! copies it, through the port of global memory, and the next step waits for that.

use super::energy::{GLOBAL_MEMORY, charge_to_load};
use super::{Analysis, Cause, CauseShare, Figures, TimingModel};
use pimc_bundle::{Manifest, Region};
use pimc_target::{Charge, CoreId, Node, Operation, Target};

/// The steps of a bundle that has state.
pub struct Steps {
    /// For each tensor that the host slides along, the name of its input and the price.
    copies: Vec<(String, Charge)>,
}

impl Steps {
    /// `None` without state. `parts` are the manifests that have programs: those of the segments,
    /// or else `top` itself.
    pub fn of(top: &Manifest, parts: &[&Manifest], target: &Target) -> Option<Self> {
        parts.iter().flat_map(|part| part.pairs()).chain(top.pairs()).next()?;
        let leaves =
            |name: &str| parts.iter().flat_map(|part| &part.outputs).any(|port| port.name == name);
        // What the host makes itself arrives as any input does.
        let slid = top.carried.iter().filter(|pair| leaves(&pair.output));
        let copies = slid.filter_map(|pair| {
            let bytes = parts.iter().find_map(|part| {
                let port = part.inputs.iter().find(|port| port.name == pair.input)?;
                Some(part.port_bytes(port))
            })?;
            Some((pair.input.clone(), target.shared_costs().copy_global(bytes)))
        });
        Some(Self { copies: copies.collect() })
    }

    /// What it takes to bring the context of these `parts` from global memory into the scratchpads,
    /// once for a sequence. Each region is an `ld`. They take turns on the port, and only the
    /// slowest one's way to its core adds to that.
    pub fn loading(parts: &[&Manifest], target: &Target) -> Charge {
        let mut total = Charge::default();
        let mut longest_way_ns = 0.0_f64;
        let contexts = parts.iter().flat_map(|part| &part.context);
        for &Region { core, bytes, .. } in contexts.flat_map(|context| &context.regions) {
            let core = CoreId::new(core);
            let route = target.shared_costs().route(core, Node::GLOBAL);
            let price =
                target.core(core).costs().price(Operation::Load { bytes: bytes as usize, route });
            total.ns += price.phases.compute.ns();
            total.pj += price.energy.total();
            longest_way_ns = longest_way_ns.max((price.phases.total() - price.phases.compute).ns());
        }
        Charge { ns: total.ns + longest_way_ns, ..total }
    }

    /// The figures of one step, from those of its programs. `layers` are their names.
    pub fn figures(&self, programs: &Figures, layers: &[String]) -> Figures {
        let mut sliding = Charge::default();
        let mut layer_pj = programs.layer_pj.clone();
        for (input, copy) in &self.copies {
            sliding.ns += copy.ns;
            sliding.pj += copy.pj;
            charge_to_load(&mut layer_pj, layers, 0, input, copy.pj);
        }
        let latency_ns = programs.latency_ns + sliding.ns;
        let longer = programs.leakage_scale(latency_ns);
        let mut energy = programs.energy.clone();
        for part in &mut energy {
            part.scale_leakage(longer);
            if part.component == GLOBAL_MEMORY {
                part.dynamic_pj += sliding.pj;
            }
        }
        Figures {
            omitted_leakage_pj: programs.omitted_leakage_pj * longer,
            sliding,
            layer_pj,
            ..Figures::new(latency_ns, latency_ns, energy, programs.leakage_mw)
        }
    }

    /// The same for an analysis, whose shares are then of the whole step.
    pub(super) fn add_to(mut self, analysis: &mut Analysis) {
        if analysis.model == TimingModel::PimsimNn {
            // That simulator has no host.
            self.copies.clear();
        }
        let programs_ns = analysis.figures.latency_ns;
        analysis.set_figures(self.figures(&analysis.figures, &analysis.layer_names()));
        let Figures { latency_ns, sliding, .. } = analysis.figures;
        if sliding.ns == 0.0 {
            return;
        }
        let running = programs_ns / latency_ns;
        for core in &mut analysis.cores {
            core.crossbars *= running;
            core.vector *= running;
            core.scratchpad *= running;
            core.transfer *= running;
            core.waiting *= running;
        }
        let chips = analysis.chain.as_ref().map_or(1, |chain| chain.pipeline.chips);
        analysis.global_memory_busy =
            analysis.global_memory_busy * running + (1.0 - running) / chips as f64;
        let path = &mut analysis.critical_path;
        path.by_cause.push(CauseShare { cause: Cause::Sliding, ns: sliding.ns });
        path.by_cause.sort_by(|a, b| b.ns.total_cmp(&a.ns));
        let percent = (100.0 * sliding.ns / latency_ns).round();
        path.verdict += &format!(
            " That is of the programs, after which {} takes {percent}% of the step.",
            Cause::Sliding.describe()
        );
    }
}
