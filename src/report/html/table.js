// Tables that sort by a click on a title.

// A column has a `title` and a `value(item)` to sort by. A numeric one has `format(value)`; any other
// may have `cell(item)`, and `wraps` if its text is long. A missing value shows as an empty cell and
// sorts last. Where a column's `instead(item)` gives a text, that takes the rest of the row.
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
  const cells = [];
  for (const column of columns) {
    const note = column.instead?.(item);
    if (note) return [...cells, html("td", { class: "note", colspan: columns.length - cells.length }, note)];
    const value = column.value(item);
    const content = value == null ? "" : (column.format?.(value) ?? column.cell?.(item) ?? (column.wraps ? breakable(value) : value));
    cells.push(html("td", columnAttributes(column), content));
  }
  return cells;
}

