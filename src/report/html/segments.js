// The segments of a model that is larger than the chip: their table, and their rows in the timeline.

const segments = report.segments ?? [];
const segmentIndices = segments.map((_, index) => index);
const segmentOfLayer = segments.flatMap((segment, index) => segment.layers.map(() => index));
const layersOfSegment = (index) => layerIndices.filter((layer) => segmentOfLayer[layer] === index);
const coresOfSegment = (index) => [...new Set(layersOfSegment(index).flatMap((layer) => report.layers[layer].cores))];
const segmentName = (index) => `Segment ${index}`;
const segmentFact = (index) => (index == null ? [] : [["segment", choice("segment", index, segmentName(index))]]);

// Loads and stores stand at both ends of every segment, and say least about it.
function segmentLayers(index) {
  const all = layersOfSegment(index).map((layer) => report.layers[layer]);
  const working = all.filter(({ op }) => op !== "load" && op !== "store");
  const names = (working.length ? working : all).map(({ name }) => shortName(name));
  return names.length > 1 ? `${names[0]} to ${names.at(-1)}` : names[0];
}

function turnBars({ link_ns, program_start_ns, program_ns, run_start_ns, run_ns }) {
  const phases = [
    { name: "programming", start: program_start_ns, length: program_ns },
    { name: "link", start: run_start_ns - link_ns, length: link_ns },
    { name: "running", start: run_start_ns, length: run_ns },
  ];
  const drawn = ({ name, start, length }) =>
    bar(start, start + length, timing.latency_ns, { class: name, title: `${name}: ${duration(length)}` });
  return phases.filter(({ length }) => length > 0).map(drawn);
}

// The row that heads a segment's layers in the timeline.
function segmentRow(index) {
  const track = html("div", { class: "track" }, turnBars(segments[index]));
  return html("div", { class: "span turn", "data-segment": index }, html("span", {}, segmentName(index)), track);
}

function drawSegments() {
  $("#segment-section").hidden = !segments.length;
  const of = (key) => (index) => segments[index][key];
  const when = (index) => html("div", { class: "track" }, turnBars(segments[index]));
  const columns = [
    { title: "segment", value: (index) => index },
    { title: "layers", value: (index) => index, cell: segmentLayers },
    { title: "chip", value: of("chip"), format: count },
    { title: "crossbars", value: of("crossbars"), format: count },
    { title: "programming", value: of("program_ns"), format: duration },
    { title: "running", value: of("run_ns"), format: duration },
    { title: "when", value: (index) => index, cell: when },
  ];
  replace("#segments", sortableTable(columns, segmentIndices, (index) => ({ "data-segment": index })));
}

function segmentDetails(index) {
  const turn = segments[index];
  const facts = [
    ["folder", turn.folder],
    ["chip", count(turn.chip)],
    ["crossbars", `${count(turn.crossbars)}, of which ${count(turn.written_crossbars)} are written`],
    ["programming", `${duration(turn.program_ns)} and ${energy(turn.program_pj)}, for ${bytes(turn.program_bytes)}`],
    ...(turn.link_ns ? [["link", duration(turn.link_ns)]] : []),
    ["running", `${duration(turn.run_ns)}, from ${duration(turn.run_start_ns)}`],
  ];
  const crossbars = { title: "crossbars", value: (layer) => report.layers[layer].crossbars, format: count };
  return [html("h2", {}, segmentName(index)), html("dl", {}, definitions(facts)), layerTable(layersOfSegment(index), crossbars)];
}

