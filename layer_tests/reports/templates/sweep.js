"use strict";
// Text from the results reaches the page only as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const ROWS = 1000, CELLS = 6000, GROUPS = 100, CASES = 500, NAMES = 4;
const state = { status: null, operator: null, axes: data.axes.map(() => null) };
const $ = (selector) => document.querySelector(selector);
const number = (count) => count.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const folded = data.operators.map((name) => name.toLowerCase());
for (const group of data.groups) group.text = `${group.cause}\n${group.first[3]}`.toLowerCase();

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function paged(parent, items, size, draw, start = 0) {
  if (!start) parent.replaceChildren();
  parent.append(...items.slice(start, start + size).map(draw));
  const left = items.length - start - size;
  if (left <= 0) return;
  const more = make("button", { className: "more" }, `Show more (${number(left)} left)`);
  more.onclick = () => {
    more.remove();
    paged(parent, items, size, draw, start + size);
  };
  parent.append(more);
}

function addFilters() {
  data.axes.forEach((axis, index) => {
    const values = [...new Set(data.columns.map((column) => column[index]))];
    // Special values and second shapes are never added to the totals of PyTorch's samples.
    if (axis === "inputs") state.axes[index] = values.includes("samples") ? "samples" : values[0];
    if (values.length < 2) return;
    const choices = axis === "inputs" ? values : [null, ...values];
    const select = make("select", { id: axis }, ...choices.map((value) => make("option", {}, value ?? "all")));
    select.selectedIndex = choices.indexOf(state.axes[index]);
    select.onchange = () => choose(() => (state.axes[index] = choices[select.selectedIndex]));
    $("#filters").append(make("label", {}, `${axis} `, select));
  });
  $("#filters").append(make("button", { id: "chosen", onclick: () => choose(() => (state.operator = null)) }));
  $("#search").oninput = () => choose(() => (state.operator = null));
}

function choose(change) {
  change();
  draw();
}

function draw({ keepMatrix } = {}) {
  const shown = data.columns.map((column) => state.axes.every((value, axis) => value === null || value === column[axis]));
  const rows = new Map();
  for (const [operator, column, status, count] of data.cells) {
    if (!shown[column]) continue;
    if (!rows.has(operator)) rows.set(operator, { operator, counts: data.statuses.map(() => 0), cells: new Map() });
    const row = rows.get(operator);
    if (!row.cells.has(column)) row.cells.set(column, data.statuses.map(() => 0));
    row.cells.get(column)[status] += count;
    row.counts[status] += count;
  }
  for (const row of rows.values()) row.worst = row.counts.findIndex(Boolean);
  drawTotals([...rows.values()]);

  const query = $("#search").value.trim().toLowerCase();
  const named = folded.map((name) => name.includes(query)), found = new Set(), groups = [];
  for (const group of data.groups) {
    if (state.status !== null && group.status !== state.status) continue;
    const says = group.text.includes(query);
    const matches = (operator, column) => shown[column] && (says || named[operator]);
    for (const [operator, column] of group.cells) if (matches(operator, column)) found.add(operator);
    const wanted = ([operator, column]) => matches(operator, column) && (state.operator ?? operator) === operator;
    const cells = group.cells.filter(wanted);
    if (cells.length) groups.push({ group, cells, wanted });
  }
  const listed = [...rows.values()].filter((row) => named[row.operator] || found.has(row.operator));
  if (!keepMatrix) drawMatrix(listed.filter((row) => state.status === null || row.counts[state.status]), shown);
  drawCauses(groups);
}

function drawTotals(rows) {
  const totals = data.statuses.map((name, status) => ({
    name, status,
    operators: rows.filter((row) => row.worst === status).length,
    results: sum(rows.map((row) => row.counts[status])),
  })).filter((total) => total.results || total.status === state.status);
  $("#bar").replaceChildren(...totals.map((t) => make("span", { className: t.name, style: `flex: ${t.operators}` })));
  $("#totals").replaceChildren(...totals.map(({ name, status, operators, results }) => make("button", {
    className: name,
    title: `${counted(operators, "operator")} whose worst result is ${name}`,
    ariaPressed: String(status === state.status),
    onclick: () => choose(() => (state.status = state.status === status ? null : status)),
  }, make("b", {}, number(operators)), ` ${name}`, make("small", {}, counted(results, "result")))));
}

function drawMatrix(rows, shown) {
  const columns = [...shown.keys()].filter((column) => shown[column]);
  const varies = data.axes.map((_, axis) => new Set(columns.map((column) => data.columns[column][axis])).size > 1);
  const titled = (axis) => varies[axis] || ["mode", "device", "dtype"].includes(data.axes[axis]);
  const title = (column) => data.columns[column].filter((_, axis) => titled(axis)).join(columns.length > 1 ? "\n" : " ");
  $("thead").replaceChildren(make("tr", {}, make("th", {}, "operator"), ...columns.map((c) => make("th", {}, title(c)))));
  $("#matrix-count").textContent = `${counted(rows.length, "operator")}, worst first`;
  rows.sort((one, other) => one.worst - other.worst || one.operator - other.operator);
  paged($("tbody"), rows, Math.min(ROWS, Math.ceil(CELLS / columns.length)), (row) => {
    const name = make("th", { scope: "row" }, make("button", {}, data.operators[row.operator]));
    const onclick = () => {
      state.operator = row.operator;
      draw({ keepMatrix: true });
    };
    return make("tr", { onclick }, name, ...columns.map((column) => cell(row.cells.get(column))));
  });
}

function cell(counts) {
  if (!counts) return make("td", {});
  const worst = counts.findIndex(Boolean), name = data.statuses[worst];
  const title = counts.flatMap((count, status) => (count ? [`${number(count)} ${data.statuses[status]}`] : [])).join(", ");
  return make("td", { className: name, title }, `${name} ${number(counts[worst])}/${number(sum(counts))}`);
}

function drawCauses(groups) {
  $("#chosen").hidden = state.operator === null;
  $("#chosen").textContent = `Only ${data.operators[state.operator]} ✕`;
  const cases = sum(groups.map(({ cells }) => sum(cells.map((each) => each[2]))));
  $("#causes-count").textContent = `${number(groups.length)}, of ${counted(cases, "result")} that did not pass`;
  paged($("#causes"), groups, GROUPS, causeOf);
  if (!groups.length) $("#causes").append(make("p", { className: "nothing quiet" }, "No failure matches."));
  if (state.operator !== null) $("#causes summary")?.click();
}

function causeOf({ group, cells, wanted }) {
  const names = [...new Set(cells.map(([operator]) => data.operators[operator]))];
  const others = names.length > NAMES ? ` and ${number(names.length - NAMES)} more` : "";
  const status = data.statuses[group.status], stage = ["", "compare"].includes(group.stage) ? "" : `, in ${group.stage}`;
  const details = make("details", {}, make("summary", {},
    make("span", { className: `status ${status}` }, status),
    make("b", {}, names.slice(0, NAMES).join(", ") + others),
    group.cause,
    make("small", {}, counted(sum(cells.map((each) => each[2])), "result") + stage)));
  details.addEventListener("toggle", async () => details.append(await bodyOf(group, wanted)), { once: true });
  return details;
}

async function unpacked(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

async function bodyOf(group, wanted) {
  const [others, otherScripts] = group.rest ? await unpacked(group.rest) : [[], []];
  const cases = [group.first].concat(others).filter(wanted), scripts = [group.script].concat(otherScripts);
  const list = make("select", { className: "calls", ariaLabel: "Cases", size: Math.min(5, Math.max(2, cases.length)) });
  const about = make("div", {});
  const extend = () => list.append(...cases.slice(list.length, list.length + CASES).map(([operator, column, call]) =>
    make("option", {}, `${call || data.operators[operator]}   ${data.columns[column].slice(1).join(" ")}`)));
  list.onscroll = () => list.scrollTop + 2 * list.clientHeight >= list.scrollHeight && extend();
  list.onchange = () => {
    const [, , , message, notes, script, id] = cases[list.selectedIndex];
    about.replaceChildren(make("pre", { className: "message" }, `${message}\n${notes}`.trim()), make("p", { className: "quiet" }, id));
    if (scripts[script]) about.append(...reproducer(scripts[script]));
  };
  extend();
  list.selectedIndex = 0;
  list.onchange();
  return make("div", { className: "body" }, list, about);
}

function reproducer(script) {
  const source = make("pre", { className: "reproducer" }, script), copy = make("button", {}, "Copy the reproducer");
  copy.onclick = () => {
    // The clipboard API is missing where a CI server shows the page over plain HTTP.
    getSelection().selectAllChildren(source);
    copy.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  };
  return [copy, source];
}

addFilters();
draw();
