// What the words of a search stand for. A result is found if it has each of them somewhere.
const NAMESPACE = /^(?:(?:torch|ops|aten|prims?|nn|functional|f|tensor|x)?\.)+(?!\d)/;
const squeezed = (name) => name.replace(/[._]/g, "");
const spellings = subjects.map((subject, index) => {
  const name = subject.toLowerCase();
  return {
    name, joined: name.replaceAll(".", "_"), short: squeezed(name.replace(NAMESPACE, "").replace(/^test_/, "")),
    // As `--op` takes a variant: div.floor_rounding, or only its last part.
    aliases: isRandom(index) ? ["fuzz", "random", "programs"] : data.variants[index].flatMap((each) => [each, `${name}.${each}`]),
  };
});
const operationNames = new Set(data.operations.flatMap((each) => each.toLowerCase().split(/, |::|\./)));

function termsOf(query) {
  // "wrong value" is one word, and so are "beta = 3" and "[2, 1]".
  const beginsStatus = (word) => data.statuses.some((name) => name.startsWith(word));
  const text = query.toLowerCase().replace(/\s*=\s*/g, "=").replace(/,\s+(?=-?\d)/g, ",")
    .replace(/\bwrong[\s-]+(\w+)(?!\S)/g, (both, second) => (beginsStatus(`wrong_${second}`) ? `wrong_${second}` : both));
  const words = text.split(/\s+/).map((word) => word.replace(/^["'`]+|["'`,]+$/g, ""));
  return words.filter(Boolean).map(termOf);
}

// aten::softplus, aten.softplus.default, F.softplus() and torch.nn.functional.softplus are all softplus.
function nameOf(word) {
  const dotted = word.replaceAll("::", ".").replace(/\(\)?$/, "") || word, space = dotted.match(NAMESPACE)?.[0] ?? "";
  const isOperation = /aten|prim/.test(space), rest = dotted.slice(space.length);
  return { dotted, space, isOperation, bare: isOperation ? rest.split(".")[0] : rest };
}

function isNamed({ dotted, space, bare }, { name, joined, short, aliases }) {
  if (aliases.includes(dotted)) return true;
  if (!space) return joined.includes(bare.replaceAll(".", "_")) || short === squeezed(bare);
  return name.startsWith(dotted.replace(/^torch\./, "")) || (bare ? short.startsWith(squeezed(bare)) : !/nn|func/.test(space));
}

// A word can be (part of) a status, a subject's name, an operation, a setting, or the text of a call, a cause or a message.
function termOf(word) {
  const isStatus = data.statuses.includes(word), name = nameOf(word), { space, bare } = name;
  const status = data.statuses.map((each) => `_${each}`.includes(`_${word}`) || (word.length > 4 && each.includes(word)));
  const named = spellings.map((spelling) => !isStatus && isNamed(name, spelling));
  const testFor = (...patterns) => {
    const expression = new RegExp(patterns.join("|"), "iu");
    return (text) => !isStatus && expression.test(text);
  };
  // In a sentence a name counts only whole, or "round" would find "Rounding", and with its namespace, or "aten.to" would find "to".
  const isWhole = named.includes(true) || operationNames.has(word), typed = word.replace(/\(\)$/, "(");
  const qualified = space && bare ? [`aten.${bare}`, `prim.${bare}`].map((each) => pattern(each, false)) : [];
  const inProse = remembered(testFor(pattern(typed, isWhole), ...qualified));
  const inCode = testFor(pattern(typed, false), ...space && bare ? [pattern(bare, false, "_?")] : []), inOperations = remembered(inCode);
  return {
    status, named,
    setting: data.columns.map((column) => column.some((each) => each.toLowerCase() === word)),
    // An operator that passes has no case to show, but is still found by the operations in its graphs.
    inGraphs: (subject) => name.isOperation && !isRandom(subject) && inOperations(data.operations[subject]),
    inCause: (group) => inProse(group.cause) || group.stage === word,
    inCase: ({ id, call, operations, message, notes }) => id !== undefined && (inCode(call || id) || inOperations(operations)
      || inProse(message) || inProse(notes) || (word.includes("[") && id.toLowerCase().includes(word))),
  };
}

// Many cases share a text.
function remembered(test) {
  const known = new Map();
  return (text) => known.get(text) ?? known.set(text, test(String(text))).get(text);
}

// The text, where a word begins with it. `glue` is what else may join it to the word before.
function pattern(text, isWhole, glue = "") {
  const literal = text.replace(/[.*+?^$()|[\]{}\\/]/g, "\\$&").replace(/[,=]/g, "$&\\s*").replace(/::|\\\./g, "(?:::|[._])");
  const before = /^[\p{L}\d]/u.test(text) ? `(?<![\\p{L}\\d]${glue})` : "";
  const after = /=.*\d$/.test(text) ? "(?!\\d|\\.\\d*[1-9])" : isWhole && /[\p{L}\d]$/u.test(text) ? "(?![\\p{L}\\d])" : "";
  return before + literal + after;
}

// The rows and the causes that a view shows. Each cause comes with the test for which of its cases belong.
function found(view) {
  const shown = data.columns.map((column) => view.axes.every((value, axis) => value === null || value === column[axis]));
  const rows = rowsOf(shown), terms = termsOf(view.query), hit = new Set(), causes = [];
  // A total stands for just what it counts.
  const isCounted = (row) => view.status === null || (isRandom(row.subject) === (view.total === "programs")
    && (view.total === "operators" ? row.worst === view.status : row.counts[view.status] > 0));
  // Who asks for "pass" means the operators that never fail.
  const hasStatus = (term, status, row) => term.status[status] && (status !== PASS || row.worst === PASS);
  for (const group of groups) {
    const matches = (each) => shown[each.column] && (view.status ?? group.status) === group.status && isCounted(rows.get(each.subject))
      && terms.every((term) => term.named[each.subject] || hasStatus(term, group.status, rows.get(each.subject))
        || term.setting[each.column] || term.inCause(group) || term.inCase(each));
    const isChosen = (each) => each.subject === view.subject && shown[each.column] && (view.column ?? each.column) === each.column;
    const matching = ((terms.length && group.cases) || group.cells).filter(matches);
    for (const each of matching) hit.add(each.subject);
    const members = view.subject === null ? matching : group.cells.filter(isChosen);
    if (members.length) causes.push({ group, members, wanted: view.subject === null ? matches : isChosen, isHit: matching.some(isChosen) });
  }
  const passesIn = (term, row) => row.worst === PASS && [...row.cells.keys()].some((column) => term.setting[column]);
  const isFound = (row) => hit.has(row.subject)
    || terms.every((term) => term.named[row.subject] || term.status[row.worst] || term.inGraphs(row.subject) || passesIn(term, row));
  // What the search names comes before what only mentions it.
  const distance = (subject) => Number(!terms.some((term) => term.named[subject]));
  const listed = [...rows.values()].filter((row) => isCounted(row) && isFound(row));
  listed.sort((one, other) => distance(one.subject) - distance(other.subject) || one.worst - other.worst || one.subject - other.subject);
  const nearest = ({ members }) => Number(members.every((each) => distance(each.subject)));
  if (terms.length) causes.sort((one, other) => other.isHit - one.isHit || nearest(one) - nearest(other));
  return { shown, rows, listed, causes };
}
