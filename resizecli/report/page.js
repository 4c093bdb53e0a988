// The table. Its rows are stored compressed, and only one page of them is ever in the document.
"use strict";

const PAGE = 25;
const REASONS = 1;
const NUMERIC_COLUMNS = [4, 5, 6, 7];
const byId = (id) => document.getElementById(id);
const headers = [...document.querySelectorAll("th")];
let rows = [], matching = [], first = 0;

function show() {
  const lines = matching.slice(first, first + PAGE).map((row) => {
    const line = document.createElement("tr");
    for (const text of row) line.insertCell().textContent = text;
    return line;
  });
  document.querySelector("tbody").replaceChildren(...lines);
  const [from, to, all] = [first + 1, first + lines.length, matching.length].map((n) => n.toLocaleString("en"));
  byId("range").textContent = lines.length ? `${from} to ${to} of ${all}` : "No file matches";
}

// People type the x of 512x512 as a letter.
const plain = (text) => text.toLowerCase().replaceAll(" × ", "x").replaceAll("×", "x");

function filter() {
  const words = plain(byId("filter").value).split(/\s+/).filter(Boolean);
  const onlyFlagged = byId("only-flagged").checked;
  const hasWords = (row) => words.every((word) => (row.text ??= plain(row.join("\n"))).includes(word));
  matching = rows.filter((row) => (!onlyFlagged || row[REASONS]) && hasWords(row));
  first = 0;
  show();
}

// A size or a spacing sorts by the product of its numbers. In other text, file 9 comes before file 10.
function sortKey(text, column) {
  if (!NUMERIC_COLUMNS.includes(column)) return text.toLowerCase().replace(/\d+/g, (digits) => digits.padStart(12, "0"));
  const unit = text.endsWith("µm") ? 0.001 : 1;
  return text.split(" × ").reduce((product, part) => product * (parseFloat(part) * unit || 1), 1);
}

function sortBy(column) {
  const sign = headers[column].ariaSort === "ascending" ? -1 : 1;
  for (const header of headers) header.ariaSort = null;
  headers[column].ariaSort = sign > 0 ? "ascending" : "descending";
  const keyed = rows.filter((row) => row[column]).map((row) => [sortKey(row[column], column), row]);
  const sorted = keyed.sort(([a], [b]) => (a < b ? -sign : a > b ? sign : 0)).map(([, row]) => row);
  rows = sorted.concat(rows.filter((row) => !row[column]));  // Empty cells come last in either order.
  filter();
}

function turn(step) {
  if (first + step >= 0 && first + step < matching.length) first += step;
  show();
}

async function start() {
  const bytes = Uint8Array.from(atob(byId("rows").textContent), (letter) => letter.charCodeAt(0));
  rows = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  byId("filter").addEventListener("input", filter);
  byId("only-flagged").addEventListener("change", filter);
  byId("previous").addEventListener("click", () => turn(-PAGE));
  byId("next").addEventListener("click", () => turn(PAGE));
  headers.forEach((header, column) => header.addEventListener("click", () => sortBy(column)));
  filter();
}

start();
