// The lines between cores.

const CROSSINGS = 9;
// A reader who chose a layer or a core has asked for its links.
const CROSSINGS_WHEN_CHOSEN = 20;

const linkEnds = ({ from, to }) => [from, to].map((id) => coresById.get(id).place.map((p) => p + 0.5));

function linkLength(link) {
  const [[x0, y0], [x1, y1]] = linkEnds(link);
  return Math.hypot(x1 - x0, y1 - y0);
}

// Long lines hide more than short ones, so the limit is on their length: `crossings` of the mesh.
function legibleLinks(links, crossings) {
  let room = crossings * Math.sqrt(report.cores.length);
  const firstLeftOut = links.findIndex((link) => (room -= linkLength(link)) < 0);
  return firstLeftOut < 0 ? links : links.slice(0, Math.max(firstLeftOut, 1));
}

// A line, and a dot at its receiving end. Sizes are in pixels, so they suit a mesh of any size.
function linkMarks(link, heaviest) {
  const [[x0, y0], [x1, y1]] = linkEnds(link);
  // Bending to one side separates the two directions of a pair.
  const bend = [(x0 + x1) / 2 + (y1 - y0) / 8, (y0 + y1) / 2 - (x1 - x0) / 8];
  const width = 0.5 + (2.5 * link.carried) / heaviest;
  return [
    svg("path", { d: `M${x0},${y0} Q${bend} ${x1},${y1}`, "data-link": `${link.from}-${link.to}`, "stroke-width": width }),
    svg("line", { x1, y1, x2: x1, y2: y1, "stroke-width": width + 3 }),
  ];
}

function chosenLinks({ layer, stage, core }, scope) {
  if (core != null) return { links: linksOfCores([core], scope), whose: "this core's" };
  if (layer != null) return { links: linksOfLayer(layer), whose: "this layer's" };
  if (stage != null) return { links: linksOfCores(stages[stage].cores, scope), whose: "this stage's" };
  if (scope.segment != null) return { links: scope.links, whose: "this segment's" };
  return { links: scope.links, whose: segments.length ? "all segments'" : "the" };
}

// Returns a sentence on what was drawn.
function drawTraffic(view, scope) {
  const { links, whose } = chosenLinks(view, scope);
  const most = view.traffic ? links.heaviest.slice(0, data.most_links_drawn) : [];
  const legible = legibleLinks(most, (view.layer ?? view.core) == null ? CROSSINGS : CROSSINGS_WHEN_CHOSEN);
  const drawn = view.lighter ? most : legible;
  $("#lighter-links").disabled = legible.length === most.length;
  const heaviest = drawn[0]?.carried;
  replace("#traffic", drawn.flatMap((link) => linkMarks(link, heaviest)));
  if (!drawn.length) return "";
  const all = `${whose} ${counted(links.count, "link")}`;
  const share = percent(sum(drawn.map((link) => link.carried)) / links.bytes);
  const which = drawn.length < links.count ? `the ${drawn.length} heaviest of ${all}, with ${share} of the bytes` : all;
  return `Lines are ${which}. The thickest carries ${bytes(heaviest)}, and a dot marks the receiver.`;
}

