// The results, as sweep_page.py wrote them into the page.
const data = JSON.parse(document.getElementById("data").textContent);
const PASS = data.statuses.indexOf("pass");
// A subject is what a row is of: an operator, or a kind of finding among the random programs.
const subjects = [...data.operators, ...data.kinds];
const isRandom = (subject) => subject >= data.operators.length;
const columnNames = data.columns.map((column) => column.join(" "));
const settingOf = (column) => data.columns[column].slice(1).filter(Boolean).join(" ");
const axisValues = data.axes.map((_, axis) => [...new Set(data.columns.map((column) => column[axis]))].filter(Boolean));
// Special values and second shapes are never added to the totals of PyTorch's samples.
const axisDefaults = data.axes.map((axis, index) =>
  axis !== "inputs" ? null : axisValues[index].includes("samples") ? "samples" : axisValues[index][0]);
const groups = data.groups.map((group) => ({
  ...group, cells: group.cells.map(([subject, column, count]) => ({ subject, column, count })),
}));
const sum = (values) => values.reduce((total, value) => total + value, 0);

async function unpacked(text) {
  const letters = atob(text), bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

// Gives each group its `cases`. The page is drawn first, since only a search or an open cause needs them.
async function unpackCases() {
  const [texts, rows] = await unpacked(data.cases);
  groups.forEach((group, index) => {
    group.cases = rows[index].map(([subject, column, call, id, script, message, notes, operations]) => ({
      subject, column, count: 1, call, id, script, message: texts[message], notes: texts[notes], operations: texts[operations],
    }));
  });
}

// For each subject in these columns: how many results it has of each status, in all and in each column.
function rowsOf(shown) {
  const rows = new Map(), none = () => data.statuses.map(() => 0);
  for (const [subject, column, status, count] of data.cells) {
    if (!shown[column]) continue;
    if (!rows.has(subject)) rows.set(subject, { subject, counts: none(), cells: new Map() });
    const row = rows.get(subject);
    if (!row.cells.has(column)) row.cells.set(column, none());
    row.cells.get(column)[status] += count;
    row.counts[status] += count;
  }
  for (const row of rows.values()) row.worst = row.counts.findIndex(Boolean);
  return rows;
}
