// The table of tensors, and the stops that each passes through.

const placeOf = ({ level, buffer }) => (level === buffer ? level : `${level}/${buffer}`);

const layersOfFlow = ({ flow, layer }) => new Set([layer, ...flow.flatMap((stop) => stop.layer ?? [])]);

function stopChip(stop, number) {
  const title = `${count(stop.bytes)} bytes, ${count(stop.noc_bytes)} of them from other cores`;
  const name = html("b", {}, number + placeOf(stop));
  return html("span", { class: "stop", title }, name, stop.bytes ? ` ${bytes(stop.bytes)}` : "");
}

const sourcesOf = (stop) => stop.from ?? [];
const routeOf = (stop) => [stop.via ?? []].flat().join(", ");

// A stop that only the one before it feeds continues that one's line. Any other starts a branch,
// which names its sources by number. Where the data enters a layer that reads it, that is named.
// A flow that records no sources is just a row of stops.
function flowLines({ flow, layer }) {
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
    const entersReader = stop.layer != null && stop.layer !== layer && from.every((source) => flow[source].layer !== stop.layer);
    const chip = stopChip(stop, number(index));
    lines.at(-1).push(entersReader ? html("span", { class: "reader" }, choice("layer", stop.layer, layerLabel(stop.layer)), chip) : chip);
  });
  return lines.map((line) => html("div", { class: "flow" }, line));
}

function searchText(tensor) {
  const layers = [...layersOfFlow(tensor)].map((layer) => report.layers[layer]?.name);
  const stops = tensor.flow.flatMap((stop) => [placeOf(stop), routeOf(stop)]);
  return [tensor.name, ...layers, ...stops].join(" ").toLowerCase();
}

function drawTensors() {
  const total = (key) => (tensor) => sum(tensor.flow.map((stop) => stop[key]));
  const size = { title: "size", value: (tensor) => tensor.bytes, format: bytes };
  const columns = [
    { title: "tensor", value: (tensor) => tensor.name, cell: ({ layer, name }) => [swatch(layer), ...breakable(name)], wraps: true },
    ...(report.tensors.some(size.value) ? [size] : []),
    { title: "bytes moved", value: total("bytes"), format: bytes },
    { title: "between cores", value: total("noc_bytes"), format: bytes },
    { title: "flow", value: (tensor) => tensor.flow.length, cell: flowLines },
  ];
  replace("#tensors", sortableTable(columns, report.tensors, (tensor) => ({ "data-layer": tensor.layer })));
  const nodes = $("#tensors tbody").children;
  return report.tensors.map((tensor, index) => ({ node: nodes[index], tensor, text: searchText(tensor) }));
}

// `rows` are those that `drawTensors` gave. A row must have every word of the filter.
function filterTensors(rows, view) {
  const words = view.flows.toLowerCase().split(/\s+/);
  const isShown = ({ tensor, text }) =>
    words.every((word) => text.includes(word)) &&
    (view.segment == null || segmentOfLayer[tensor.layer] === view.segment) &&
    (!view.own || view.layer == null || layersOfFlow(tensor).has(view.layer));
  for (const row of rows) row.node.hidden = !isShown(row);
  const shown = rows.filter(({ node }) => !node.hidden).length;
  replace("#flow-count", shown < rows.length ? `${count(shown)} of ${counted(rows.length, "tensor")}` : "");
}

