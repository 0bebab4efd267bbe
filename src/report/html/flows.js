// The table of tensors, and the stops that each passes through.

const placeOf = ({ level, buffer }) => (level === buffer ? level : `${level}/${buffer}`);

function stopChip(stop, number) {
  const title = `${count(stop.bytes)} bytes, ${count(stop.noc_bytes)} of them from other cores`;
  const name = html("b", {}, number + placeOf(stop));
  return html("span", { class: "stop", title }, name, stop.bytes ? ` ${bytes(stop.bytes)}` : "");
}

const sourcesOf = (stop) => stop.from ?? [];
const routeOf = (stop) => [stop.via ?? []].flat().join(", ");

// A stop that only the one before it feeds continues that one's line. Any other starts a branch,
// which names its sources by number. A flow that records no sources is just a row of stops.
function flowLines(flow) {
  const isLinked = flow.some((stop) => sourcesOf(stop).length);
  const continues = (stop, index) => (isLinked ? String(sourcesOf(stop)) === String(index - 1) : index > 0);
  const branches = flow.some((stop, index) => index > 0 && !continues(stop, index));
  const number = (index) => (branches ? `${index + 1} ` : "");
  const lines = [];
  flow.forEach((stop, index) => {
    const [from, via] = [sourcesOf(stop), routeOf(stop)];
    if (!continues(stop, index)) {
      const sources = from.map((source) => number(source) + placeOf(flow[source])).join(" + ");
      lines.push(sources ? [html("span", { class: "source" }, `↳ ${sources}`)] : []);
    }
    if (from.length || via) lines.at(-1).push(html("span", { class: "via" }, `${via} →`.trim()));
    lines.at(-1).push(stopChip(stop, number(index)));
  });
  return lines.map((line) => html("div", { class: "flow" }, line));
}

function drawTensors() {
  const total = (key) => (tensor) => sum(tensor.flow.map((stop) => stop[key]));
  const size = { title: "size", value: (tensor) => tensor.bytes, format: bytes };
  const label = ({ layer, name }) => [swatch(layer), html("span", { title: name }, shortName(name))];
  const columns = [
    { title: "tensor", value: (tensor) => tensor.name, cell: label },
    ...(report.tensors.some(size.value) ? [size] : []),
    { title: "bytes moved", value: total("bytes"), format: bytes },
    { title: "between cores", value: total("noc_bytes"), format: bytes },
    { title: "flow", value: (tensor) => tensor.flow.length, cell: (tensor) => flowLines(tensor.flow) },
  ];
  replace("#tensors", sortableTable(columns, report.tensors, (tensor) => ({ "data-layer": tensor.layer })));
}

