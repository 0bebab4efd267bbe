// The stages of a mapping in which samples overlap: their outlines, their times, and the slowest.

const stageIndices = stages.map((_, index) => index);
const slowestTime = largest(stages.map((stage) => stage.time_ns));
const slowestStage = stages.findIndex((stage) => stage.time_ns === slowestTime);
const stageName = (index) => `Stage ${index + 1}`;
const stageOfLayer = (layer) => stages.findIndex(({ layers }) => layers.start <= layer && layer < layers.end);
const stageOfCore = (id) => stages.findIndex(({ cores }) => cores.includes(id));
const stageAttributes = (index) => ({ "data-stage": index, class: index === slowestStage ? "slowest" : null });

function stageLayers({ layers }) {
  const [first, last] = [layers.start, layers.end - 1].map((layer) => shortName(report.layers[layer].name));
  return layers.end - layers.start > 1 ? `${first} to ${last}` : first;
}

function stageHeadline() {
  if (!stages.length) return [];
  const interval = report.timing.interval_ns;
  const lost = interval - slowestTime;
  const role = lost < slowestTime ? "sets the interval" : "is the slowest, but waiting sets the interval";
  return [
    choice("stage", slowestStage, stageName(slowestStage)),
    ` of ${stages.length} (${stageLayers(stages[slowestStage])}) ${role}:`,
    ` alone it takes ${duration(slowestTime)} a sample, and the whole chip ${duration(interval)}.`,
    lost > interval / 100 ? " For the difference, stages wait for one another or for global memory." : "",
  ];
}

// An outline runs just inside its cores' squares, so that those of neighbours do not coincide.
const INSET = 0.035;
const SIDES = [
  { out: [0, -1], along: [1, 0] },
  { out: [0, 1], along: [1, 0] },
  { out: [-1, 0], along: [0, 1] },
  { out: [1, 0], along: [0, 1] },
];

const moved = (from, step, times = 1) => from.map((value, axis) => value + times * step[axis]);
const stagePositions = (index) => stages[index].cores.map((id) => coresById.get(id).position);

function outline(positions) {
  const own = new Set(positions.map(String));
  const has = (position) => own.has(String(position));
  const edge = (position, { out, along }) => {
    if (has(moved(position, out))) return "";
    const middle = moved(moved(position, [0.5, 0.5]), out, 0.5 - INSET);
    const end = (way) => {
      const next = moved(position, along, way);
      const turnsOut = has(moved(next, out));
      const reach = has(next) ? 0.5 + (turnsOut ? INSET : 0) : 0.5 - INSET;
      return moved(middle, along, way * reach);
    };
    return `M${end(-1)}L${end(1)}`;
  };
  return positions.flatMap((position) => SIDES.map((side) => edge(position, side))).join("");
}

function stageOutlines() {
  return stageIndices.map((index) => svg("path", { d: outline(stagePositions(index)), ...stageAttributes(index) }));
}

// The first position of each group that touches no other.
function patches(positions) {
  const unseen = new Set(positions.map(String));
  return positions.filter((first) => {
    const patch = unseen.delete(String(first)) ? [first] : [];
    for (const position of patch) {
      patch.push(...SIDES.map(({ out }) => moved(position, out)).filter((next) => unseen.delete(String(next))));
    }
    return patch.length > 0;
  });
}

// A number in the top right corner of a core, of one size whatever the mesh's.
function stageTag(index, [column, row]) {
  const radius = Math.max(...report.chip.mesh, 8) / 57;
  const [x, y] = [column + Math.max(1 - radius, radius), row + radius];
  const title = svg("title", {}, `${stageName(index)}: ${duration(stages[index].time_ns)}`);
  const number = svg("text", { x, y, "font-size": 1.2 * radius }, index + 1);
  return svg("g", stageAttributes(index), title, svg("circle", { cx: x, cy: y, r: radius }), number);
}

function stageTags() {
  return stageIndices.flatMap((index) => patches(stagePositions(index)).map((first) => stageTag(index, first)));
}

function drawStages() {
  $("#stage-section").hidden = !stages.length;
  const of = (read) => (index) => read(stages[index]);
  const timeBar = (index) => html("div", { class: "track" }, bar(0, stages[index].time_ns, slowestTime, {}));
  const columns = [
    { title: "stage", value: (index) => index + 1 },
    { title: "layers", value: (index) => index, cell: of((stage) => breakable(stageLayers(stage))), wraps: true },
    { title: "cores", value: of((stage) => stage.cores.length), format: count },
    { title: "time", value: of((stage) => stage.time_ns), format: duration },
    { title: "against the slowest", value: of((stage) => Math.round(stage.time_ns)), cell: timeBar },
  ];
  replace("#stages", sortableTable(columns, stageIndices, stageAttributes));
}

