"use strict";
// Text from the results reaches the page only as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const ROWS = 1000, CELLS = 6000, GROUPS = 100, CASES = 500, NAMES = 4;
const PASS = data.statuses.indexOf("pass");
const axisValues = data.axes.map((_, axis) => [...new Set(data.columns.map((column) => column[axis]))]);
// Special values and second shapes are never added to the totals of PyTorch's samples.
const axisDefaults = data.axes.map((axis, index) =>
  axis !== "inputs" ? null : axisValues[index].includes("samples") ? "samples" : axisValues[index][0]);
const columnNames = data.columns.map((column) => column.join(" "));
const state = {};
let typing = false;
const $ = (selector) => document.querySelector(selector);
const number = (count) => count.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const folded = data.operators.map((name) => name.toLowerCase());
const isStacked = () => matchMedia("(max-width: 900px)").matches;
// What stands between backticks is shown as code.
const prose = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? make("code", {}, part) : part));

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
    parent.children[start + size].querySelector("button, summary").focus();
  };
  parent.append(more);
}

// The view is kept in the address, by names, so that it survives a reload and can be sent to someone.
function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const position = (names, key) => (names.includes(given.get(key)) ? names.indexOf(given.get(key)) : null);
  state.query = given.get("search") ?? "";
  state.status = position(data.statuses, "status");
  state.operator = position(data.operators, "op");
  state.column = state.operator === null ? null : position(columnNames, "column");
  state.axes = data.axes.map((axis, index) => axisValues[index][position(axisValues[index], axis)] ?? axisDefaults[index]);
  $("#search").value = state.query;
  data.axes.forEach((axis, index) => {
    if ($(`#${axis}`)) $(`#${axis}`).selectedIndex = choicesOf(index).indexOf(state.axes[index]);
  });
  typing = false;
  draw();
}

function writeAddress(replace) {
  const named = [
    ["search", state.query || null], ["status", data.statuses[state.status]],
    ["op", data.operators[state.operator]], ["column", columnNames[state.column]],
    ...data.axes.map((axis, index) => [axis, state.axes[index] === axisDefaults[index] ? null : state.axes[index]]),
  ];
  const hash = String(new URLSearchParams(named.filter(([, value]) => value != null)));
  if (hash !== location.hash.slice(1)) history[replace ? "replaceState" : "pushState"](null, "", `#${hash}`);
}

// Any other choice lets go of the chosen operator. One search is one step back, however many letters it has.
function choose(change) {
  Object.assign(state, { operator: null, column: null }, change);
  draw({ keepMatrix: "operator" in change });
  const wasTyping = typing;
  typing = "query" in change;
  writeAddress(wasTyping && typing);
}

function choicesOf(axis) {
  return axisDefaults[axis] === null ? [null, ...axisValues[axis]] : axisValues[axis];
}

function addFilters() {
  data.axes.forEach((axis, index) => {
    if (axisValues[index].length < 2) return;
    const choices = choicesOf(index);
    const select = make("select", { id: axis }, ...choices.map((value) => make("option", {}, value ?? "all")));
    select.onchange = () => choose({ axes: state.axes.with(index, choices[select.selectedIndex]) });
    $("#filters").append(make("label", {}, `${axis} `, select));
  });
  $("#chosen").onclick = () => {
    const row = $("tr.chosen button");
    choose({ operator: null });
    (row ?? $("#search")).focus();
  };
  $("#search").oninput = () => choose({ query: $("#search").value });
}

// Any part of an operator's name counts. Of a message only whole words do, or "round" would find every "Rounding".
function search(query) {
  const named = folded.map((name) => name.includes(query));
  const start = `(?<![\\p{L}\\d])${query.replace(/[.*+?^${}()|[\]\\/]/g, "\\$&")}`;
  const whole = new RegExp(`${start}(?![\\p{L}\\d])`, "iu"), begun = named.includes(true) ? whole : new RegExp(start, "iu");
  const statuses = data.statuses.map((name) => `_${name}_`.includes(`_${query.replaceAll(" ", "_")}_`));
  const inText = (group) => begun.test(group.cause) || whole.test([group.first[3], ...group.first[4]].join("\n"));
  const says = (group) => !query || (data.statuses.includes(query) ? statuses[group.status] : statuses[group.status] || inText(group));
  return { named, says, passing: statuses[PASS] };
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

  const { named, says, passing } = search(state.query.trim().toLowerCase()), found = new Set(), groups = [];
  const isChosen = ([operator, column]) => operator === state.operator && shown[column] && (state.column ?? column) === column;
  // Who asks for "pass" means the operators that never fail.
  const onlyPassing = passing || state.status === PASS;
  for (const group of data.groups) {
    const isAsked = (state.status ?? group.status) === group.status, said = says(group);
    const matches = ([operator, column]) =>
      isAsked && shown[column] && (said || named[operator]) && (!onlyPassing || rows.get(operator).worst === PASS);
    for (const cell of group.cells) if (matches(cell)) found.add(cell[0]);
    const wanted = state.operator === null ? matches : isChosen, cells = group.cells.filter(wanted);
    if (cells.length) groups.push({ group, cells, wanted });
  }
  const isFound = (row) => named[row.operator] || found.has(row.operator) || (passing && row.worst === PASS);
  if (!keepMatrix) drawMatrix([...rows.values()].filter((row) => isFound(row) && (state.status ?? row.worst) === row.worst), shown);
  markChosen();
  drawCauses(groups);
}

function markChosen() {
  for (const element of document.querySelectorAll("tbody .chosen")) element.classList.remove("chosen");
  const row = $(`tr[data-operator="${state.operator}"]`);
  row?.classList.add("chosen");
  row?.querySelector(`[data-column="${state.column}"]`)?.classList.add("chosen");
}

function drawTotals(rows) {
  const totals = data.statuses.map((name, status) => ({
    name, status,
    operators: rows.filter((row) => row.worst === status).length,
    results: sum(rows.map((row) => row.counts[status])),
  })).filter((total) => total.results || total.status === state.status);
  $("#bar").replaceChildren(...totals.map((t) => make("span", { className: t.name, style: `flex: ${t.operators}` })));
  const focused = $("#totals :focus")?.className;
  $("#totals").replaceChildren(...totals.map(({ name, status, operators, results }) => make("button", {
    className: name,
    title: `${counted(operators, "operator")} whose worst result is ${name}`,
    ariaPressed: String(status === state.status),
    onclick: () => choose({ status: state.status === status ? null : status }),
  }, make("b", {}, number(operators)), ` ${name}`, make("small", {}, counted(results, "result")))));
  if (focused) ($(`#totals .${focused}`) ?? $("#search")).focus();
}

function drawMatrix(rows, shown) {
  const columns = [...shown.keys()].filter((column) => shown[column]);
  const varies = data.axes.map((_, axis) => new Set(columns.map((column) => data.columns[column][axis])).size > 1);
  const titled = (axis) => varies[axis] || ["mode", "device", "dtype"].includes(data.axes[axis]);
  const title = (column) => data.columns[column].filter((_, axis) => titled(axis)).join(columns.length > 1 ? "\n" : " ");
  $("thead").replaceChildren(make("tr", {}, make("th", {}, "operator"), ...columns.map((c) => make("th", {}, title(c)))));
  $("#matrix-count").textContent = counted(rows.length, "operator")
    + (state.status === null ? ", worst first" : ` whose worst result is ${data.statuses[state.status]}`);
  rows.sort((one, other) => one.worst - other.worst || one.operator - other.operator);
  paged($("tbody"), rows, Math.min(ROWS, Math.ceil(CELLS / columns.length)), (row) => {
    const name = make("th", { scope: "row" }, make("button", {}, data.operators[row.operator]));
    const onclick = ({ target }) => {
      const column = columns.length > 1 ? target.closest("td")?.dataset.column : undefined;
      choose({ operator: row.operator, column: column === undefined ? null : Number(column) });
      if (!isStacked()) return;
      // The causes are below the matrix, out of sight.
      ($("#causes summary") ?? $("#chosen")).focus({ preventScroll: true });
      $("#causes-title").scrollIntoView();
    };
    const cells = columns.map((column) => cell(row.cells.get(column), column, columns.length > 1));
    const line = make("tr", { onclick }, name, ...cells);
    line.dataset.operator = row.operator;
    return line;
  });
}

function cell(counts, column, isOneOfSeveral) {
  if (!counts) return make("td", {});
  const worst = counts.findIndex(Boolean), name = data.statuses[worst];
  const title = counts.flatMap((count, status) => (count ? [`${number(count)} ${data.statuses[status]}`] : [])).join(", ");
  const text = `${name} ${number(counts[worst])}/${number(sum(counts))}`;
  const element = make("td", { className: name, title }, isOneOfSeveral && worst < PASS ? make("button", {}, text) : text);
  element.dataset.column = column;
  return element;
}

function drawCauses(groups) {
  const where = state.column === null ? "" : `, ${data.columns[state.column].slice(1).filter(Boolean).join(" ")}`;
  $("#chosen").hidden = state.operator === null;
  $("#chosen").textContent = `Only ${data.operators[state.operator]}${where} ✕`;
  const failures = groups.filter(({ group }) => group.status !== PASS), notes = groups.length - failures.length;
  const cases = sum(failures.map(({ cells }) => sum(cells.map((each) => each[2]))));
  $("#causes-count").textContent = [
    cases && `${counted(failures.length, "cause")} for ${counted(cases, "result")} that did not pass`,
    notes && `${counted(notes, "note")} on results that passed`,
  ].filter(Boolean).join("; ");
  paged($("#causes"), groups, GROUPS, causeOf);
  const allPass = state.operator !== null || state.status === PASS;
  if (!groups.length) $("#causes").append(make("p", { className: "nothing quiet" }, allPass ? "Nothing fails here." : "No failure matches."));
  $("#causes").parentElement.scrollTop = 0;
  if (state.operator !== null) $("#causes summary")?.click();
}

function causeOf({ group, cells, wanted }) {
  const names = [...new Set(cells.map(([operator]) => data.operators[operator]))];
  const others = names.length > NAMES ? ` and ${number(names.length - NAMES)} more` : "";
  const status = data.statuses[group.status], stage = ["", "compare"].includes(group.stage) ? "" : `, in ${group.stage}`;
  const details = make("details", {}, make("summary", {},
    make("span", { className: `status ${status}` }, group.status === PASS ? "pass, with a note" : status),
    make("b", {}, names.slice(0, NAMES).join(", ") + others),
    ...prose(group.cause),
    make("small", {}, counted(sum(cells.map((each) => each[2])), "result") + stage)));
  let filled;
  details.ontoggle = async () => {
    await (filled ??= bodyOf(group, wanted).then((body) => details.append(body)));
    if (details.open && state.operator === null) details.scrollIntoView({ block: "nearest" });
  };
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
    about.replaceChildren(
      make("pre", { className: "message", hidden: !message }, message),
      ...notes.map((note) => make("p", { className: "note" }, ...prose(note))),
      make("p", { className: "quiet" }, id));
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
readAddress();
addEventListener("popstate", readAddress);
if (state.operator !== null && isStacked()) $("#causes-title").scrollIntoView();
