// The totals. Each line counts one thing, and adds up to the number that it begins with.
function drawTotals(rows) {
  const operators = rows.filter((row) => !isRandom(row.subject)), programs = rows.filter((row) => isRandom(row.subject));
  const results = (some) => (status) => sum(some.map((row) => row.counts[status]));
  const focused = $("#summaries :focus"), place = focused && `#${focused.parentElement.id} .${focused.className}`;
  $("#summaries").replaceChildren(
    ...data.operators.length ? [
      ...totalsLine("totals", "operators", "operator", ", by worst result", (status) => operators.filter((row) => row.worst === status).length),
      ...totalsLine("result-totals", "results", "result", " of operators", results(operators)),
    ] : [],
    ...data.kinds.length ? totalsLine("program-totals", "programs", "result", " of random programs", results(programs)) : []);
  if (place) ($(place) ?? $("#search")).focus();
}

function totalsLine(id, total, noun, qualifier, countOf) {
  const all = data.statuses.map((name, status) => ({
    name, status, count: countOf(status), isPressed: view.status === status && view.total === total,
  }));
  const buttons = all.filter(({ count, isPressed }) => count || isPressed).map(({ name, status, count, isPressed }) => make("button", {
    className: name, ariaPressed: String(isPressed), onclick: () => choose({ status: isPressed ? null : status, total }),
  }, make("b", {}, number(count)), ` ${name}`));
  const shares = all.filter(({ count }) => count).map(({ name, count }) => make("span", { className: name, style: `flex: ${count}` }));
  const title = make("span", { id: `${id}-title` }, make("b", {}, counted(sum(all.map(({ count }) => count)), noun)), qualifier);
  return [
    make("div", {}, title, make("div", { className: "bar", ariaHidden: "true" }, ...shares)),
    make("div", { id, className: "counts", role: "group", ariaLabel: title.textContent }, ...buttons),
  ];
}
