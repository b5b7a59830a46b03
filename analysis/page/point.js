// One point's details, in a drawer.
let details;

function flattened(tree, path = "") {
  if (tree === null || typeof tree !== "object" || Array.isArray(tree)) {
    return Array.isArray(tree) && !tree.length ? [] : [[path, typeof tree === "string" ? tree : JSON.stringify(tree)]];
  }
  return Object.entries(tree).flatMap(([name, inner]) => flattened(inner, path ? `${path}.${name}` : name));
}

function closePoint() {
  byId("point").hidden = true;
  history.replaceState(null, "", "#");
}

function openPoint(p) {
  details ??= JSON.parse(byId("details").textContent);
  const own = details.points[p.index];
  const part = (title, content) => (content ? [el("h3", {}, title), content].flat() : []);
  const pairs = (lines) => lines.length > 0 && table(null, lines, undefined, "", 500);
  const explained = (kind, n) => {
    const [name, evidence, fix, node] = DATA.causes[n];
    return el("p", { className: `banner ${kind}` }, el("b", {}, `${name}${node ? ` on ${node}` : ""}: `), evidence, el("br", {}), fix);
  };
  const plot = own.timeline.tpot_ms.some((ms) => ms !== null) && el("div", { id: "timeline" });
  const repeats = own.repeats.length > 1 ? [["output_tok_s of each repeat", own.repeats.map(figure).join(" / ")]] : [];
  const statistics = ["mean", "p50", "p90", "p99", "p99.9", "std"];
  const latencies = ["ttft", "tpot", "itl", "e2e"].map((name) => [name, ...statistics.map((one) => figure(value(p, `${name}_${one}_ms`)))])
    .filter(([, ...cells]) => cells.some((cell) => cell !== "-"));
  const metrics = DATA.metrics.filter((name) => value(p, name) !== null && !/^(ttft|tpot|itl|e2e)_(mean|std|p[\d.]+)_ms$/.test(name)).map((name) => [name, figure(value(p, name))]);
  const drawer = byId("point");
  drawer.hidden = false;
  fill(drawer,
    el("div", { className: "heading" }, el("h2", {}, nameOf(p) + (p.concurrency ? `, concurrency ${p.concurrency}` : "")),
      el("button", { className: "button", onclick: closePoint }, "Close")),
    el("p", {}, [p.state, ...p.marks].map((mark) => tag(mark)), ` ${p.id} · ${panelTitle(p.panels[0])}`, p.gpus ? ` · ${plural(p.gpus, "GPU")}` : ""),
    p.cause !== null && explained(p.state, p.cause), p.warnings.map((n) => explained("warning", n)),
    own.rerun ? part("Repeat it", el("code", {}, own.rerun)) : part("From", el("code", {}, own.source)),
    part("Serve it", own.serve && el("code", {}, own.serve)),
    part("TPOT over time", plot),
    part("Checks", pairs(Object.entries(own.checks))),
    part("Latency, ms", latencies.length > 0 && table(["", ...statistics], latencies, undefined, "figures")),
    part("Figures", pairs([...repeats, ...metrics])),
    part("Settings", pairs(flattened(details.trees[own.settings]))),
    part("Provenance", pairs(flattened(details.trees[own.provenance]))));
  drawer.scrollTop = 0;
  if (plot) {
    const trace = { x: own.timeline.t_s, y: own.timeline.tpot_ms, mode: "lines+markers", marker: { size: 3 }, line: { color: PALETTE[0], width: 1.5 } };
    draw(plot, [trace], { height: 220, xaxis: axisOf("seconds"), yaxis: axisOf("TPOT, ms", { rangemode: "tozero" }) });
  }
  history.replaceState(null, "", `#${p.id}`);
}

document.addEventListener("keydown", (event) => event.key === "Escape" && closePoint());
