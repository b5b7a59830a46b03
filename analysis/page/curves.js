// Latency against concurrency, the effect of each axis, and the hours.
const MOST_CURVES = 30;
const MOST_BARS = 16;

function showLatency(points) {
  const panels = groupBy(points.filter((p) => p.concurrency && value(p, "output_tok_s")), (p) => p.panels[0]);
  const panel = panels.has(view.panel) ? view.panel : [...panels.keys()][0];
  const statistics = ["p50", "mean", "p90", "p99"].map((name) => [name, name]);
  fill(byId("latency-controls"),
    panels.size > 1 && select("For", "panel", [...panels.keys()].map((n) => [n, panelTitle(n)]), panel, (n) => { view.panel = Number(n); showLatency(points); }),
    select("Statistic", "statistic", statistics, view.statistic, (name) => { view.statistic = name; showLatency(points); }));
  if (!panels.size) return fill(byId("latency"), note("No measured point has a concurrency."));
  const rate = rateOf(panels.get(panel));
  const peak = (curve) => Math.max(...curve.map((p) => value(p, rate.metric)));
  const all = [...groupBy(panels.get(panel), (p) => p.curve).values()].sort((a, b) => peak(b) - peak(a));
  const curves = all.slice(0, MOST_CURVES).map((curve) => curve.sort((a, b) => a.concurrency - b.concurrency));
  const titles = { ttft: "TTFT", tpot: "TPOT", e2e: "end to end" };
  const plots = Object.keys(titles).map(() => el("div", {}));
  const colour = colours();
  const simulated = curves.every(([p]) => is(p, "simulated")) ? " (simulated)" : "";
  fill(byId("latency"), el("div", { className: "columns" }, plots),
    key([...groupBy(curves.flat(), (p) => level(p, view.colour))].map(([name, [p]]) => ["●", colour(p), name])),
    all.length > curves.length && note(`The ${MOST_CURVES} of ${figure(all.length)} deployments with the most throughput. Filter to see others.`));
  Object.entries(titles).forEach(([name, title], n) => {
    const metric = `${name}_${view.statistic}_ms`;
    const traces = curves.map((curve) => ({
      x: curve.map((p) => p.concurrency), y: curve.map((p) => value(p, metric)), customdata: curve.map((p) => p.index),
      hovertext: curve.map((p) => `${hover(p, rate)}<br>${metric} ${figure(value(p, metric))}`), hoverinfo: "text", mode: "lines+markers",
      line: { color: colour(curve[0]), width: 1.5 }, marker: { size: 7, symbol: curve.map((p) => KINDS[kindOf(p)].symbol) },
    }));
    const measured = [...new Set(curves.flat().map((p) => p.concurrency))];
    const log = { type: "log", tickvals: measured.length <= 12 ? measured : undefined };
    draw(plots[n], traces, { height: 320, xaxis: axisOf("concurrency", log), yaxis: axisOf(`${title} ${view.statistic}, ms${simulated}`, { rangemode: "tozero" }) });
  });
}

// Points that differ in this axis alone are paired, and their ratios averaged geometrically.
function effect(points, axis, metrics) {
  const others = AXES.filter((other) => other !== axis);
  const groups = [...groupBy(points, (p) => JSON.stringify([p.concurrency, p.marks, others.map((other) => p.labels[other])])).values()];
  const paired = groups.filter((group) => levels(group, axis).length > 1);
  const [base] = [...groupBy(paired.flat(), (p) => level(p, axis))].sort((a, b) => b[1].length - a[1].length)[0] ?? [];
  const pairs = paired.flatMap((group) => {
    const from = group.find((p) => level(p, axis) === base);
    return from ? group.filter((p) => level(p, axis) !== base).map((p) => [from, p]) : [];
  });
  const shift = (own, metric) => {
    const logs = own.map(([from, p]) => Math.log(value(p, metric) / value(from, metric))).filter(Number.isFinite);
    return logs.length ? 100 * Math.expm1(logs.reduce((a, b) => a + b) / logs.length) : null;
  };
  const bars = [...groupBy(pairs, ([, p]) => level(p, axis))].map(([name, own]) => ({ name, pairs: own.length, shifts: metrics.map((m) => shift(own, m)) }));
  return { axis, base, bars: bars.sort((a, b) => b.shifts[0] - a.shifts[0]) };
}

function showEffects(points) {
  const done = points.filter((p) => p.state === "done");
  const simulated = done.every((p) => is(p, "simulated"));
  const usable = done.filter((p) => is(p, "simulated") === simulated);
  const rate = rateOf(usable);
  const effects = AXES.map((axis) => effect(usable, axis, [rate.metric, PER_USER])).filter(({ bars }) => bars.length);
  if (!effects.length) return fill(byId("effects"), el("div", { className: "card" }, note("No two valid points at one concurrency differ in one axis alone.")));
  const plots = effects.map(() => el("div", { className: "effect" }));
  const cards = effects.map(({ axis, base, bars }, n) => el("div", { className: "card" },
    el("h3", {}, `${axis}, against ${base} `, simulated && tag("simulated")), plots[n],
    key([["■", PALETTE[0], rate.words], ["■", PALETTE[1], "tokens/s per user"]]),
    bars.length > MOST_BARS && note(`The best ${MOST_BARS} of ${figure(bars.length)}.`)));
  fill(byId("effects"), el("div", { className: "columns" }, cards));
  effects.forEach(({ bars: all }, n) => {
    const bars = all.slice(0, MOST_BARS);
    const traces = [0, 1].map((m) => ({
      type: "bar", orientation: "h", y: bars.map((_, place) => place), x: bars.map((bar) => bar.shifts[m]), marker: { color: PALETTE[m] },
      texttemplate: "%{x:+.1f}%", textposition: "outside", constraintext: "none", cliponaxis: false, hoverinfo: "skip",
    }));
    const ticktext = bars.map((bar) => `${plain(bar.name.length > 32 ? `…${bar.name.slice(-31)}` : bar.name)}<br>${plural(bar.pairs, "pair")}`);
    const reach = 1.6 * Math.max(5, ...bars.flatMap((bar) => bar.shifts.map(Math.abs)));
    draw(plots[n], traces, {
      height: 64 + 48 * bars.length, xaxis: axisOf("", { ticksuffix: "%", range: [-reach, reach] }),
      yaxis: axisOf("", { tickvals: traces[0].y, ticktext, autorange: "reversed", showgrid: false, zeroline: false }),
    });
  });
}

function showHours() {
  const uses = { loading: "#8794a3", warming: "#8db8f0", measuring: "#1f63c6", checking: "#12946b", failed: "#d1342b", overhead: "#e9b44c" };
  const sum = (job) => Object.values(job).reduce((a, b) => a + b);
  fill(byId("hours"));
  for (const account of DATA.hours) {
    const all = Object.entries(account.jobs).sort((a, b) => sum(b[1]) - sum(a[1]));
    const [jobs, plot] = [all.slice(0, MOST_BARS), el("div", {})];
    byId("hours").append(el("div", { className: "card" },
      el("h3", {}, (DATA.hours.length > 1 ? `${account.run}: ` : "") + account.text), plot,
      key(Object.entries(uses).map(([use, colour]) => ["■", colour, use])),
      all.length > jobs.length && note(`The ${MOST_BARS} costliest of ${figure(all.length)} jobs.`)));
    const traces = Object.entries(uses).map(([use, color]) => ({
      type: "bar", orientation: "h", name: use, marker: { color }, hoverinfo: "x+name",
      y: jobs.map(([name]) => plain(name)), x: jobs.map(([, job]) => job[use]),
    }));
    draw(plot, traces, { height: 84 + 24 * jobs.length, barmode: "stack", xaxis: axisOf(account.unit, { hoverformat: ".3r" }), yaxis: axisOf("", { type: "category", autorange: "reversed" }) });
  }
}
