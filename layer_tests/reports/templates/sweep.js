// Holds the view, and keeps the page and the address in step with it.
const view = {}, pending = new Set();
let typing = false;

// The page says that it is busy for as long as something is being unpacked.
async function working(promise) {
  pending.add(promise);
  $("main").ariaBusy = "true";
  await promise;
  pending.delete(promise);
  $("main").ariaBusy = String(pending.size > 0);
}

// A change that is on the page already. One search is one step back, however many letters it has.
function note(change) {
  Object.assign(view, change);
  const wasTyping = typing, hash = hashOf(view);
  typing = "query" in change && !("axes" in change);
  if (hash !== (location.hash || "#")) history[wasTyping && typing ? "replaceState" : "pushState"](null, "", hash);
}

// Any other choice lets go of the chosen row and of what was open.
function choose(change) {
  note({ subject: null, column: null, open: null, ...change });
  draw({ keepTables: "subject" in change && !("query" in change) });
}

function draw({ keepTables } = {}) {
  if ($("#search").value !== view.query) $("#search").value = view.query;
  data.axes.forEach((axis, index) => {
    if ($(`#${axis}`)) $(`#${axis}`).selectedIndex = choicesOf(index).indexOf(view.axes[index]);
  });
  const finding = found(view);
  drawTotals([...finding.rows.values()]);
  if (!keepTables) drawTables(finding);
  markChosen();
  drawCauses(finding);
}

// Draws what the address names, and scrolls to the cause that was opened last.
async function restore() {
  Object.assign(view, viewOf(location.hash));
  typing = false;
  draw();
  const last = [...view.open?.keys() ?? []].at(-1);
  if (!last && view.subject === null) return;
  await Promise.all(pending);
  if (last) $(`[data-cause="${last}"]`)?.scrollIntoView();
  else if (isStacked()) $("#causes-title").scrollIntoView();
}

function choicesOf(axis) {
  return axisDefaults[axis] === null ? [null, ...axisValues[axis]] : axisValues[axis];
}

function addFilters() {
  data.axes.forEach((axis, index) => {
    if (axisValues[index].length < 2) return;
    const choices = choicesOf(index);
    const select = make("select", { id: axis }, ...choices.map((value) => make("option", {}, value ?? "all")));
    select.onchange = () => choose({ axes: view.axes.with(index, choices[select.selectedIndex]) });
    $("#filters").append(make("label", {}, `${axis} `, select));
  });
  $("#chosen").onclick = () => {
    const row = $("tr.chosen button");
    choose({ subject: null });
    (row ?? $("#search")).focus();
  };
  $("#search").oninput = () => choose({ query: $("#search").value });
}

const casesUnpacked = unpackCases();
// Until then a search has seen only names, statuses and causes.
working(casesUnpacked.then(() => { if (view.query) restore(); }));
addFilters();
restore();
addEventListener("popstate", restore);
addEventListener("resize", markWidth);
