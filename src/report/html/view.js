// What the reader has chosen lives in the address, and the controls and pictures are drawn from
// that alone. So they agree after Back, Forward and a reload, and a link keeps the view.

const toggle = (view, kind, number) => ({ [kind]: view[kind] === number ? null : number });

// `kinds` gives, for each kind of thing that can be clicked, whether a number names one, and
// `choose` what a click on one changes. Every control with a `name` is part of the view too.
// Returns a function that changes the view.
function keepView(kinds, draw, choose = toggle) {
  const controls = [...document.querySelectorAll("select[name], input[name]")];
  const read = (control) => (control.type === "checkbox" ? control.checked : control.value);
  const defaults = Object.fromEntries(controls.map((control) => [control.name, read(control)]));
  let view = {};

  function setControl(control, wanted) {
    if (control.type === "checkbox") control.checked = wanted ? wanted === "true" : defaults[control.name];
    else if (control.type === "search") control.value = wanted ?? "";
    else control.value = [...control.options].some(({ value }) => value === wanted) ? wanted : defaults[control.name];
  }

  function follow() {
    const before = view;
    const address = new URLSearchParams(location.hash.slice(1));
    controls.forEach((control) => setControl(control, address.get(control.name)));
    view = Object.fromEntries(controls.map((control) => [control.name, read(control)]));
    for (const [kind, exists] of Object.entries(kinds)) {
      const number = Number.parseInt(address.get(kind));
      view[kind] = exists(number) ? number : null;
    }
    const changed = Object.keys(view).filter((key) => view[key] !== before[key]);
    if (changed.length) draw(view, new Set(changed));
  }

  function change(choices, { isStep = true } = {}) {
    const entries = Object.entries({ ...view, ...choices }).filter(([, value]) => value != null && value !== "");
    const address = `#${new URLSearchParams(entries)}`;
    if (isStep) location.hash = address;
    else location.replace(address);
    follow();
  }

  for (const control of controls) {
    // Otherwise the browser puts back the control's old value, and tells no one.
    control.setAttribute("autocomplete", "off");
    // Back should not undo a typed word letter by letter.
    control.oninput = () => change({ [control.name]: read(control) }, { isStep: control.type !== "search" });
  }
  onChoice(Object.keys(kinds), (kind, number) => change(choose(view, kind, number)));
  addEventListener("hashchange", follow);
  addEventListener("pageshow", follow);
  follow();
  return change;
}

// Calls `choose(kind, number)` for the innermost element with an attribute `data-<kind>` that is
// clicked or entered.
function onChoice(kinds, choose) {
  const listener = (event) => {
    const node = event.target.closest(kinds.map((kind) => `[data-${kind}]`).join());
    if (!node || (event.type === "keydown" && event.key !== "Enter")) return;
    const kind = kinds.find((kind) => kind in node.dataset);
    choose(kind, Number(node.dataset[kind]));
  };
  document.addEventListener("click", listener);
  document.addEventListener("keydown", listener);
}

function markChosen(kind, number) {
  for (const node of document.querySelectorAll(`.chosen[data-${kind}]`)) node.classList.remove("chosen");
  for (const node of document.querySelectorAll(`[data-${kind}="${number}"]:not(a)`)) node.classList.add("chosen");
}

// Scrolls a list, but not the page, unless a chosen row can be seen below its heading already.
function reveal(list) {
  const rows = [...list.querySelectorAll(".chosen:not([hidden])")].map((row) => row.getBoundingClientRect());
  if (!rows.length) return;
  const top = list.querySelector("th, .axis").getBoundingClientRect().bottom;
  const bottom = list.getBoundingClientRect().top + list.clientHeight;
  if (rows.some((row) => row.top >= top - 1 && row.bottom <= bottom + 1)) return;
  list.scrollTop += rows[0].top - (top + (bottom - top) / 3);
}

