// The data, and the helpers that every part uses. Text reaches the page only as text nodes.
const byId = (id) => document.getElementById(id);
const DATA = JSON.parse(byId("overview").textContent);
const COLUMN = new Map(DATA.metrics.map((name, n) => [name, n]));
const ALL = DATA.points.map((p, index) => ({ ...p, index, curve: p.labels, labels: DATA.labels[p.labels] }));
const POINTS = ALL.filter((p) => !is(p, "reference"));
const REFERENCES = ALL.filter((p) => is(p, "reference"));
const AXES = [...new Set(DATA.labels.flatMap(Object.keys))].filter((axis) => levels(POINTS, axis).length > 1);
const PALETTE = ["#1f63c6", "#e07b00", "#12946b", "#c9407f", "#7a55c7", "#2aa7cf", "#8c6239", "#8a9a12", "#d1342b", "#566573"];
const INK = "#1b2430";

function is(p, mark) { return p.marks.includes(mark); }
function value(p, metric) { return p.values[COLUMN.get(metric)] ?? null; }
function level(p, axis) { return String((axis === "state" || axis === "concurrency" ? p[axis] : p.labels[axis]) ?? "-"); }
function levels(points, axis) { return [...new Set(points.map((p) => level(p, axis)))]; }

function outcome(p) { return [...new Set([p.state, DATA.causes[p.cause]?.[0] ?? p.state])].join(": "); }

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(item);
  }
  return groups;
}

const FORMATS = [0, 1, 2, 3].map((n) => new Intl.NumberFormat("en", { minimumFractionDigits: n, maximumFractionDigits: n }));
function figure(x) {
  if (x === null) return "-";
  return FORMATS[Number.isInteger(x) ? 0 : [100, 10, 1].filter((step) => Math.abs(x) < step).length].format(x);
}

function plural(count, noun) { return `${figure(count)} ${noun}${count === 1 ? "" : "s"}`; }

// A deployment, by the axes that its panel leaves open.
function nameOf(p) {
  const axes = is(p, "reference") ? ["run", "hardware", "engine", "parallelism"] : AXES;
  const words = axes.filter((axis) => !["model", "workload"].includes(axis) && (p.labels[axis] ?? "unknown") !== "unknown");
  const spell = (axis) => (["hardware", "engine", "parallelism", "run", "build"].includes(axis) ? "" : `${axis.split(".").pop()}=`);
  return words.map((axis) => spell(axis) + p.labels[axis]).join(" · ") || p.labels.parallelism;
}

function el(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child !== null && child !== undefined && child !== false));
  return element;
}

const tag = (text, kind = text) => el("span", { className: `tag ${kind}` }, text);
const note = (text) => el("p", { className: "quiet" }, text);

function select(label, name, choices, chosen, change) {
  const options = choices.map(([key, text]) => el("option", { value: key, selected: key === chosen }, text));
  return el("label", {}, `${label} `, el("select", { name, onchange: (event) => change(event.target.value) }, options));
}

function tableRow(cells, open) {
  const acts = open && { tabIndex: 0, onclick: open, onkeydown: (event) => event.key === "Enter" && open() };
  return el("tr", acts, cells.map((cell) => el("td", {}, cell ?? "-")));
}

// Rows are made a page at a time, however many items there are.
function table(header, items, makeRow = (cells) => tableRow(cells), className = "", page = 50) {
  const body = el("tbody", {});
  const more = el("button", { className: "button", onclick: () => grow(4 * page) });
  function grow(count) {
    body.append(...items.slice(body.rows.length, body.rows.length + count).map((item) => makeRow(item)));
    more.textContent = `Show more (${figure(items.length - body.rows.length)} left)`;
    more.hidden = body.rows.length === items.length;
  }
  grow(page);
  const head = header && el("thead", {}, el("tr", {}, header.map((text) => el("th", {}, text))));
  return el("div", { className: "scroll" }, el("table", { className }, head, body), more);
}

// plotly reads some HTML in its strings.
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const axisOf = (text, more) => ({
  title: { text, standoff: 8 }, gridcolor: "#edf0f4", zerolinecolor: "#c9d1db", automargin: true,
  exponentformat: "none", separatethousands: true, ...more,
});

function draw(element, traces, layout) {
  const fresh = !element.data;
  const common = {
    margin: { l: 10, r: 10, t: 24, b: 10 }, font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: INK },
    hovermode: "closest", showlegend: false, hoverlabel: { bgcolor: "#fff", align: "left" },
  };
  const config = { responsive: true, displaylogo: false, displayModeBar: element.matches(".frontier") && "hover", modeBarButtons: [["zoom2d", "pan2d", "autoScale2d", "toImage"]] };
  element.style.height = `${layout.height}px`;
  Plotly.react(element, traces, { ...common, ...layout }, config);
  if (fresh) element.on("plotly_click", ({ points }) => ALL[points[0].customdata] && openPoint(ALL[points[0].customdata]));
}

// Work is put off until its place scrolls near, so a filter costs only what is on the screen.
const waiting = new WeakMap();
const watcher = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    watcher.unobserve(target);
    if (target.isConnected) waiting.get(target)();
  }
}, { rootMargin: "200px" });

function whenSeen(element, work) {
  waiting.set(element, work);
  watcher.unobserve(element);
  watcher.observe(element);
}

function fill(element, ...children) {
  element.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.purge(plot));
  element.replaceChildren(...el("div", {}, ...children).childNodes);
}

const key = (entries) => el("div", { className: "key" },
  entries.map(([sign, colour, text]) => el("span", {}, el("b", { style: `color: ${colour}` }, sign), ` ${text}`)));
