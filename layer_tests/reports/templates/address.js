// The view is kept in the address, by names, so that it survives a reload and can be sent to someone.
const TOTALS = ["operators", "results", "programs"];
// `open` maps each open cause to the name of the case that it shows. While it is null, a chosen row opens its first cause.
const EVERYTHING = { query: "", status: null, total: TOTALS[0], subject: null, column: null, axes: axisDefaults, open: null };

function viewOf(hash) {
  const given = new URLSearchParams(hash.slice(1));
  const position = (names, key) => (names.includes(given.get(key)) ? names.indexOf(given.get(key)) : null);
  const subject = position(subjects, "op");
  const open = given.getAll("open").map((each) => each.match(/^([^:]*):?(.*)$/s).slice(1));
  return {
    query: given.get("search") ?? "",
    status: position(data.statuses, "status"),
    total: TOTALS[position(TOTALS, "of") ?? 0],
    subject,
    column: subject === null ? null : position(columnNames, "column"),
    axes: data.axes.map((axis, index) => axisValues[index][position(axisValues[index], axis)] ?? axisDefaults[index]),
    open: open.length ? new Map(open.filter(([id]) => groups.some((group) => group.id === id))) : null,
  };
}

function hashOf(view) {
  const open = [...view.open ?? []].map(([id, name]) => (name ? `${id}:${name}` : id));
  const allClosed = view.open?.size === 0 && view.subject !== null;
  const named = [
    ["search", view.query || null], ["status", data.statuses[view.status]],
    ["of", view.status === null || view.total === TOTALS[0] ? null : view.total],
    ["op", subjects[view.subject]], ["column", columnNames[view.column]],
    ...data.axes.map((axis, index) => [axis, view.axes[index] === axisDefaults[index] ? null : view.axes[index]]),
    ...(allClosed ? [""] : open).map((each) => ["open", each]),
  ];
  return `#${new URLSearchParams(named.filter(([, value]) => value != null))}`;
}
