// The mesh of cores, and the traffic between them.

const isLabelled = report.cores.length <= 256;
const SIDE = 0.88;
const corner = (core) => core.place.map((place) => place + (1 - SIDE) / 2);

// The part of a core's tile between two shares of its height, as path data.
function band(core, from, to) {
  const [x, y] = corner(core);
  return `M${x},${y + SIDE * from}h${SIDE}v${SIDE * (to - from)}h${-SIDE}z`;
}

// A core may hold a part of every layer, so stripes are snapped to about a pixel or two, and those
// of one layer make one path.
function layerStripes(isShown) {
  const steps = Math.ceil(400 / report.chip.mesh[1]);
  const paths = report.layers.map(() => "");
  for (const core of report.cores) {
    const units = core.units.filter((unit) => isShown(unit.layer));
    const total = sum(units.map((unit) => unit.instructions));
    let [done, top] = [0, 0];
    for (const unit of units) {
      done += unit.instructions;
      const bottom = Math.round((steps * done) / total) / steps;
      if (bottom > top) paths[unit.layer] += band(core, top, bottom);
      top = bottom;
    }
  }
  return paths.map((d, layer) => svg("path", { d, fill: layerColour(layer) }));
}

// The work fills a core from the bottom, and stops short of the core's number.
function oneLayer(layer) {
  const cores = report.layers[layer].cores.map((id) => coresById.get(id));
  const work = cores.map((core) => core.units.find((unit) => unit.layer === layer)?.instructions ?? 0);
  const most = largest(work) || 1;
  const top = isLabelled ? 0.33 : 0;
  const d = cores.map((core, index) => band(core, top + (0.9 - top) * (1 - work[index] / most), 1)).join("");
  return [svg("path", { d, fill: layerColour(layer) })];
}

function heatMap(scale, cores) {
  return cores.map((core) => svg("path", { d: band(core, 0, 1), fill: heatColour(scale.level(core)) }));
}

function coreTile(core) {
  const [x, y] = corner(core);
  const facts = [counted(core.crossbars, "crossbar"), counted(core.units.length, "layer"), `busy ${percent(HEAT.busy.share(core))}`];
  const title = svg("title", {}, `core ${core.id}: ${facts.join(", ")}`);
  return svg("rect", { "data-core": core.id, x, y, width: SIDE, height: SIDE }, title);
}

// `paintOf(core)` says whether the text lies on "light" or "dark" paint, or on none.
function coreLabels(paintOf) {
  return report.cores.map((core) => {
    const [x, y] = corner(core);
    return svg("text", { x: x + 0.06, y: y + 0.24, class: paintOf(core) }, core.id);
  });
}

function shareLabels({ share }, cores, paintOf) {
  return cores.map((core) => {
    const [x, y] = corner(core);
    const place = { x: x + SIDE / 2, y: y + 0.68 };
    return svg("text", { ...place, class: `share ${paintOf(core)}` }, `${Math.round(100 * share(core))}%`);
  });
}

const tiles = new Map(report.cores.map((core) => [core.id, coreTile(core)]));

function drawMesh() {
  const [width, rows] = report.chip.mesh;
  const columns = (report.pipeline?.chips ?? 1) * (width + 1) - 1;
  // A mesh of one or two cores would otherwise be blown up to fill the page.
  $("#mesh").setAttribute("viewBox", `0 0 ${Math.max(columns, 4)} ${rows}`);
  replace(
    "#mesh",
    svg("path", { id: "ground", d: report.cores.map((core) => band(core, 0, 1)).join("") }),
    svg("g", { id: "paint", "shape-rendering": "crispEdges" }),
    [...tiles.values()],
    svg("g", { id: "traffic" }),
    svg("g", { id: "labels" }),
    svg("g", { id: "outlines" }, stageOutlines()),
    svg("g", { id: "tags" }, stageTags()),
  );
}

function linkCurve({ from, to, carried }, heaviest) {
  const centre = (id) => coresById.get(id).place.map((p) => p + 0.5);
  const [[x0, y0], [x1, y1]] = [centre(from), centre(to)];
  // Bending to one side separates the two directions of a pair.
  const bend = [(x0 + x1) / 2 + (y1 - y0) / 8, (y0 + y1) / 2 - (x1 - x0) / 8];
  const weight = Math.sqrt(carried / heaviest);
  const d = `M${x0},${y0} Q${bend} ${x1},${y1}`;
  return svg("path", { d, "data-link": `${from}-${to}`, "stroke-width": 0.01 + 0.06 * weight, opacity: 0.15 + 0.4 * weight });
}

// Returns a sentence on what was drawn.
function drawTraffic({ layer, core, traffic }) {
  const [links, whose] =
    core != null ? [linksOfCore(core), "this core's"] : layer != null ? [linksOfLayer(layer), "this layer's"] : [allLinks, segments.length ? "all segments'" : "the"];
  const drawn = traffic ? links.heaviest.slice(0, data.most_links_drawn) : [];
  const heaviest = drawn[0]?.carried;
  replace("#traffic", drawn.map((link) => linkCurve(link, heaviest)));
  if (!drawn.length) return "";
  const which = drawn.length < links.count ? `the ${drawn.length} heaviest of ` : "";
  return `Lines are ${which}${whose} ${counted(links.count, "link")}; the thickest carries ${bytes(heaviest)}.`;
}

// Each look gives the `paint`, the `labels`, a `legend` and any colour `bar`.
function heatLook(heat, cores) {
  const scale = heatScale(heat, cores);
  const painted = new Set(cores);
  const paintOf = (core) => (!painted.has(core) ? null : scale.level(core) > 0.65 ? "dark" : "light");
  const labels = () => [...coreLabels(paintOf), ...shareLabels(heat, cores, paintOf)];
  return { paint: heatMap(scale, cores), labels, legend: heat.legend, bar: colourBar(scale) };
}

const oneLayerLook = (layer) => ({
  paint: oneLayer(layer),
  labels: () => coreLabels(() => null),
  legend: "The fuller a core, the more of this layer's instructions it runs.",
});

const allLayersLook = {
  paint: layerStripes(() => true),
  labels: () => coreLabels((core) => (core.units.length ? "light" : null)),
  legend: "Stripes are the layers' shares of a core's instructions, from first (red) to last (violet).",
};

const segmentLook = (segment) => ({
  paint: layerStripes((layer) => segmentOfLayer[layer] === segment),
  labels: () => coreLabels((core) => (core.units.some(({ layer }) => segmentOfLayer[layer] === segment) ? "light" : null)),
  legend: "Stripes are the shares that this segment's layers have of a core's instructions.",
});

function updateMesh(view) {
  const involved = new Set(report.layers[view.layer]?.cores ?? stages[view.stage]?.cores ?? coresOfSegment(view.segment));
  for (const [id, tile] of tiles) tile.classList.toggle("involved", involved.has(id));
  const heat = HEAT[view.colouring];
  const shown = report.cores.filter((core) => (involved.size ? involved.has(core.id) : core.units.length));
  const stripes = view.segment != null ? segmentLook(view.segment) : allLayersLook;
  const look = heat ? heatLook(heat, shown) : view.layer != null ? oneLayerLook(view.layer) : stripes;
  replace("#paint", look.paint);
  $("#traffic").classList.toggle("on-stripes", look === stripes);
  replace("#labels", isLabelled ? look.labels() : []);
  replace("#colour-bar", look.bar ?? []);
  const outlines = stages.length ? "Stages are outlined and numbered, the slowest in red." : "";
  $("#mesh-legend").textContent = [look.legend, drawTraffic(view), outlines].join(" ");
}

