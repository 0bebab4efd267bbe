// A scope is the whole run or one segment. Each has its own cores' figures, links and times, and
// every view draws from one of them.

const segments = report.segments ?? [];
const segmentIndices = segments.map((_, index) => index);
const segmentOfLayer = segments.flatMap((segment, index) => segment.layers.map(() => index));
const layersOfSegment = (index) => layerIndices.filter((layer) => segmentOfLayer[layer] === index);

function unpackScope(scope, segment) {
  const isOwn = (layer) => segment == null || segmentOfLayer[layer] === segment;
  const cores = scope.report.cores.map((core, index) => {
    const { place, units } = coresById.get(core.id);
    return { ...core, place, units: units.filter((unit) => isOwn(unit.layer)), busy: scope.busy[index] ?? [] };
  });
  return {
    ...scope,
    segment,
    cores,
    coresById: new Map(cores.map((core) => [core.id, core])),
    layers: layerIndices.filter(isOwn),
    links: unpackLinks(scope.links),
  };
}

const wholeRun = unpackScope(data, null);
const scopeOf = (segment) => (segment == null ? wholeRun : unpackScope(data.segments[segment], segment));
// A layer runs in one segment, so the mesh shows it among that segment's figures.
const segmentOnMesh = (view) => segmentOfLayer[view.layer] ?? view.segment;

// In a segment's scope, times count from the start of its run, and are those of one sample.
function layerTime(layer, scope) {
  const time = timing.layers[layer];
  if (!time) return null;
  const { run_start_ns: start, run_ns: length } = segments[scope.segment] ?? { run_start_ns: 0, run_ns: scope.latency_ns };
  const since = (ns) => Math.max(ns - start, 0);
  return {
    start_ns: since(time.start_ns),
    end_ns: since(time.end_ns),
    critical: time.critical.map((stretch) => stretch.map(since)),
    critical_ns: (time.critical_ns * scope.latency_ns) / length,
    share: time.critical_ns / length,
    cause: time.cause,
  };
}

function byCriticalTime(scope) {
  const time = (layer) => timing.layers[layer]?.critical_ns ?? 0;
  return scope.layers.filter(time).sort((a, b) => time(b) - time(a));
}

function linksOfCores(ids, scope) {
  const own = new Set(ids);
  const heaviest = scope.links.heaviest.filter(({ from, to }) => own.has(from) || own.has(to));
  return { count: heaviest.length, bytes: sum(heaviest.map((link) => link.carried)), heaviest };
}

const periodName = ({ period, segment }) => `the ${segment == null ? "" : "segment's "}${period.name}`;

