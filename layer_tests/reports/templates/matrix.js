// The support matrix, and the table of the fuzzer's findings.
const ROWS = 1000, CELLS = 6000;

function drawTables({ rows, listed }) {
  const [operators, kinds] = [false, true].map((random) => listed.filter((row) => isRandom(row.subject) === random));
  const all = [...rows.values()].filter((row) => !isRandom(row.subject));
  const columns = [...new Set(all.flatMap((row) => [...row.cells.keys()]))].sort((one, other) => one - other);
  const varies = data.axes.map((_, axis) => new Set(columns.map((column) => data.columns[column][axis])).size > 1);
  const words = (column, also) => data.columns[column].filter((word, axis) => word && (varies[axis] || also.includes(data.axes[axis])));
  const isSeveral = columns.length > 1;
  const titles = columns.map((column) => words(column, ["mode", "device", "dtype"]).join(isSeveral ? "\n" : " "));
  const labels = columns.map((column) => words(column, []).join(" "));
  $("#matrix").className = isSeveral ? "several" : "";
  drawTable($("#matrix"), ["operator", ...titles], operators, (row) =>
    columns.map((column, at) => cell(row.cells.get(column), isSeveral && { column, label: labels[at] })));
  markWidth();
  const status = data.statuses[view.status], which = { operators: ` whose worst result is ${status}`, results: ` with a result that is ${status}` };
  $("#matrix-count").textContent = counted(operators.length, "operator")
    + (view.status === null ? (view.query.trim() ? " found" : ", worst first") : which[view.total] ?? "");
  if (!data.kinds.length) return;
  drawTable($("#kinds"), ["kind of finding", "results"], kinds, (row) => [cell(row.counts, false)]);
  $("#kinds-count").textContent = `${counted(kinds.filter((row) => row.worst < PASS).length, "kind")} of finding`;
}

function markWidth() {
  const table = $("#matrix"), box = table.parentElement;
  table.classList.remove("wide");
  table.classList.toggle("wide", box.scrollWidth > box.clientWidth);
}

function drawTable(table, titles, rows, cellsOf) {
  table.tHead.replaceChildren(make("tr", {}, ...titles.map((title) => make("th", {}, title))));
  table.closest("section").classList.toggle("empty", !rows.length);
  paged(table.tBodies[0], rows, Math.min(ROWS, Math.ceil(CELLS / titles.length)), (row) => {
    const worst = data.statuses[row.worst];
    const name = make("th", { scope: "row", dataset: { worst } }, make("button", {}, subjects[row.subject]));
    const onclick = ({ target }) => {
      const column = target.closest("td")?.dataset.column;
      choose({ subject: row.subject, column: column === undefined ? null : Number(column) });
      if (!isStacked()) return;
      // The causes are below the tables, out of sight.
      ($("#causes summary") ?? $("#chosen")).focus({ preventScroll: true });
      $("#causes-title").scrollIntoView();
    };
    return make("tr", { onclick, dataset: { subject: row.subject } }, name, ...cellsOf(row));
  }, rows.findIndex((row) => row.subject === view.subject));
}

// `place` is given where it is one of several in its row.
function cell(counts, place) {
  const dataset = place || {};
  if (!counts) return make("td", { dataset });
  const worst = counts.findIndex(Boolean), name = data.statuses[worst];
  const title = counts.flatMap((count, status) => (count ? [`${number(count)} ${data.statuses[status]}`] : [])).join(", ");
  const text = `${name} ${number(counts[worst])}/${number(sum(counts))}`;
  return make("td", { className: name, title, dataset, style: `order: ${worst}` }, place && worst < PASS ? make("button", {}, text) : text);
}

function markChosen() {
  for (const element of document.querySelectorAll("tbody .chosen")) element.classList.remove("chosen");
  const row = $(`tr[data-subject="${view.subject}"]`);
  row?.classList.add("chosen");
  row?.querySelector(`[data-column="${view.column}"]`)?.classList.add("chosen");
  reveal(row, row?.closest(".scroll"));
}
