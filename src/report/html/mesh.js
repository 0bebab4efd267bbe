// The mesh of cores.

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
function layerStripes(cores) {
  const steps = Math.ceil(400 / report.chip.mesh[1]);
  const paths = report.layers.map(() => "");
  for (const core of cores) {
    const total = sum(core.units.map((unit) => unit.instructions));
    let [done, top] = [0, 0];
    for (const unit of core.units) {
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
  return svg("rect", { "data-core": core.id, x, y, width: SIDE, height: SIDE }, svg("title"));
}

// A core on another chip has no part in a segment.
function coreTooltip(id, scope) {
  const core = scope.coresById.get(id);
  if (!core) return `core ${id}`;
  const busy = `busy for ${percent(HEAT.busy.share(core))} of ${periodName(scope)}`;
  return `core ${id}: ${counted(core.crossbars, "crossbar")}, ${counted(core.units.length, "layer")}, ${busy}`;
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
    const place = { x: x + SIDE / 2, y: y + 0.78 };
    return svg("text", { ...place, class: `share ${paintOf(core)}` }, `${Math.round(100 * share(core))}%`);
  });
}

const tiles = new Map(report.cores.map((core) => [core.id, coreTile(core)]));

function drawMesh() {
  const [width, rows] = report.chip.mesh;
  const columns = (report.pipeline?.chips ?? 1) * (width + 1) - 1;
  // A mesh of one or two cores would otherwise be blown up to fill the page.
  const shown = Math.max(columns, 5);
  $("#mesh").setAttribute("viewBox", `${(columns - shown) / 2} 0 ${shown} ${rows}`);
  replace(
    "#mesh",
    svg("path", { id: "ground", d: report.cores.map((core) => band(core, 0, 1)).join("") }),
    svg("g", { id: "paint", "shape-rendering": "crispEdges" }),
    [...tiles.values()],
    svg("g", { id: "ring" }),
    svg("g", { id: "traffic" }),
    svg("g", { id: "labels" }),
    svg("g", { id: "outlines" }, stageOutlines()),
    svg("g", { id: "tags" }, stageTags()),
  );
}

// Each look gives the `paint`, the `labels`, a `legend` and any colour `bar`.
function heatLook(heat, cores, scope) {
  const scale = heatScale(heat, cores);
  const levels = new Map(cores.map((core) => [core.id, scale.level(core)]));
  const paintOf = ({ id }) => (!levels.has(id) ? null : levels.get(id) > 0.65 ? "dark" : "light");
  const labels = () => [...coreLabels(paintOf), ...shareLabels(heat, cores, paintOf)];
  return { paint: heatMap(scale, cores), labels, legend: heat.legend(scope), bar: colourBar(scale) };
}

const oneLayerLook = (layer) => ({
  paint: oneLayer(layer),
  labels: () => coreLabels(() => null),
  legend: "The fuller a core, the more of this layer's instructions it runs.",
});

function stripesLook(cores) {
  const painted = new Set(cores.map((core) => core.id));
  return {
    paint: layerStripes(cores),
    labels: () => coreLabels(({ id }) => (painted.has(id) ? "light" : null)),
    legend: "Stripes are the layers' shares of a core's instructions, from first (red) to last (violet).",
    isPainted: true,
  };
}

function updateMesh(view) {
  const scope = scopeOf(segmentOnMesh(view));
  const involved = new Set(report.layers[view.layer]?.cores ?? stages[view.stage]?.cores ?? coresOfSegment(view.segment));
  for (const [id, tile] of tiles) {
    tile.classList.toggle("involved", involved.has(id));
    tile.firstChild.textContent = coreTooltip(id, scope);
  }
  const heat = HEAT[view.colouring];
  const shown = scope.cores.filter((core) => (involved.size ? involved.has(core.id) : core.units.length));
  const look = heat ? heatLook(heat, shown, scope) : view.layer != null ? oneLayerLook(view.layer) : stripesLook(shown);
  replace("#paint", look.paint);
  const ring = () => svg("path", { d: band(coresById.get(view.core), 0, 1) });
  replace("#ring", view.core == null ? [] : [ring(), ring()]);
  $("#traffic").classList.toggle("on-stripes", Boolean(look.isPainted));
  replace("#labels", isLabelled ? look.labels() : []);
  replace("#colour-bar", look.bar ?? []);
  replace("#mesh-scope", scopeTag(scope));
  const outlines = stages.length ? "Stages are outlined and numbered, the slowest in red." : "";
  $("#mesh-legend").textContent = [look.legend, drawTraffic(view, scope), outlines].join(" ");
}

