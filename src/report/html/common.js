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
  for (; Number(value.toPrecision(4)) >= step && unit + 1 < units.length; unit++) value /= step;
  return `${Number(value.toPrecision(4))} ${units[unit]}`;
}

const count = new Intl.NumberFormat("en-US").format;
const bytes = (n) => scaled(n, 1024, ["B", "KiB", "MiB", "GiB"]);
const duration = (ns) => scaled(ns, 1000, ["ns", "µs", "ms", "s"]);
const energy = (pj) => scaled(pj, 1000, ["pJ", "nJ", "µJ", "mJ", "J"]);
const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * share).toFixed(1)}%`;

function setTitle(text) {
  document.title = `${text} · pimc`;
  $("h1").textContent = text;
}

function definitions(pairs) {
  return pairs.flatMap(([term, text]) => [html("dt", {}, term), html("dd", { "data-term": term }, text)]);
}

// A long name wraps at its own joints.
const breakable = (name) => name.split(/(?<=[_/.])/).flatMap((part) => [part, html("wbr")]);

// A bar from `start` to `end`, on a track that is `whole` long.
function bar(start, end, whole, { colour, ...attributes }) {
  const place = `left:${(100 * start) / whole}%;width:${(100 * (end - start)) / whole}%`;
  return html("i", { style: colour ? `${place};background:${colour}` : place, ...attributes });
}

