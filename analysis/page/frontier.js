// Tokens/s per GPU against tokens/s per user, for each model and workload.
const PER_USER = "tok_s_per_user";
const MOST_MARKERS = 1200; // SVG stays quick up to here, and needs no WebGL
const KINDS = {
  measured: { symbol: "circle", sign: "●" },
  pinned: { symbol: "diamond", sign: "◆", words: "pinned acceptance" },
  simulated: { symbol: "square-open", sign: "□" },
  invalid: { symbol: "x", sign: "✖" },
};
const kindOf = (p) => (p.state === "invalid" ? "invalid" : ["simulated", "pinned"].find((mark) => is(p, mark)) ?? "measured");

// The points that no other beats on both figures, from most throughput to fastest.
function frontier(points, metric) {
  const fastest = [...points].sort((a, b) => value(b, PER_USER) - value(a, PER_USER) || value(b, metric) - value(a, metric));
  const kept = [];
  for (const p of fastest) if (!kept.length || value(p, metric) > value(kept.at(-1), metric)) kept.push(p);
  return kept.reverse();
}

function showFrontierControls() {
  const set = (name) => (chosen) => { view[name] = chosen; refresh(); };
  const axes = AXES.filter((axis) => !["model", "workload"].includes(axis));
  const least = el("input", { type: "number", name: "per-user", min: 0, placeholder: "any", oninput: () => set("perUser")(Number(least.value)) });
  fill(byId("frontier-controls"),
    el("label", {}, "At least ", least, " tokens/s per user"),
    select("Count", "rate", [["output", "output tokens"], ["total", "input and output tokens"]], view.rate, set("rate")),
    axes.length > 1 && select("Colour by", "colour", axes.map((axis) => [axis, axis]), view.colour, set("colour")));
}

const panelTitle = (n) => DATA.panels[n].join(" · ");

function showFrontiers(points) {
  const panels = groupBy(points, (p) => p.panels[0]);
  for (const { panels: [n] } of REFERENCES) if (!panels.has(n) && !POINTS.some((p) => p.panels[0] === n)) panels.set(n, []);
  const cards = [...panels].map(([n, own]) => {
    const card = el("div", { className: "card panel" }, el("h3", {}, panelTitle(n)));
    whenSeen(card, () => showPanel(card, own, REFERENCES.filter((p) => p.panels.includes(n))));
    return card;
  });
  fill(byId("frontiers"), cards.length ? cards : note("No point fits the filters."));
}

function showPanel(card, points, references) {
  const rate = rateOf(points.length ? points : references);
  const drawable = (p) => value(p, rate.metric) !== null && value(p, PER_USER) !== null;
  const shown = points.filter(drawable);
  const [real, simulated] = [false, true].map((wanted) =>
    frontier(shown.filter((p) => p.state === "done" && is(p, "simulated") === wanted), rate.metric));
  const curves = [...groupBy(references.filter(drawable), nameOf).values()];
  if (!shown.length && !curves.length) {
    card.style.minHeight = 0;
    const lacking = points.some((p) => p.state === "done");
    return card.append(note(lacking ? `These results lack TPOT or ${rate.words}.` : "Nothing has been measured here."));
  }
  const leading = real.length ? real : simulated;
  const choice = leading.find((p) => value(p, PER_USER) >= view.perUser);
  const [plot, remark, colour] = [el("div", { className: "frontier" }), el("span", { className: "remark" }), colours()];
  const named = [...groupBy(shown, (p) => level(p, view.colour))].map(([name, [p]]) => ["●", colour(p), name]);
  const kinds = [...new Set(shown.map(kindOf))].filter((kind) => kind !== "measured");
  const legend = key([
    ...(named.length <= 2 * PALETTE.length ? named : []),
    ...kinds.map((kind) => [KINDS[kind].sign, INK, KINDS[kind].words ?? kind]),
    ...(real.length ? [["―", INK, "Pareto frontier"]] : []),
    ...(simulated.length ? [["┈", INK, "simulated frontier"]] : []),
    ...curves.map(([p]) => ["☆", "#8794a3", `reference: ${nameOf(p)}`]),
  ]);
  legend.append(remark);
  card.append(el("div", {}, plot, legend), el("div", {}, answer(choice, rate), frontierTable(leading, rate, colour)));

  const trace = (members, more) => ({
    x: members.map((p) => value(p, PER_USER)), y: members.map((p) => value(p, rate.metric)),
    customdata: members.map((p) => p.index), hovertext: members.map((p) => hover(p, rate)), hoverinfo: "text", ...more,
  });
  const onFrontier = new Set([...real, ...simulated]);
  const limit = { type: "line", x0: view.perUser, x1: view.perUser, yref: "paper", y0: 0, y1: 1, line: { color: "#8794a3", width: 1, dash: "dash" } };
  function redraw(x, y) {
    const inside = (at, range) => !range || (at >= range[0] && at <= range[1]);
    const visible = shown.filter((p) => inside(value(p, PER_USER), x) && inside(value(p, rate.metric), y));
    const markers = thinned(visible, rate.metric, onFrontier);
    remark.textContent = markers.length < visible.length ? `${figure(markers.length)} of ${figure(visible.length)} drawn: zoom or filter for the rest` : "";
    const small = markers.length > 200 ? 5 : 8;
    draw(plot, [
      ...curves.map((curve) => trace(curve.sort((a, b) => value(a, PER_USER) - value(b, PER_USER)),
        { name: "reference", mode: "lines+markers", line: { color: "#8794a3", dash: "dash", width: 1.5 }, marker: { symbol: "star-open", size: 9 } })),
      trace(real, { name: "frontier", mode: "lines", hoverinfo: "skip", line: { color: INK, width: 1.5 } }),
      trace(simulated, { name: "simulated frontier", mode: "lines", hoverinfo: "skip", line: { color: INK, width: 1, dash: "dot" } }),
      trace(choice ? [choice] : [], { name: "choice", mode: "markers", hoverinfo: "skip", marker: { symbol: "circle-open", size: 22, color: INK } }),
      ...[...groupBy(markers, kindOf)].map(([kind, members]) => trace(members, {
        name: kind, mode: "markers",
        marker: {
          symbol: KINDS[kind].symbol, color: members.map(colour), line: { color: "#fff", width: kind === "simulated" ? 2 : 0.5 },
          size: members.map((p) => (onFrontier.has(p) ? small + 3 : small)), opacity: members.map((p) => (onFrontier.has(p) ? 1 : 0.6)),
        },
      })),
    ], {
      height: 420, shapes: view.perUser ? [limit] : [],
      xaxis: axisOf("tokens/s per user", { rangemode: "tozero", range: x, autorange: !x }),
      yaxis: axisOf(rate.words + (real.length || !simulated.length ? "" : " (simulated)"), { rangemode: "tozero", range: y, autorange: !y }),
    });
  }
  redraw();
  const zoomed = (axis) => (plot.layout[axis].autorange ? undefined : plot.layout[axis].range);
  if (shown.length > MOST_MARKERS) plot.on("plotly_relayout", () => redraw(zoomed("xaxis"), zoomed("yaxis")));
}

// Of like points that overlap on the screen, one is drawn. The frontier always is.
function thinned(points, metric, kept) {
  const scale = (name) => {
    const all = points.map((p) => value(p, name));
    const [low, high] = [Math.min, Math.max].map((pick) => all.reduce((a, b) => pick(a, b), all[0]));
    return (p) => (value(p, name) - low) / (high - low || 1);
  };
  const [x, y] = [scale(PER_USER), scale(metric)];
  let markers = points;
  for (let cells = 160; markers.length > MOST_MARKERS && cells > 4; cells *= 0.75) {
    const spot = (p) => (kept.has(p) ? p.index : `${Math.round(x(p) * cells)} ${Math.round(y(p) * cells)} ${kindOf(p)}`);
    markers = [...groupBy(points, spot).values()].map((like, n) => like[n % like.length]);
  }
  return markers;
}

function hover(p, rate) {
  return [
    `<b>${plain(nameOf(p))}</b>`,
    [p.concurrency && `concurrency ${p.concurrency}`, p.gpus && plural(p.gpus, "GPU"), ...p.marks].filter(Boolean).join(", "),
    `${figure(value(p, rate.metric))} ${rate.words}`,
    `${figure(value(p, PER_USER))} tokens/s per user`,
    ...(p.cause === null ? [] : [plain(outcome(p))]),
  ].join("<br>");
}

function answer(p, rate) {
  const limit = view.perUser ? ` at ${figure(view.perUser)} tokens/s per user or more` : "";
  if (!p) return el("div", { className: "answer" }, `There is no valid point${limit}.`);
  return el("div", { className: "answer" },
    el("span", { className: "quiet small" }, `The most ${rate.words}${limit}`),
    el("strong", {}, nameOf(p) + (p.concurrency ? `, concurrency ${p.concurrency}` : "")),
    `${figure(value(p, rate.metric))} ${rate.words}, ${figure(value(p, PER_USER))} per user `,
    p.marks.map((mark) => tag(mark)), p.warnings.length > 0 && tag(plural(p.warnings.length, "warning"), "warning"));
}

function frontierTable(points, rate, colour) {
  const header = ["On the frontier", "concurrency", rate.words.replace(/^\w+ tokens/, "tok"), "tok/s per user", "TTFT p50, ms"];
  const cells = (p) => [
    [el("b", { style: `color: ${colour(p)}` }, `${KINDS[kindOf(p)].sign} `), nameOf(p)],
    figure(p.concurrency), ...[rate.metric, PER_USER, "ttft_p50_ms"].map((metric) => figure(value(p, metric))),
  ];
  return table(header, points, (p) => tableRow(cells(p), () => openPoint(p)), "figures");
}
