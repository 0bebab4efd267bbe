// A scatter plot. Its look is in attributes, so that it can be saved as it stands; the page's
// style sheet only adapts the colours to a dark page.

// The legend grows upwards from the frame's top.
const FRAME = { width: 900, height: 470, left: 95, right: 870, top: 0, bottom: 415 };
const LEGEND_LINE = 20;
const INK = { text: "#1c2330", grid: "#dfe3ea", paper: "#fff", plain: "#7b8596" };
const SERIES_COLOURS = ["#3b7ddd", "#e07b18", "#1f9e74", "#c05fb5", "#a68b00", "#2aa3bd"];
// Values that differ by this factor crowd into a corner of a linear axis.
const WIDE_SPAN = 10;

function linearTicks(low, high) {
  const span = high - low || high || 1;
  const power = 10 ** Math.floor(Math.log10(span / 5));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power * 6 >= span);
  const first = Math.max(0, Math.ceil(low / step) - 1);
  return Array.from({ length: Math.floor(high / step) + 2 - first }, (_, index) => (first + index) * step);
}

function logarithmicTicks(low, high) {
  const [first, last] = [Math.floor(Math.log10(low)) - 1, Math.ceil(Math.log10(high)) + 1];
  const factors = high / low > 1000 ? [1] : [1, 2, 5];
  const decades = Array.from({ length: last - first + 1 }, (_, index) => 10 ** (first + index));
  const ticks = decades.flatMap((decade) => factors.map((factor) => factor * decade));
  return ticks.slice(ticks.findLastIndex((tick) => tick < low), ticks.findIndex((tick) => tick > high) + 1);
}

// Round ticks around a measure's values, and where a value lies between two pixels.
function axis(measure, rows, scale, from, to) {
  const values = rows.map(measure.value);
  const [low, high] = [smallest(values), largest(values)];
  const isLogarithmic = low > 0 && (scale === "auto" ? high / low >= WIDE_SPAN : scale === "log");
  const ticks = (isLogarithmic ? logarithmicTicks : linearTicks)(low, high);
  const warp = isLogarithmic ? Math.log : Number;
  const [start, end] = [ticks[0], ticks.at(-1)].map((tick) => warp(tick));
  return {
    ticks,
    format: measure.format,
    title: isLogarithmic ? `${measure.title} (logarithmic)` : measure.title,
    place: (value) => from + ((to - from) * (warp(value) - start)) / (end - start),
  };
}

// The rows that no other beats in both measures, from the best across to the best up.
function frontOf(rows, across, up) {
  const cost = (measure, row) => (measure.moreIsBetter ? -1 : 1) * measure.value(row);
  const order = (a, b) => cost(across, a) - cost(across, b) || cost(up, a) - cost(up, b);
  const front = [];
  for (const row of rows.toSorted(order)) {
    const last = front.at(-1);
    if (!last || cost(up, row) < cost(up, last) || order(row, last) === 0) front.push(row);
  }
  return front;
}

// The line runs on to the frame's worst edges, so that a front of one point shows too.
function staircase(centres, across, up) {
  const start = `M${centres[0].cx},${up.moreIsBetter ? FRAME.bottom : FRAME.top}`;
  const steps = centres.map(({ cx, cy }) => `H${cx}V${cy}`).join("");
  return `${start}${steps}H${across.moreIsBetter ? FRAME.left : FRAME.right}`;
}

const label = (text, attributes) => svg("text", { fill: INK.text, ...attributes }, text);

function axes(x, y) {
  const { left, right, top, bottom } = FRAME;
  const line = (ends) => svg("line", { stroke: INK.grid, ...ends });
  const title = { class: "title", "text-anchor": "middle", "font-weight": 600 };
  return [
    ...x.ticks.flatMap((tick) => [
      line({ x1: x.place(tick), x2: x.place(tick), y1: top, y2: bottom }),
      label(x.format(tick), { x: x.place(tick), y: bottom + 18, "text-anchor": "middle" }),
    ]),
    ...y.ticks.flatMap((tick) => [
      line({ x1: left, x2: right, y1: y.place(tick), y2: y.place(tick) }),
      label(y.format(tick), { x: left - 8, y: y.place(tick) + 4, "text-anchor": "end" }),
    ]),
    label(x.title, { ...title, x: (left + right) / 2, y: bottom + 44 }),
    label(y.title, { ...title, transform: `translate(16 ${(top + bottom) / 2}) rotate(-90)` }),
  ];
}

function dot(centre, colour, { isFilled, ...attributes }, ...children) {
  const look = { r: 6, stroke: colour, "stroke-width": 1.5, fill: colour, "fill-opacity": isFilled ? 1 : 0 };
  return svg("circle", { ...centre, ...look, ...attributes }, ...children);
}

const frontLine = (d, attributes) => svg("path", { d, fill: "none", stroke: INK.plain, "stroke-width": 2, ...attributes });

// Each entry has a `text`, and a `mark(centre)` to draw before it. Gives the parts and their top.
function legend(entries) {
  const start = FRAME.left + 8;
  let [x, y] = [start, FRAME.top - LEGEND_LINE];
  const parts = entries.flatMap(({ text, mark }) => {
    const width = 40 + 7 * text.length;
    if (x > start && x + width > FRAME.width) [x, y] = [start, y - LEGEND_LINE];
    const own = [mark({ cx: x, cy: y }), label(text, { x: x + 14, y: y + 4 })];
    x += width;
    return own;
  });
  return { parts, top: y - LEGEND_LINE };
}

function drawScatter(plot, rows, options) {
  const { width, height } = FRAME;
  const nothing = label("No point has these values.", { x: width / 2, y: height / 2, "text-anchor": "middle" });
  const { parts, top } = rows.length ? scatter(rows, options) : { parts: [nothing], top: FRAME.top };
  const paper = svg("rect", { class: "paper", y: top, width, height: height - top, fill: INK.paper });
  plot.replaceChildren();
  fill(plot, { viewBox: `0 ${top} ${width} ${height - top}` }, [paper, parts]);
}

// `series(row)` names the group that gives a row its colour, and `describe(row)` is its tooltip.
function scatter(rows, { across, up, scale, series, describe, frontName }) {
  const { left, right, top, bottom } = FRAME;
  const [x, y] = [axis(across, rows, scale, left, right), axis(up, rows, scale, bottom, top)];
  const centre = (row) => ({ cx: x.place(across.value(row)), cy: y.place(up.value(row)) });
  const names = [...new Set(rows.map(series))];
  const colour = (name) => SERIES_COLOURS[names.indexOf(name) % SERIES_COLOURS.length];

  const front = new Set(frontOf(rows, across, up));
  const steps = staircase([...front].map(centre), across, up);
  const dots = rows.toSorted((a, b) => a.pareto - b.pareto).map((row) => {
    const kind = [row.pareto && "pareto", front.has(row) && "front"].filter(Boolean).join(" ");
    const attributes = { isFilled: row.pareto, class: kind, "data-point": row.index };
    return dot(centre(row), colour(series(row)), attributes, svg("title", {}, describe(row)));
  });
  const meanings = [
    { text: "front of these two axes", mark: ({ cx, cy }) => frontLine(`M${cx - 9},${cy}h18`) },
    { text: `on the front of ${frontName}`, mark: (at) => dot(at, INK.plain, { isFilled: true }) },
  ];
  const colours = names.map((text) => ({ text, mark: (at) => dot(at, colour(text), { isFilled: true }) }));
  const key = legend([...meanings, ...colours]);
  return { parts: [...axes(x, y), frontLine(steps, { id: "front" }), ...dots, ...key.parts], top: key.top };
}

function saveAsSvg(plot, name) {
  const file = new Blob([new XMLSerializer().serializeToString(plot)], { type: "image/svg+xml" });
  html("a", { href: URL.createObjectURL(file), download: name }).click();
}

