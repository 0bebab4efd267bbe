// Tables that sort by a click on a title.

// A column has a `title` and a `value(item)` to sort by. A numeric one has `format(value)`; any other
// may have `cell(item)`, and `wraps` if its text is long. A missing value shows as an empty cell and
// sorts last. Where `instead(item)` of some adjacent columns gives a text, that takes their place.
function sortableTable(columns, items, rowAttributes) {
  const rows = items.map((item) => ({ item, node: html("tr", { tabindex: 0, ...rowAttributes(item) }, rowCells(columns, item)) }));
  const body = html("tbody", {}, rows.map((row) => row.node));
  const collator = new Intl.Collator("en", { numeric: true });
  const headers = columns.map((column) => {
    const header = html("th", columnAttributes(column), html("button", {}, breakable(column.title)));
    header.onclick = () => {
      const order = header.getAttribute("aria-sort");
      const descending = order ? order === "ascending" : Boolean(column.format);
      headers.forEach((other) => other.removeAttribute("aria-sort"));
      header.setAttribute("aria-sort", descending ? "descending" : "ascending");
      rows.sort((first, second) => {
        const [a, b] = [first, second].map(({ item }) => column.value(item));
        if (a == null || b == null) return (a == null) - (b == null);
        return (descending ? -1 : 1) * (typeof a === "number" ? a - b : collator.compare(a, b));
      });
      fill(body, {}, rows.map((row) => row.node));
      header.closest(".scroll")?.scrollTo({ top: 0 });
    };
    return header;
  });
  return html("table", {}, html("thead", {}, html("tr", {}, headers)), body);
}

function columnAttributes({ format, wraps }) {
  if (format) return { class: "number" };
  return wraps ? { class: "wraps" } : {};
}

function rowCells(columns, item) {
  const notes = columns.map((column) => column.instead?.(item));
  return columns.flatMap((column, index) => {
    if (notes[index]) return notes[index - 1] ? [] : html("td", { class: "note", colspan: notes.filter(Boolean).length }, notes[index]);
    return html("td", columnAttributes(column), cellContent(column, item));
  });
}

function cellContent({ value: valueOf, format, cell, wraps }, item) {
  const value = valueOf(item);
  if (value == null) return "";
  if (format) return format(value);
  if (cell) return cell(item);
  return wraps ? breakable(value) : value;
}

