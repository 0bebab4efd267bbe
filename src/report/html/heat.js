// Colouring the cores by a share, on a scale that fits the data.

const HEAT = {
  crossbars: {
    legend: (scope) => `The share of each core's crossbars that hold weights${scope.report.segments ? ", in the segment that takes most" : ""}.`,
    share: (core) => core.crossbars / report.chip.crossbars_per_core,
  },
  state: {
    legend: () => "The share of each core's scratchpad that holds state.",
    share: (core) => (core.state_bytes ?? 0) / report.chip.local_bytes,
  },
  busy: {
    legend: (scope) => `The share of ${periodName(scope)} (${duration(scope.period.ns)}) for which each core's busiest unit works.`,
    share: (core) => largest(core.busy.map(([, share]) => share)),
  },
};

// Lightness falls all the way, so the order shows without colour too.
const heatColour = (level) => `oklch(${0.97 - 0.6 * level} ${0.08 + 0.05 * level} ${105 + 160 * level})`;

// Whole percentages around the shares of `cores`, and where a core lies between them, from 0 to 1.
function heatScale({ share }, cores) {
  const shares = cores.map(share);
  const high = Math.ceil(100 * largest(shares)) / 100 || 1;
  const least = Math.floor(100 * smallest(shares)) / 100;
  const low = least < high ? least : 0;
  return { low, high, level: (core) => (share(core) - low) / (high - low) };
}

function colourBar({ low, high }) {
  const levels = [0, 0.25, 0.5, 0.75, 1];
  const style = `background:linear-gradient(to right, ${levels.map(heatColour)})`;
  const ticks = levels.map((level) => html("span", {}, percent(low + level * (high - low))));
  return [html("div", { class: "ramp", style }), html("div", { class: "ticks" }, ticks)];
}

