
// The controls, and the page as a whole.

function list(parent, texts) {
  for (const text of texts) parent.append(element("li", {}, text));
}

/** Runs `draw`, which replaces elements, and keeps a keyboard user where they were. */
function redraw(draw, key = document.activeElement.dataset?.key) {
  const before = document.activeElement;
  const region = before.closest("#tree");
  draw();
  remember();
  if (before.isConnected && !before.closest("[hidden]")) return;
  const same = document.querySelector(`[data-key="${key}"]:enabled`);
  isRefocusing = true;
  (same ?? region?.querySelector("tbody button:enabled") ?? byId("flame").querySelector('[tabindex="0"]') ?? byId("search")).focus({ preventScroll: true });
  isRefocusing = false;
}

function change(changes) {
  Object.assign(state, { lines: FIRST_LINES }, changes);
  state.zoom = counterpart(state.zoom);
  if ("query" in changes) folds.searching.clear();
  if ("depth" in changes) Object.values(folds).forEach((choices) => choices.clear());
  redraw(() => drawAll(!("query" in changes || "sort" in changes)));
}

function drawAll(withFlame) {
  if (withFlame) drawFlame();
  markFlame();
  drawControls();
  drawTable();
  drawKernels();
}

/** The clock to draw `zoom` on: the chosen one, unless the node has no time on it. */
function clockFor(zoom) {
  if (state.onlyClock) return state.clock;
  return [state.clock, ...page.clocks.keys()].find((clock) => zoom.extent[clock]?.[0] > 0) ?? state.clock;
}

/** Each zoom is an entry in the browser's history, so that Back undoes it. */
function zoomTo(zoom) {
  if (zoom === state.zoom) return;
  remember();
  history.pushState(null, "");
  change({ zoom, clock: clockFor(zoom) });
}

/** An entry in the history may be from before the file was replaced by another run's. */
const identity = [byId("data").textContent.length, ...page.heading].join();

/** Keeps the reader's place in the history's current entry, for Back and for a reload. */
function remember() {
  const choices = { folds: Object.values(folds), detailed, scroll: [scrollX, scrollY] };
  // Some browsers refuse more than a hundred of these in ten seconds.
  try { history.replaceState({ identity, state: { ...state, zoom: state.zoom.id }, ...choices }, ""); } catch {}
}

function restore() {
  const kept = history.state?.identity === identity ? history.state : null;
  Object.assign(state, kept?.state);
  state.zoom = tree().nodes[kept?.state.zoom ?? 0];
  if (kept) {
    [folds.browsing, folds.searching] = kept.folds;
    detailed.clear();
    kept.detailed.forEach((key) => detailed.add(key));
  }
  [byId("all-labels").checked, byId("all-columns").checked] = [state.allLabels, state.allColumns];
  [byId("search").value, byId("depth").value] = [state.query, state.depth];
  redraw(() => (drawAll(true), kept && scrollTo(...kept.scroll)));
}

function matchesText() {
  if (!state.query) return "";
  const { count: found, hits } = search();
  if (found === 0) {
    const isFolded = !state.allLabels && view(page.trees[1]).nodes.some(matches) && !tree().nodes.some(matches);
    const isLabel = isFolded || (state.mode === "functions" && zoomed().some(matches));
    return `No match${state.zoom.parent ? " in this zoom" : ""}.${isLabel ? " A label matches: turn on “All labels”." : ""}`;
  }
  const sums = addUp(hits).filter((row) => !state.onlyClock || row.clock === state.clock).map((row) => {
    const figure = row.cells[TOTAL][1] < 0 ? "no time" : row.cells[TOTAL][0];
    const share = cellOf(row, SHARE) ? ` (${cellOf(row, SHARE)[0]})` : "";
    return [`${figure}${share} on ${page.clocks[row.clock].name}`, ...row.remarks].join(", ");
  });
  return `${count(found)} ${found === 1 ? "match" : "matches"}${sums.length > 0 ? ": " : ""}${sums.join("; ")}`;
}

function drawControls() {
  for (const choice of byId("modes").children) choice.ariaPressed = choice.value === state.mode;
  byId("depth").disabled = state.mode === "functions";
  byId("matches").textContent = matchesText();
  byId("zoom").hidden = !state.zoom.parent;
  byId("zoom-path").textContent = `Shares are of ${pathText(state.zoom)}.`;
  // The table's headings stay in view just below the controls, whose height follows their text.
  byId("calls").style.setProperty("--controls", `${byId("controls").offsetHeight}px`);
}

document.title = ["gpu-timed", ...page.heading.slice(0, 1)].join(": ");
list(byId("heading"), page.heading);
list(byId("notes"), page.notes);
list(byId("legend"), [...page.totals, ...page.legend]);
byId("never-called").hidden = page.neverCalled.length === 0;
byId("never-called").firstChild.textContent = `Annotated but never called: ${page.neverCalled.length}`;
list(byId("never-called").lastChild, page.neverCalled);

const levels = largest(tree().nodes.map(({ depth }) => depth));
for (let depth = 1; depth < levels; depth++) byId("depth").append(element("option", { value: depth }, `${depth}`));
byId("depth").parentNode.hidden = levels < 2;
byId("depth").onchange = ({ target }) => change({ depth: +target.value });
byId("all-labels").parentNode.hidden = !page.hasLabels;
byId("all-labels").onchange = ({ target }) => change({ allLabels: target.checked });
byId("all-columns").onchange = ({ target }) => change({ allColumns: target.checked });
byId("search").oninput = ({ target }) => change({ query: target.value.trim().toLowerCase() });
for (const choice of byId("modes").children) choice.onclick = () => change({ mode: choice.value });
byId("zoom-out").onclick = () => zoomTo(tree().root);

addEventListener("keydown", (event) => {
  const isTyping = event.target === byId("search");
  if (event.key === "/" && !isTyping && !event.ctrlKey && !event.metaKey) {
    byId("search").select();
    byId("search").focus();
  } else if (event.key !== "Escape") {
    return;
  } else if (state.zoom.parent && !(isTyping && state.query)) {
    zoomTo(tree().root);
  } else {
    byId("search").value = "";
    change({ query: "" });
  }
  event.preventDefault();
});
history.scrollRestoration = "manual";
addEventListener("popstate", restore);
addEventListener("scrollend", remember);
addEventListener("pagehide", remember);
addEventListener("resize", () => redraw(() => drawAll(true)));

drawRanks();
restore();
