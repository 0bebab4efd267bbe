// The segments of a model that is larger than the chip: their table, and their rows in the timeline.

const coresOfSegment = (index) => [...new Set(layersOfSegment(index).flatMap((layer) => report.layers[layer].cores))];
const segmentName = (index) => `Segment ${index}`;
const segmentFact = (index) => (index == null ? [] : [["segment", choice("segment", index, segmentName(index))]]);
const scopeTag = ({ segment }) => (segment == null ? "" : `of segment ${segment}`);

// A segment that has its chip to itself can overlap its samples, and then keeps a pace of its own.
function segmentTime(index) {
  const { chip, program_ns, run_ns } = segments[index];
  if (report.objective !== "throughput") return program_ns + run_ns;
  const isAlone = segments.filter((other) => other.chip === chip).length === 1;
  return isAlone ? report.pipeline.chip_interval_ns[chip] : (program_ns + run_ns) / report.pipeline.batch;
}

const segmentTimes = segmentIndices.map(segmentTime);
const slowestSegment = segmentTimes.indexOf(largest(segmentTimes));
const SEGMENT_TIME = report.objective === "throughput" ? "time a sample" : "time";

// Loads and stores stand at both ends of every segment, and say least about it.
function segmentLayers(index) {
  const all = layersOfSegment(index).map((layer) => report.layers[layer]);
  const working = all.filter(({ op }) => op !== "load" && op !== "store");
  const names = (working.length ? working : all).map(({ name }) => shortName(name));
  return names.length > 1 ? `${names[0]} to ${names.at(-1)}` : names[0];
}

function segmentHeadline() {
  const { program_ns, run_ns } = segments[slowestSegment];
  const time = segmentTimes[slowestSegment];
  const programming = program_ns ? `, ${percent(program_ns / (program_ns + run_ns))} of it for programming` : "";
  return [
    choice("segment", slowestSegment, segmentName(slowestSegment)),
    ` (${segmentLayers(slowestSegment)}) is the slowest of ${segments.length}:`,
    ` it takes ${duration(time)}${report.objective === "throughput" ? " a sample" : ""}${programming}.`,
  ];
}

function turnBars({ link_ns, program_start_ns, program_ns, run_start_ns, run_ns }) {
  const phases = [
    { name: "programming", start: program_start_ns, length: program_ns },
    { name: "link", start: run_start_ns - link_ns, length: link_ns },
    { name: "running", start: run_start_ns, length: run_ns },
  ];
  const drawn = ({ name, start, length }) =>
    bar(start, start + length, wholeRun.latency_ns, { class: name, title: `${name}: ${duration(length)}` });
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
    { title: "layers", value: (index) => index, cell: (index) => breakable(segmentLayers(index)), wraps: true },
    { title: "chip", value: of("chip"), format: count },
    { title: "crossbars", value: of("crossbars"), format: count },
    { title: "programming", value: of("program_ns"), format: duration },
    { title: "running", value: of("run_ns"), format: duration },
    { title: SEGMENT_TIME, value: (index) => segmentTimes[index], format: duration },
    { title: "when", value: (index) => index, cell: when },
  ];
  replace("#segments", sortableTable(columns, segmentIndices, (index) => ({ "data-segment": index, class: index === slowestSegment ? "slowest" : null })));
}

function segmentDetails(index) {
  const turn = segments[index];
  const scope = scopeOf(index);
  const own = ["latency", "energy", "traffic", "used"].map((name) => scope.facts.find(([term]) => term === name));
  const facts = [
    ["folder", turn.folder],
    ["chip", count(turn.chip)],
    ["crossbars", `${count(turn.crossbars)}, of which ${count(turn.written_crossbars)} are written`],
    ["programming", `${duration(turn.program_ns)} and ${energy(turn.program_pj)}, for ${bytes(turn.program_bytes)}`],
    ...(turn.link_ns ? [["link", duration(turn.link_ns)]] : []),
    ["running", `${duration(turn.run_ns)}, from ${duration(turn.run_start_ns)}`],
  ];
  if (index === slowestSegment) facts.push([SEGMENT_TIME, `${duration(segmentTimes[index])}, the longest of all segments`]);
  return [
    html("h2", {}, segmentName(index)),
    html("dl", {}, definitions(facts)),
    html("h3", {}, "One sample, once the crossbars are programmed"),
    html("dl", {}, definitions(own)),
    ...criticalPath(scope),
  ];
}

