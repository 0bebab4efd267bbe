// The panel that describes the chosen layer, stage, core or segment.

const MOST_CROSSBARS_DRAWN = 1024;
const MOST_LAYERS_RANKED = 6;

const stageFact = (stage) => (stage < 0 ? [] : [["stage", choice("stage", stage, stageName(stage))]]);

function linkTable({ count: all, heaviest }) {
  if (!all) return [];
  const end = (title) => ({ title, value: (link) => link[title], cell: (link) => choice("core", link[title], `core ${link[title]}`) });
  const columns = [end("from"), end("to"), { title: "bytes", value: (link) => link.carried, format: count }];
  return [
    html("h3", {}, heaviest.length < all ? `The ${heaviest.length} heaviest of ${count(all)} links` : "Links"),
    html("div", { class: "links scroll" }, sortableTable(columns, heaviest, () => ({ tabindex: null }))),
  ];
}

function layerDetails(index, scope) {
  const layer = report.layers[index];
  const time = layerTime(index, scope);
  const facts = [
    ["operation", layer.unfolding ? `${layer.op}, ${layer.unfolding}` : layer.op],
    ...(layer.onnx_nodes.length ? [["ONNX nodes", layer.onnx_nodes.join(", ")]] : []),
    ["copies", count(layer.replicas)],
    ["crossbars", count(layer.crossbars)],
    ["cores", ranges(layer.cores)],
    ...stageFact(stageOfLayer(index)),
    ...segmentFact(segmentOfLayer[index]),
    ["instructions", count(layer.instructions)],
    ["program bytes", count(layer.instructions * data.record_bytes)],
  ];
  if (time) {
    facts.push(["runs", `from ${duration(time.start_ns)} to ${duration(time.end_ns)} ${scopeTag(scope)}`.trim()]);
    const cause = time.cause ? `, mostly ${time.cause}` : "";
    facts.push(["critical path", `${duration(time.critical_ns)} (${percent(time.share)})${cause}`]);
  }
  const links = linksOfLayer(index);
  if (links.count) facts.push(["traffic", `${bytes(links.bytes)} over ${counted(links.count, "link")}`]);
  return [html("h2", {}, layerLabel(index)), html("dl", {}, definitions(facts)), ...linkTable(links)];
}

function stageDetails(index) {
  const { layers, cores, time_ns } = stages[index];
  const facts = [
    ["time", `${duration(time_ns)} a sample${index === slowestStage ? ", the longest of all stages" : ""}`],
    ["cores", ranges(cores)],
  ];
  const own = layerIndices.slice(layers.start, layers.end);
  const instructions = { title: "instructions", value: (layer) => report.layers[layer].instructions, format: count };
  return [html("h2", {}, stageName(index)), html("dl", {}, definitions(facts)), layerTable(own, instructions)];
}

function layerTable(layers, column) {
  return sortableTable([layerColumn, column], layers, (layer) => ({ "data-layer": layer }));
}

function crossbarMap(units) {
  const used = units.flatMap(({ layer, crossbars }) => {
    const style = `background:${layerColour(layer)}`;
    const attributes = { "data-layer": layer, title: report.layers[layer].name, style };
    return Array.from({ length: crossbars }, () => html("i", attributes));
  });
  const free = Math.min(report.chip.crossbars_per_core, MOST_CROSSBARS_DRAWN) - used.length;
  return html("div", { class: "crossbars" }, used, Array.from({ length: free }, () => html("i")));
}

// Each segment fills the crossbars anew.
function crossbarMaps(core) {
  if (!segments.length) return [crossbarMap(core.units)];
  const own = Map.groupBy(core.units.filter((unit) => unit.crossbars), (unit) => segmentOfLayer[unit.layer]);
  return [...own].flatMap(([segment, units]) => [html("div", { class: "owner", "data-segment": segment }, segmentName(segment)), crossbarMap(units)]);
}

// Buffers overlap, so each has a row of its own.
function scratchpadMap(core) {
  const bufferRow = (layer, { name, address, size }) => {
    const title = `${name}: ${count(size)} bytes from address ${count(address)}`;
    const look = { colour: layerColour(layer), class: "buffer", title };
    return trackRow(layer, `${name}, ${bytes(size)}`, bar(address, address + size, core.local_bytes, look));
  };
  const rows = core.units.filter((unit) => unit.buffers.length).flatMap(({ layer, buffers }) => [
    html("div", { class: "owner", "data-layer": layer }, layerLabel(layer)),
    ...buffers.map((buffer) => bufferRow(layer, buffer)),
  ]);
  return html("div", { class: "scratchpad scroll" }, axisRow([0, core.local_bytes], core.local_bytes, bytes), rows);
}

function coreDetails(id, chosenScope) {
  const scope = chosenScope.coresById.has(id) ? chosenScope : wholeRun;
  const core = scope.coresById.get(id);
  const links = linksOfCores([id], scope);
  const moved = (end) => sum(links.heaviest.filter((link) => link[end] === id).map((link) => link.carried));
  const facts = [
    ["position", `column ${core.position[0]}, row ${core.position[1]}`],
    ...(report.pipeline?.chips > 1 ? [["chip", `${chipOfCore(core)}, as its core ${id % report.chip.cores}`]] : []),
    ...stageFact(stageOfCore(id)),
    ["crossbars", `${count(core.crossbars)} of ${count(report.chip.crossbars_per_core)}`],
    ["scratchpad", `${count(core.local_bytes)} of ${count(report.chip.local_bytes)} bytes`],
    ...stateFact(core),
    ["instructions", count(instructionsOf(core))],
    ["traffic", `${bytes(moved("from"))} sent, ${bytes(moved("to"))} received`],
    ["busy", `${core.busy.map(([unit, share]) => `${unit} ${percent(share)}`).join(", ")} (shares of ${periodName(scope)})`],
  ];
  const heading = [html("h2", {}, `Core ${id}`, scope.segment == null ? "" : ` in segment ${scope.segment}`), html("dl", {}, definitions(facts))];
  if (!core.units.length) return heading;
  const columns = [
    { ...layerColumn, value: (unit) => unit.layer, cell: (unit) => layerLabel(unit.layer) },
    { title: "crossbars", value: (unit) => unit.crossbars, format: count },
    { title: "instructions", value: (unit) => unit.instructions, format: count },
  ];
  return [
    ...heading,
    html("h3", {}, "Crossbars"),
    ...crossbarMaps(core),
    ...linkTable(links),
    html("h3", {}, "Scratchpad addresses (buffers that overlap are live at different times)"),
    scratchpadMap(core),
    html("h3", {}, "Layers"),
    sortableTable(columns, core.units, (unit) => ({ "data-layer": unit.layer })),
  ];
}

function criticalPath(scope) {
  const share = { title: "share", value: (layer) => layerTime(layer, scope).share, format: percent };
  const bounds = scope.report.timing.bounds.toSorted((a, b) => b.latency_ns - a.latency_ns);
  const bound = ({ name, latency_ns, assumes }) => html("details", {}, html("summary", {}, `${name}: ${duration(latency_ns)}`), html("p", { class: "hint" }, `Assumes: ${assumes}.`));
  return [
    html("h3", {}, "Critical path, by layer"),
    layerTable(byCriticalTime(scope).slice(0, MOST_LAYERS_RANKED), share),
    html("h3", {}, "Critical path, by cause"),
    html("dl", { class: "causes" }, definitions(scope.causes.map(([cause, ns]) => [cause, duration(ns)]))),
    html("h3", {}, "Lower bounds on the latency"),
    ...bounds.map(bound),
  ];
}

const overview = () => [
  html("h2", {}, "What takes the time"),
  html("p", { class: "hint" }, "Click a core, or a layer anywhere on the page, to see it here."),
  ...criticalPath(wholeRun),
];

const PANELS = { layer: layerDetails, stage: stageDetails, core: coreDetails, segment: segmentDetails };

function updateDetails(view, scope) {
  const chosen = Object.keys(PANELS).filter((kind) => view[kind] != null);
  for (const [kind, details] of Object.entries(PANELS)) {
    replace(`#${kind}-details`, chosen.includes(kind) ? details(view[kind], scope) : []);
  }
  replace("#overview", chosen.length ? [] : overview());
  $("#details").classList.toggle("in-use", chosen.length > 0);
  $("#details").scrollTop = 0;
}

