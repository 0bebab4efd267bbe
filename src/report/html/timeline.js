// When each layer runs.

function trackRow(layer, label, bars) {
  const attributes = { class: "span", "data-layer": layer, title: report.layers[layer].name };
  return html("div", attributes, html("span", {}, label), html("div", { class: "track" }, bars));
}

function axisRow(ticks, whole, format) {
  const label = (tick) => html("span", { style: `left:${(100 * tick) / whole}%` }, format(tick));
  return html("div", { class: "span axis" }, html("span"), html("div", { class: "track" }, ticks.map(label)));
}

function drawTimeline(scope) {
  const whole = scope.latency_ns;
  const layerRow = (index) => {
    const { start_ns, end_ns, critical } = layerTime(index, scope);
    const title = `${duration(start_ns)} to ${duration(end_ns)}`;
    return trackRow(index, shortName(report.layers[index].name), [
      bar(start_ns, end_ns, whole, { colour: layerColour(index), title }),
      ...critical.map(([start, end]) => bar(start, end, whole, { class: "critical" })),
    ]);
  };
  const layerRows = (layers) => layers.filter((index) => timing.layers[index]).map(layerRow);
  const withLayers = (segment) => [segmentRow(segment), ...layerRows(layersOfSegment(segment))];
  const rows = segments.length && scope === wholeRun ? segmentIndices.flatMap(withLayers) : layerRows(scope.layers);
  // A label stands to the right of its tick, so none may be near the end.
  replace("#timeline", axisRow(linearTicks(0, 0.9 * whole, { most: 7 }), whole, duration), rows);
}

