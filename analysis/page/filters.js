// What the reader has chosen.
const view = {
  ticked: new Map(),
  rate: "output",
  colour: ["hardware", "engine", "run", ...AXES].find((axis) => AXES.includes(axis) && !["model", "workload"].includes(axis)) ?? "parallelism",
  perUser: 0,
  statistic: "p50",
  panel: 0,
};

function filtered() {
  const rules = [...view.ticked].filter(([, ticked]) => ticked.size);
  return POINTS.filter((p) => rules.every(([axis, ticked]) => ticked.has(level(p, axis))));
}

// A level keeps its colour whatever is filtered out.
function colours() {
  const places = new Map(levels(POINTS, view.colour).map((name, n) => [name, PALETTE[n % PALETTE.length]]));
  return (p) => places.get(level(p, view.colour));
}

// For each GPU, unless none of these points has any.
function rateOf(points) {
  const perGpu = points.some((p) => p.gpus || value(p, `${view.rate}_tok_s_per_gpu`));
  return { metric: `${view.rate}_tok_s${perGpu ? "_per_gpu" : ""}`, words: `${view.rate} tokens/s${perGpu ? " per GPU" : ""}` };
}

function showFilters() {
  const menus = [...AXES, "concurrency", "state"].map(menu).filter(Boolean);
  const clear = () => { view.ticked.clear(); showFilters(); refresh(); };
  fill(byId("filters"), el("span", { className: "quiet" }, "Filter"), menus,
    el("button", { id: "clear", className: "button", onclick: clear }, "Clear"), el("span", { id: "count", className: "quiet" }));
}

function menu(axis) {
  const choices = levels(POINTS, axis);
  if (choices.length < 2) return null;
  if (axis === "concurrency") choices.sort((a, b) => a - b);
  const ticked = new Set();
  view.ticked.set(axis, ticked);
  const [summary, list] = [el("summary", {}, axis), el("div", {})];
  const details = el("details", { id: `filter-${axis}` }, summary, list);
  const tick = (choice) => (event) => {
    if (event.target.checked) ticked.add(choice); else ticked.delete(choice);
    summary.textContent = ticked.size ? `${axis}: ${ticked.size > 2 ? `${ticked.size} chosen` : [...ticked].join(", ")}` : axis;
    details.classList.toggle("on", ticked.size > 0);
    refresh();
  };
  summary.onclick = () => list.firstChild || list.append(...choices.map((choice) =>
    el("label", {}, el("input", { type: "checkbox", value: choice, onchange: tick(choice) }), ` ${choice}`)));
  return details;
}

document.addEventListener("click", (event) => {
  for (const open of document.querySelectorAll("nav details[open]")) open.open = open.contains(event.target);
});
