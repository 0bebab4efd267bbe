// A sweep's points: their plot, their table, and the values and command of the chosen one.

const MEAN = "geometric mean";
// More columns of settings would push the key figures out of sight.
const MOST_SETTINGS_FIRST = 5;

// Points and means as rows of one form. Means are numbered after all the points.
const pointRow = (point) => ({
  ...point,
  ...point.figures,
  ...point.summary?.efficiency,
  cores: point.cores,
  zero_energy: point.summary?.zero_energy,
  ...point.summary?.fidelity?.reduce((a, b) => (b.chip_snr_db < a.chip_snr_db ? b : a)),
  chip_crossbars: point.cores && point.cores * point.xbars_per_core * (point.chips ?? 1),
  outcome: point.status.replaceAll("_", " "),
});
const meanRow = (mean, number) => ({
  ...mean,
  ...mean.costs,
  index: data.total_points + number,
  model: MEAN,
  outcome: mean.costs ? "ok" : "incomplete",
});
const rows = [...data.points.map(pointRow), ...data.means.map(meanRow)];
const rowsByIndex = new Map(rows.map((row) => [row.index, row]));
const field = (key) => (row) => row[key];
const isKnown = ({ value }) => rows.some((row) => value(row) != null);

// A file from before commands were recorded does not say which chip it started from.
const knowsChips = data.points.some((point) => point.command.length);
const chipName = (row) => row.chip ?? (knowsChips ? "default (the reference chip's values)" : "not recorded");
const chips = [...new Set(rows.map(chipName))];

const DIMENSIONS = (rows[0]?.dims ?? []).map(([name], index) => ({ title: `dim ${name}`, value: (row) => row.dims[index][1], format: count, moreIsBetter: true }));

const fourDigits = (number) => String(Number(number.toPrecision(4)));
const decibels = (db) => `${db.toFixed(1)} dB`;
const clipRate = (share) => `${Number((100 * share).toPrecision(2))}%`;
const valueOf = (metric) => (row) => (row.metric === metric ? row.value : null);

const MEASURES = [
  { title: "tokens/s", value: (row) => row.summary?.tokens_per_s, format: (rate) => count(Number(rate.toPrecision(4))), moreIsBetter: true, isKey: true },
  { title: "latency", value: field("latency_ns"), format: duration, objective: "latency" },
  { title: "energy", value: field("energy_pj"), format: energy, objective: "latency" },
  { title: "accuracy", value: field("accuracy"), format: (share) => `${(100 * share).toFixed(2)}%`, moreIsBetter: true, isKey: true },
  { title: "perplexity", value: valueOf("perplexity"), format: fourDigits, isKey: true },
  { title: "test SNR", value: valueOf("snr"), format: decibels, moreIsBetter: true, isKey: true },
  { title: "fidelity", value: field("chip_snr_db"), format: decibels, moreIsBetter: true, isKey: true },
  { title: "area", value: field("area_mm2"), format: (area) => `${fourDigits(area)} mm²`, isKey: true },
  { title: "crossbars", value: field("chip_crossbars"), format: (n) => count(Number(n.toFixed(1))) },
  { title: "interval", value: field("interval_ns"), format: duration, objective: "throughput" },
  { title: "steady energy", value: field("steady_energy_pj"), format: energy, objective: "throughput" },
  { title: "power", value: field("power_w"), format: (watts) => scaled(1e6 * watts, 1000, ["µW", "mW", "W"]) },
  ...[["TOPS", "tops"], ["TOPS/W", "tops_per_w"], ["TOPS/mm²", "tops_per_mm2"]].map(([title, key]) => (
    { title, value: field(key), format: fourDigits, moreIsBetter: true }
  )),
].filter(isKnown);

// The time and the energy that a model's front is of. A stored sweep may lack the steady energy.
function frontMeasures(model) {
  // The energy objective's front is that of one sample alone, as the latency's is.
  const objective = rows.find((row) => row.model === model)?.objective === "throughput" ? "throughput" : "latency";
  const [time, energy = MEASURES.find(({ title }) => title === "energy")] = MEASURES.filter((measure) => measure.objective === objective);
  return [time, energy].filter(Boolean);
}

const AXES = [...MEASURES, ...DIMENSIONS];

const CHIP = { title: "chip", value: chipName, wraps: true };
const SETTINGS = [
  { title: "cores", value: field("cores"), format: count },
  { title: "crossbar", value: (row) => row.xbar.join("x") },
  { title: "crossbars a core", value: field("xbars_per_core"), format: count },
  { title: "scratchpad", value: field("local_memory"), format: bytes },
  ...(rows.some((row) => row.network !== rows[0].network) ? [{ title: "network", value: field("network") }] : []),
  ...["chips", "batch"].map((title) => ({ title, value: field(title), format: count })).filter(isKnown),
  ...(rows[0]?.set ?? []).map(([title], index) => ({ title, value: (row) => row.set[index]?.[1] })),
  ...DIMENSIONS,
  ...[{ title: "weight bits", value: field("weight_bits"), format: count }].filter(isKnown),
];

const varies = ({ value }) => rows.some((row) => value(row) !== value(rows[0]));

const FURTHER = [
  { title: "fidelity with exact products", value: field("integer_snr_db"), format: decibels },
  { title: "conversions clipped", value: (row) => row.summary?.converters_clipped, format: clipRate },
  { title: "outputs clipped", value: (row) => row.summary?.outputs_clipped, format: clipRate },
  { title: "cores used", value: (row) => row.figures?.cores, format: count },
  { title: "crossbars used", value: (row) => row.figures?.crossbars, format: count },
  { title: "instructions", value: field("instructions"), format: count },
  { title: "state", value: (row) => row.summary?.state_bytes, format: bytes },
  { title: "segments", value: (row) => row.summary?.segments, format: count },
  { title: "programming a sample", value: (row) => row.summary?.programming_ns || null, format: duration },
  { title: "cells filled", value: field("cell_utilisation"), format: (share) => `${(100 * share).toFixed(1)}%` },
  { title: "leakage left out", value: (row) => row.omitted_leakage_pj || null, format: energy },
  { title: "zero energy for", value: (row) => row.zero_energy?.join(", ") || null },
  { title: "between cores", value: (row) => row.summary?.noc_bytes, format: bytes },
  { title: "over the lower bound", value: field("bound_ratio"), format: (ratio) => `${ratio.toFixed(2)} times` },
];

function verdict(row) {
  if (row.pareto) return "Pareto front";
  return row.below_floor && row.outcome === "ok" ? "below the floor" : row.outcome;
}

const OUTCOME = { title: "outcome", value: verdict };
const WHY = { title: "why", value: field("message") };

function valuesOf(row, columns) {
  const known = columns.filter(({ value }) => value(row) != null);
  return known.map(({ title, value, format = String }) => [title, format(value(row))]);
}

function drawPlot(view) {
  const [across, up] = [view.across, view.up].map((title) => AXES.find((axis) => axis.title === title));
  const sound = rows.filter((row) => row.model === view.model && row.outcome === "ok");
  const all = (key) => sound.every((row) => row[key] != null);
  const costs = [...frontMeasures(view.model).map(({ title }) => title), all("accuracy") ? "accuracy" : all("value") && sound[0]?.metric].filter(Boolean);
  drawScatter($("#plot"), sound.filter((row) => across.value(row) != null && up.value(row) != null), {
    across,
    up,
    scale: view.scale,
    series: (row) => `chip: ${chipName(row)}`,
    describe: (row) => valuesOf(row, [...SETTINGS, ...MEASURES]).map((pair) => pair.join(": ")).join("\n"),
    frontName: `${costs.join(", ")} and ${all("area_mm2") ? "area" : "crossbar cells"}`,
  });
}

// Whether a setting differs between points of one base chip. The others come with the chip.
const isSwept = ({ value }) => [...Map.groupBy(rows, chipName).values()].some((own) => own.some((row) => value(row) !== value(own[0])));

// A point that has no figures gives its reason in their place.
const reason = (row) => (row.outcome === "ok" ? null : row.message);
const withReason = (measures) => (measures.length ? measures.map((measure) => ({ ...measure, instead: reason })) : [{ ...WHY, wraps: true }]);

// The key figures come first, so that they are in sight.
function tableColumns(model) {
  const ofFront = frontMeasures(model);
  const key = [...ofFront, ...MEASURES.filter((measure) => measure.isKey)];
  const rest = MEASURES.filter((measure) => !key.includes(measure));
  const settings = [...[CHIP].filter(varies), ...SETTINGS.filter(isSwept)];
  if (settings.length <= MOST_SETTINGS_FIRST) return [...settings, OUTCOME, ...withReason([...key, ...rest])];
  return [OUTCOME, ...withReason(key), ...settings, ...rest];
}

function drawTable(model) {
  const own = rows.filter((row) => row.model === model);
  replace("#points", sortableTable(tableColumns(model), own, (row) => ({ "data-point": row.index, title: row.message })));
}

// What the figures of a model's points leave out.
function drawNotes(model) {
  const sound = rows.filter((row) => row.model === model && row.outcome === "ok");
  const notes = [...Map.groupBy(sound, chipName)].flatMap(([chip, own]) => {
    const lists = new Set(own.map((row) => row.zero_energy?.join(", ") ?? ""));
    const subject = (chips.length > 1 ? chip : "The chip") + (lists.size > 1 ? ", at some points," : "");
    return [...lists].filter(Boolean).map((list) => `${subject} gives zero energy to: ${list}.`);
  });
  if (sound.some(({ summary, accuracy, value }) => summary?.ranges && !summary.fidelity && (accuracy ?? value) == null)) {
    notes.push("Fidelity is unknown, so the front may hold chips whose results are noise; pass --calibrate SAMPLES.");
  }
  replace("#notes", notes.map((note) => html("p", { class: "hint" }, note)));
}

const shellWord = (word) => (/^[\w@%+:,./-][\w@%+=:,./-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function commandBox(point) {
  // A line that broke inside `--effort` would be retyped wrongly.
  const words = point.command.flatMap((word) => [" ", html("span", {}, shellWord(word))]).slice(1);
  const text = html("code", { class: "command" }, words);
  const button = html("button", { class: "copy" }, "Copy");
  button.onclick = async () => {
    // Selected, it can still be copied where the browser keeps the clipboard from the page.
    getSelection().selectAllChildren(text);
    const copied = await navigator.clipboard?.writeText(text.textContent).then(() => true, () => false);
    button.textContent = copied ? "Copied" : "Press Ctrl+C";
  };
  return [html("h3", {}, `To compile ${point.model} for this chip`), text, button];
}

function drawDetails(row) {
  $("#details").classList.toggle("in-use", Boolean(row));
  if (!row) return replace("#details", html("p", { class: "hint" }, "Click a point or a row for its values, and the command that compiles it."));
  const points = (row.points ?? [row.index]).map((index) => rowsByIndex.get(index));
  replace(
    "#details",
    html("h2", {}, row.model),
    html("dl", {}, definitions(valuesOf(row, [CHIP, ...SETTINGS]))),
    html("h3", {}, "Results"),
    html("dl", {}, definitions(valuesOf(row, [OUTCOME, WHY, ...MEASURES, ...FURTHER]))),
    points.filter((point) => point.command.length).flatMap(commandBox),
  );
}

function draw(view, changed) {
  if (["model", "across", "up", "scale"].some((key) => changed.has(key))) drawPlot(view);
  if (changed.has("model")) for (const drawPart of [drawTable, drawNotes]) drawPart(view.model);
  const chosen = rowsByIndex.get(view.point);
  // The choice follows its chip from one model to another.
  const designs = data.total_points / data.models.length;
  const design = (row) => (row.points?.[0] ?? row.index) % designs;
  const row = chosen && rows.find((row) => row.model === view.model && design(row) === design(chosen));
  drawDetails(row);
  markChosen("point", row?.index);
  reveal($("#points"));
}

function offer(selector, names, initial) {
  replace(selector, names.map((name) => html("option", { value: name, selected: name === initial ? "" : null }, name)));
}

setTitle(`${data.model}: ${count(data.points.length)} design points`);
const fixed = rows.length ? valuesOf(rows[0], SETTINGS.filter((setting) => !varies(setting))) : [];
replace("#base", definitions([["base chip", chips.join(", ")], ...fixed]));
$("#model-label").hidden = data.models.length === 1;
const views = data.means.length ? [MEAN, ...data.models] : data.models;
offer("#model", views, views.find((model) => rows.some((row) => row.model === model && row.outcome === "ok")));
const measureTitles = AXES.map(({ title }) => title);
const allHaveAreas = rows.every((row) => row.outcome !== "ok" || row.area_mm2 != null);
offer("#across", measureTitles, DIMENSIONS[0]?.title ?? (allHaveAreas ? "area" : "crossbars"));
offer("#up", measureTitles, frontMeasures($("#model").value)[0]?.title);
keepView({ point: (index) => rowsByIndex.has(index) }, draw);
$("#save").onclick = () => saveAsSvg($("#plot"), "sweep.svg");
