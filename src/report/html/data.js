// The placement's data, unpacked, and the colours and labels that every view gives a layer.

const { report, timing, stages } = data;
report.cores.forEach((core, index) => {
  core.units = data.units[index].map(([layer, crossbars, instructions, spans]) => {
    const buffers = spans.map(([name, address, size]) => ({ name, address, size }));
    return { layer, crossbars, instructions, buffers };
  });
});
// Several chips lie side by side, with a column between them.
const chipOfCore = (core) => Math.floor(core.id / report.chip.cores);
report.cores.forEach((core) => {
  const [column, row] = core.position;
  core.place = [column + chipOfCore(core) * (report.chip.mesh[0] + 1), row];
});
const coresById = new Map(report.cores.map((core) => [core.id, core]));
const layerIndices = report.layers.map((_, index) => index);

function unpackLinks(links) {
  return { ...links, heaviest: links.heaviest.map(([from, to, carried]) => ({ from, to, carried })) };
}

const linksOfLayer = (layer) => unpackLinks(data.layer_links[layer] ?? { count: 0, bytes: 0, heaviest: [] });

const instructionsOf = (core) => sum(Object.values(core.instructions));

// Hue follows depth, and lightness tells neighbours apart.
const layerColour = (layer) => `hsl(${(290 * layer) / report.layers.length} 65% ${layer % 2 ? 72 : 58}%)`;
const swatch = (layer) => html("span", { class: "swatch", style: `background:${layerColour(layer)}` });
const layerLabel = (layer) => [swatch(layer), ...breakable(report.layers[layer].name)];
const layerColumn = { title: "layer", value: (layer) => layer, cell: layerLabel, wraps: true };
const choice = (kind, number, ...text) => html("a", { [`data-${kind}`]: number, role: "button", tabindex: 0 }, ...text);

// Long names share their beginnings, so the end is the part to keep.
const shortName = (name) => (name.length > 30 ? `…${name.slice(-29)}` : name);

function ranges(ids) {
  const runs = [];
  for (const id of [...ids].sort((a, b) => a - b)) {
    if (runs.at(-1)?.last === id - 1) runs.at(-1).last = id;
    else runs.push({ first: id, last: id });
  }
  return runs.map(({ first, last }) => (first === last ? first : `${first}–${last}`)).join(", ");
}

