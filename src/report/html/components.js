// Energy and area by component.

function drawComponents(scope) {
  const { energy_pj_by_component: energies, area_mm2_by_component: areas } = scope.report.efficiency ?? {};
  $("#component-section").hidden = !energies;
  if (!energies) return;
  const figures = [
    { title: "energy", parts: energies, format: energy },
    { title: "area", parts: areas, format: (mm2) => `${Number(mm2.toPrecision(4))} mm²` },
  ].filter(({ parts }) => sum(Object.values(parts)) > 0);
  const columns = figures.flatMap(({ title, parts, format }) => {
    const whole = sum(Object.values(parts));
    const shareBar = (name) => html("div", { class: "track", title: percent(parts[name] / whole) }, bar(0, parts[name], whole, {}));
    return [
      { title, value: (name) => parts[name] || null, format },
      { title: `share of ${title}`, value: (name) => Math.round((1e6 * parts[name]) / whole) || null, cell: shareBar },
    ];
  });
  const names = [...new Set(figures.flatMap(({ parts }) => Object.keys(parts).filter((name) => parts[name] > 0)))];
  names.sort((a, b) => (energies[b] ?? 0) - (energies[a] ?? 0));
  replace("#components", sortableTable([{ title: "component", value: (name) => name }, ...columns], names, () => ({})));
}

