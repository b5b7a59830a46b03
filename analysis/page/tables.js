// The grid, the causes and the night's verdicts.
const MOST_COLUMNS = 12;

function showGrid(points) {
  const rate = rateOf(points);
  const axes = [...new Set([...AXES, "parallelism"])];
  const columns = [...new Set(points.map((p) => p.concurrency))].sort((a, b) => a - b);
  const wide = columns.length > MOST_COLUMNS;
  const cell = (p) => {
    const words = p.state === "done" ? figure(value(p, rate.metric)) : outcome(p);
    const text = [wide && `${figure(p.concurrency)}:`, words, ...(p.state === "done" ? p.marks.map((mark) => mark.replace("simulated", "sim.")) : []), p.warnings.length && "⚠"].filter(Boolean).join(" ");
    return el("button", { className: `tag ${p.state} ${p.state === "done" ? p.marks.join(" ") : ""}`, onclick: () => openPoint(p) }, text);
  };
  const line = (curve) => tableRow([
    ...axes.map((axis) => level(curve[0], axis)),
    ...(wide ? [curve.map(cell)] : columns.map((column) => curve.filter((p) => p.concurrency === column).map(cell))),
  ]);
  byId("grid-note").textContent = `${rate.words} at each concurrency; ⚠ has a warning; click a cell for its details`;
  fill(byId("grid"), table([...axes, ...(wide ? ["concurrency"] : columns.map(figure))], [...groupBy(points, (p) => p.curve).values()], line));
}

function showCauses(points) {
  const notes = points.flatMap((p) => [...(p.cause === null ? [] : [[p, p.state, p.cause]]), ...p.warnings.map((n) => [p, "warning", n])]);
  const kinds = [...groupBy(notes, ([, kind, n]) => `${kind} ${DATA.causes[n][0]}`).values()];
  kinds.sort((a, b) => (a[0][1] === "warning") - (b[0][1] === "warning") || b.length - a.length);
  const line = (like) => {
    const [p, kind, n] = like[0];
    const [name, evidence, fix] = DATA.causes[n];
    return tableRow([tag(kind === name ? name : `${kind}: ${name}`, kind), figure(like.length), `${nameOf(p)}, concurrency ${figure(p.concurrency)}: ${evidence}`, fix], () => openPoint(p));
  };
  fill(byId("causes"), kinds.length ? table(["", "points", "the first", "fix"], kinds, line) : note("None."));
}

function showHistory({ trends: [header, lines], differences }) {
  const at = header.indexOf("verdict");
  const line = (cells) => tableRow(cells.map((cell, n) => (n === at ? tag(cell) : cell)));
  fill(byId("history"), table(header, lines, line, "", 15), differences[1].length > 0 && [el("br", {}), table(...differences, undefined, "differences", 10)].flat());
}
