// The headlines, the tables of layers and programs, and the selection that every view shares.

function headline() {
  const [layer] = byCriticalTime(wholeRun);
  if (layer == null) return [wholeRun.verdict];
  const time = layerTime(layer, wholeRun);
  const [cause, ns] = wholeRun.causes[0];
  return [
    "Layer ",
    choice("layer", layer, report.layers[layer].name),
    ` has the largest share of the critical path: ${percent(time.share)}, mostly ${time.cause}.`,
    ` Over all layers, the largest cause is ${cause}: ${percent(ns / wholeRun.latency_ns)}.`,
  ];
}

function drawLayers(scope) {
  const of = (read) => (index) => read(report.layers[index]);
  const timed = (key) => (index) => layerTime(index, scope)?.[key];
  const operation = ({ op, unfolding }) => [op, " ", html("small", {}, unfolding ?? "")];
  const columns = [
    layerColumn,
    { title: "op", value: of((layer) => `${layer.op} ${layer.unfolding}`), cell: of(operation) },
    { title: "critical", value: timed("critical_ns"), format: duration },
    { title: "start", value: timed("start_ns"), format: duration },
    { title: "end", value: timed("end_ns"), format: duration },
    { title: "copies", value: of((layer) => layer.replicas), format: count },
    { title: "crossbars", value: of((layer) => layer.crossbars), format: count },
    { title: "cores", value: of((layer) => layer.cores.length), format: count },
    { title: "instructions", value: of((layer) => layer.instructions), format: count },
    { title: "energy", value: of((layer) => layer.energy_pj), format: energy },
  ];
  replace("#layers", sortableTable(columns, scope.layers, (index) => ({ "data-layer": index })));
}

function drawPrograms(scope) {
  const used = new Set(scope.cores.flatMap((core) => Object.keys(core.instructions)));
  const totals = new Map([...used].map((opcode) => [opcode, sum(scope.cores.map((core) => core.instructions[opcode] ?? 0))]));
  // Where there is no room for all, the rarest are out of sight.
  const opcodes = [...used].sort((a, b) => totals.get(b) - totals.get(a));
  const programsOf = (core) => scope.report.segments?.filter(({ chip }) => chip === chipOfCore(core)).length || 1;
  const fileBytes = (core) => data.header_bytes * programsOf(core) + instructionsOf(core) * data.record_bytes;
  const columns = [
    { title: "core", value: (core) => core.id },
    { title: "instructions", value: instructionsOf, format: count },
    { title: "program bytes", value: fileBytes, format: count },
    ...opcodes.map((title) => ({ title, value: (core) => core.instructions[title], format: count })),
  ];
  replace("#programs", sortableTable(columns, scope.cores, (core) => ({ "data-core": core.id })));
  const { cells, stored } = scope.report.kernels ?? {};
  replace("#kernels", cells ? `The compute kernels' grids store ${count(stored)} of their ${count(cells)} cells.` : "");
}

// The latest click on a layer, a stage or a core takes the place of the one before. A segment is
// their setting, and stays chosen for as long as they lie in it.
function choose(view, kind, number) {
  const none = { layer: null, stage: null, core: null };
  if (kind === "segment") {
    const isLatest = Object.keys(none).every((other) => view[other] == null);
    return { ...none, ...(isLatest ? toggle(view, kind, number) : { segment: number }) };
  }
  const setting = kind === "core" ? segmentOnMesh(view) : view.segment;
  const liesInIt = kind === "core" ? scopeOf(setting).coresById.has(number) : segmentOfLayer[number] === setting;
  return { ...none, ...toggle(view, kind, number), segment: liesInIt ? setting : null };
}

function draw(view, changed) {
  const hasChanged = (...keys) => keys.some((key) => changed.has(key));
  const kinds = Object.keys(PANELS);
  const scope = scopeOf(view.segment);
  if (hasChanged("segment")) {
    for (const drawPart of [drawTimeline, drawLayers, drawComponents, drawPrograms]) drawPart(scope);
    for (const tag of document.querySelectorAll(".scope")) tag.textContent = scopeTag(scope);
    replace("#header-scope", view.segment == null ? "" : "the whole run");
  }
  if (hasChanged(...kinds, "colouring", "traffic", "lighter")) updateMesh(view);
  if (hasChanged(...kinds)) updateDetails(view, scope);
  if (hasChanged("flows", "own", "layer", "segment")) filterTensors(tensorRows, view);
  for (const kind of kinds) markChosen(kind, view[kind]);
  if (hasChanged("layer")) ["#timeline", "#layers", "#state", "#tensors"].map($).forEach(reveal);
  if (hasChanged("stage")) reveal($("#stages"));
  if (hasChanged("segment")) reveal($("#segments"));
  if (hasChanged("core")) reveal($("#programs"));
}

setTitle(report.model);
replace("#facts", definitions(wholeRun.facts));
replace("#verdict", headline());
replace("#slowest", segments.length ? segmentHeadline() : stageHeadline());
drawMesh();
drawStages();
drawSegments();
drawState();
const tensorRows = drawTensors();

const exists = { layer: (n) => n in report.layers, stage: (n) => n in stages, segment: (n) => n in segments, core: (id) => coresById.has(id) };
const changeView = keepView(exists, draw, choose);
$("#clear").onclick = () => changeView({ layer: null, stage: null, segment: null, core: null });
