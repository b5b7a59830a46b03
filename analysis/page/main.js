function refresh() {
  const points = filtered();
  byId("count").textContent = (points.length < POINTS.length ? `${figure(points.length)} of ` : "") + plural(POINTS.length, "point");
  byId("clear").hidden = points.length === POINTS.length;
  showFrontiers(points);
  whenSeen(byId("latency"), () => showLatency(points));
  whenSeen(byId("effects"), () => showEffects(points));
  showGrid(points);
  showCauses(points);
}

function start() {
  byId("about").textContent = DATA.about.join(" · ");
  fill(byId("states"), [...groupBy(POINTS, (p) => p.state)].map(([state, own]) => tag(`${figure(own.length)} ${state}`, state)));
  const simulated = POINTS.filter((p) => is(p, "simulated")).length;
  const banner = (kind, text) => el("p", { className: `banner ${kind}` }, text);
  fill(byId("banners"),
    simulated > 0 && banner("simulated", `${simulated === POINTS.length ? "Every point is" : `${figure(simulated)} of these points ${simulated > 1 ? "are" : "is"}`} simulated. A rehearsal tests the plumbing, and says nothing about speed.`),
    DATA.history && banner(DATA.history.regression ? "worse" : "same", `Against the baseline. ${DATA.history.headline}.`));
  byId("history-section").hidden = !DATA.history;
  byId("hours-section").hidden = !DATA.hours.length;
  if (DATA.history) showHistory(DATA.history);
  showFilters();
  showFrontierControls();
  refresh();
  whenSeen(byId("hours"), showHours);
  const linked = ALL.find((p) => `#${p.id}` === location.hash);
  if (linked) openPoint(linked);
}

start();
