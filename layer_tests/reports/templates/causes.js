// The causes, each of which opens to its cases.
const GROUPS = 100, CASES = 200, NAMES = 4;
const resultsIn = (members) => sum(members.map((each) => each.count));

function drawCauses(finding) {
  const { causes } = finding;
  $("#chosen").hidden = view.subject === null;
  $("#chosen").textContent = `Only ${subjects[view.subject]}${view.column === null ? "" : `, ${settingOf(view.column)}`} ✕`;
  const failures = causes.filter(({ group }) => group.status !== PASS), notes = causes.length - failures.length;
  const results = sum(failures.map(({ members }) => resultsIn(members)));
  $("#causes-count").textContent = [
    results && `${counted(failures.length, "cause")} for ${counted(results, "result")} that did not pass`,
    notes && `${counted(notes, "note")} on results that passed`,
  ].filter(Boolean).join("; ");
  const open = view.open ?? new Map(view.subject !== null && causes.length ? [[causes[0].group.id, ""]] : []);
  paged($("#causes"), causes, GROUPS, (cause) => causeOf(cause, open), causes.findLastIndex(({ group }) => open.has(group.id)));
  if (!causes.length) $("#causes").append(make("p", { className: "nothing" }, ...whyNone(finding)));
  $("#causes").parentElement.scrollTop = 0;
}

// An empty list is good news only where there are results, and they pass.
function whyNone({ rows, listed }) {
  const chosen = rows.get(view.subject), counts = view.column === null ? chosen?.counts : chosen?.cells.get(view.column);
  const passing = (count) => (count === 1 ? "Its one result passes." : `All ${number(count)} results pass.`);
  if (view.subject !== null) return [counts ? passing(sum(counts)) : `${subjects[view.subject]} was not run in this setting.`];
  if (listed.length) {
    const count = sum(listed.map((row) => row.counts[PASS]));
    if (count === sum(listed.map((row) => sum(row.counts)))) return [passing(count)];
    return [view.status === PASS ? "These results pass, without a note." : "No cause matches. Choose a row to see all of its own."];
  }
  const offer = (text, change) => make("button", { onclick: () => { choose(change); $("#search").focus(); } }, text);
  const inputs = data.axes.indexOf("inputs"), query = view.query.trim();
  const wider = query && axisValues[inputs].map((each) => ({ status: null, axes: axisDefaults.with(inputs, each) }))
    .find((change) => found({ ...view, ...change }).listed.length);
  if (wider) return [`No result within these filters matches “${query}”. `, offer("Show those outside them", wider)];
  return [query ? `No result matches “${query}”. ` : "No result is within these filters. ", offer("Show everything", EVERYTHING)];
}

function causeOf({ group, members, wanted }, open) {
  const names = [...new Set(members.map(({ subject }) => subjects[subject]))];
  const others = names.length > NAMES ? ` and ${number(names.length - NAMES)} more` : "";
  const status = data.statuses[group.status], stage = ["", "compare"].includes(group.stage) ? "" : `, in ${group.stage}`;
  const program = group.program && (members[0].call ?? group.program);
  const summary = make("summary", {},
    make("span", { className: `status ${status}` }, group.status === PASS ? "pass, with a note" : status),
    make("b", {}, names.slice(0, NAMES).join(", ") + others),
    ...prose(group.cause),
    make("small", {}, counted(resultsIn(members), "result") + (isRandom(members[0].subject) ? " of random programs" : "") + stage),
    ...program ? [make("span", { className: "program" }, program)] : []);
  const details = make("details", { open: open.has(group.id), dataset: { cause: group.id } }, summary);
  const remember = (name) => {
    open.delete(group.id);
    if (name !== null) open.set(group.id, name);
    note({ open });
  };
  const fill = async () => {
    const body = await bodyOf(group, wanted, open.get(group.id), remember);
    details.querySelector(".body")?.remove();
    details.append(body);
    reveal(body.querySelector(".calls [aria-pressed=true]"), body.firstChild);
  };
  summary.onclick = async (event) => {
    event.preventDefault();
    details.open = !details.open;
    remember(details.open ? "" : null);
    if (!details.open) return;
    await working(fill());
    details.scrollIntoView({ block: "nearest" });
  };
  if (details.open) working(fill());
  return details;
}

// A case is named by its id. Those that share one, or have none, are numbered.
function namesOf(cases) {
  const seen = new Map();
  return new Map(cases.map((each) => {
    const count = seen.set(each.id, (seen.get(each.id) ?? 0) + 1).get(each.id);
    return [each, each.id && count === 1 ? each.id : `${each.id}~${count}`];
  }));
}

async function bodyOf(group, wanted, name, remember) {
  const [scripts] = await Promise.all([group.scripts ? unpacked(group.scripts) : [], casesUnpacked]);
  const names = namesOf(group.cases), cases = group.cases.filter(wanted);
  const first = Math.max(0, cases.findIndex((each) => names.get(each) === name));
  const list = make("div", { className: "calls", role: "group", ariaLabel: "Cases" });
  const about = make("div", {}, ...described(cases[first], scripts));
  paged(list, cases, CASES, (each) => make("button", {
    ariaPressed: String(each === cases[first]),
    onclick: ({ currentTarget }) => {
      list.querySelector("[aria-pressed=true]").ariaPressed = "false";
      currentTarget.ariaPressed = "true";
      about.replaceChildren(...described(each, scripts));
      remember(names.get(each));
    },
  }, each.call || each.id || subjects[each.subject], " ", make("small", {}, settingOf(each.column))), first);
  return make("div", { className: "body" }, list, about);
}

function described({ message, notes, operations, id, script }, scripts) {
  return [
    make("pre", { className: "message", hidden: !message }, message),
    ...notes.map((text) => make("p", { className: "note" }, ...prose(text))),
    make("p", { className: "operations quiet", hidden: !operations }, `Operations: ${operations}`),
    make("p", { className: "id quiet" }, id),
    ...scripts[script] ? reproducer(scripts[script]) : [],
  ];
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
