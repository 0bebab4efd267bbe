// Names come from models, so they only ever become text nodes and attribute values.

const data = JSON.parse(document.getElementById("data").textContent);
const $ = (selector) => document.querySelector(selector);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);
const smallest = (numbers) => numbers.reduce((a, b) => Math.min(a, b), Infinity);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat()) node.append(child);
  return node;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function replace(selector, ...children) {
  $(selector).replaceChildren();
  fill($(selector), {}, children);
}

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step && unit + 1 < units.length; unit++) value /= step;
  return `${Number(value.toPrecision(4))} ${units[unit]}`;
}

const count = new Intl.NumberFormat("en-US").format;
const bytes = (n) => scaled(n, 1024, ["B", "KiB", "MiB", "GiB"]);
const duration = (ns) => scaled(ns, 1000, ["ns", "µs", "ms", "s"]);
const energy = (pj) => scaled(pj, 1000, ["pJ", "nJ", "µJ", "mJ"]);
const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * share).toFixed(1)}%`;

function setTitle(text) {
  document.title = `${text} · pimc`;
  $("h1").textContent = text;
}

function definitions(pairs) {
  return pairs.flatMap(([term, text]) => [html("dt", {}, term), html("dd", { "data-term": term }, text)]);
}

const breakable = (name) => name.split(/(?<=_)/).flatMap((part) => [part, html("wbr")]);

// A column has a `title` and a `value(item)` to sort by. A numeric one has `format(value)`;
// any other may have `cell(item)`. A missing value shows as an empty cell and sorts last.
function sortableTable(columns, items, rowAttributes) {
  const kind = (column) => ({ class: column.format ? "number" : null });
  const content = (column, item) => {
    const value = column.value(item);
    return value == null ? "" : (column.format?.(value) ?? column.cell?.(item) ?? value);
  };
  const rows = items.map((item) => {
    const cells = columns.map((column) => html("td", kind(column), content(column, item)));
    return { item, node: html("tr", { tabindex: 0, ...rowAttributes(item) }, cells) };
  });
  const body = html("tbody", {}, rows.map((row) => row.node));
  const collator = new Intl.Collator("en", { numeric: true });
  const headers = columns.map((column) => {
    const header = html("th", kind(column), html("button", {}, breakable(column.title)));
    header.onclick = () => {
      const order = header.getAttribute("aria-sort");
      const descending = order ? order === "ascending" : Boolean(column.format);
      headers.forEach((other) => other.removeAttribute("aria-sort"));
      header.setAttribute("aria-sort", descending ? "descending" : "ascending");
      rows.sort((first, second) => {
        const [a, b] = [column.value(first.item), column.value(second.item)];
        if (a == null || b == null) return (a == null) - (b == null);
        return (descending ? -1 : 1) * (column.format ? a - b : collator.compare(a, b));
      });
      fill(body, {}, rows.map((row) => row.node));
      header.closest(".scroll")?.scrollTo({ top: 0 });
    };
    return header;
  });
  return html("table", {}, html("thead", {}, html("tr", {}, headers)), body);
}

// A bar from `start` to `end`, on a track that is `whole` long.
function bar(start, end, whole, { colour, ...attributes }) {
  const place = `left:${(100 * start) / whole}%;width:${(100 * (end - start)) / whole}%`;
  return html("i", { style: colour ? `${place};background:${colour}` : place, ...attributes });
}

