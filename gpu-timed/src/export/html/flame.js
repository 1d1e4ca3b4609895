
// The flame graph.

const BAR_HEIGHT = 24;
/** Narrower callees share one bar. */
const NARROWEST_BAR = 3;
/** Each is `{ made, level, left, right, nodes, hidesCallees }`, with its edges in pixels. */
let flameBars = [];

/** The first of `texts` that fits whole, since a cut figure reads as another figure. */
const fitting = (texts, pixels) => texts.find((text) => text && textWidth(text, 12) + 5 <= pixels);

function barOf(node, pixels) {
  const [, ns, isEstimate] = node.extent[state.clock] ?? [];
  const own = node.rows.filter((row) => row.clock === state.clock);
  // A caller with no time of its own has a bar only to hold its callees.
  const hasTime = node.rows.length > 0 ? own.some((row) => row.cells[TOTAL][1] >= 0) : ns !== undefined && !node.parent;
  const name = node.parent ? node.name + (own[0]?.marks ?? "") : "all";
  const lacking = own.map((row) => notTimed(row.untimed)).filter(Boolean);
  const clock = page.clocks[state.clock].name;
  const absent = ns > 0 ? `${duration(ns, isEstimate)} in callees` : own.length > 0 ? "no time" : `no time: it did not run on ${clock}`;
  const figures = [hasTime ? duration(ns, isEstimate) : absent, ...lacking].join(" · ");
  const share = ns / whole(state.clock);
  const isInside = node.depth >= state.zoom.depth && share < Infinity;
  const title = `${name} · ${figures}${isInside ? ` · ${percent(share, isEstimate)}` : ""}`;
  const short = node.short ?? name;
  const text = fitting([`${name} · ${figures}`, `${short} · ${figures}`, name, short], pixels);
  // Small print leaves room for a layer's number. Anything longer ends in an ellipsis.
  const isTiny = !text && textWidth(short, 9) + 1 <= pixels;
  const properties = { title, ariaLabel: title, tabIndex: -1, onclick: () => zoomTo(node) };
  const made = button(`bar ${node.key}`, properties, text ?? (isTiny || pixels >= 24 ? short : ""));
  made.classList.toggle("tiny", isTiny);
  const hue = [...node.name.replace(/ \[.*\]$/s, "")].reduce((hue, letter) => (hue * 31 + letter.codePointAt(0)) % 150, 0);
  made.style.setProperty("--hue", 110 + hue);
  made.classList.toggle("tight", textWidth(made.textContent, 12) + 12 > pixels);
  return made;
}

function drawFlame() {
  byId("flame-section").hidden = state.clock < 0;
  if (state.clock < 0) return;
  const extent = (node) => node.extent[state.clock]?.[0] ?? 0;
  const full = byId("flame").clientWidth || 1200;
  const pixels = (ns) => (ns > 0 ? (full * ns) / extent(state.zoom) : 0);
  const deepest = Math.max(state.zoom.depth - 1, 0) + state.depth;
  flameBars = [];
  function add(made, level, left, width, nodes, hidesCallees) {
    made.style.cssText += `top:${level * BAR_HEIGHT}px;left:${(100 * left) / full}%;width:${(100 * width) / full}%`;
    flameBars.push({ made, level, left, right: left + width, nodes, hidesCallees });
  }
  function callees(parent, left) {
    if (parent.depth >= deepest) return;
    const narrow = [];
    for (const node of parent.children.filter((node) => extent(node) > 0)) {
      const width = pixels(extent(node));
      if (width < NARROWEST_BAR) {
        narrow.push(node);
        continue;
      }
      add(barOf(node, width), node.depth, left, width, [node], node.depth >= deepest);
      callees(node, left);
      left += width;
    }
    if (narrow.length === 0) return;
    const width = pixels(narrow.reduce((sum, node) => sum + extent(node), 0));
    const title = narrow.length === 1 ? narrow[0].name : `${count(narrow.length)} smaller`;
    add(element("div", { className: "rest", title }, fitting([title], width - 6) ?? ""), parent.depth + 1, left, width, narrow, true);
  }
  for (const node of [tree().root, ...pathOf(state.zoom)]) {
    const made = barOf(node, full);
    made.classList.toggle("above", node !== state.zoom || !node.parent || extent(node) === 0);
    made.tabIndex = node === state.zoom ? 0 : -1;
    add(made, node.depth, 0, full, [node], false);
  }
  callees(state.zoom, 0);
  byId("flame").replaceChildren(element("div", {}, flameBars.map(({ made }) => made)));
  byId("flame").style.height = `${(largest(flameBars.map(({ level }) => level)) + 1) * BAR_HEIGHT}px`;
  byId("flame-title").textContent = page.clocks[state.clock].isHost ? "Host time (not device time)" : "Device time";
  const choice = ({ name, isTimed }, clock) => {
    const onclick = () => change({ clock, onlyClock: page.clocks.length > 1 });
    const made = button(`clock ${clock}`, { ariaPressed: clock === state.clock, title: "Show only this clock", onclick }, name);
    return isTimed ? made : [];
  };
  const every = button("every clock", { onclick: () => change({ onlyClock: false }) }, "All in the table");
  byId("clocks").replaceChildren(...page.clocks.flatMap(choice), ...(state.onlyClock ? [every] : []));
}

/** A match that has no bar of its own marks the bar that holds it. */
function markFlame() {
  const { hits, above } = search();
  byId("flame").classList.toggle("searched", state.query !== "");
  for (const { made, nodes, hidesCallees } of flameBars) {
    made.classList.toggle("match", nodes.some((node) => hits.has(node) || (hidesCallees && above.has(node))));
  }
}

/** The graph is one stop for Tab, and the arrow keys move within it. */
byId("flame").onkeydown = (event) => {
  const all = flameBars.filter(({ made }) => made.tagName === "BUTTON");
  const from = all.find(({ made }) => made === event.target);
  if (!from || event.altKey || !event.key.startsWith("Arrow")) return;
  event.preventDefault();
  const level = all.filter((bar) => bar.level === from.level);
  const overlapping = (step) => all.find((bar) => bar.level === from.level + step && bar.left < from.right - 1 && bar.right > from.left + 1);
  const to = {
    ArrowLeft: level[level.indexOf(from) - 1],
    ArrowRight: level[level.indexOf(from) + 1],
    ArrowUp: overlapping(-1),
    ArrowDown: overlapping(1),
  }[event.key];
  if (!to) return;
  for (const bar of all) bar.made.tabIndex = bar === to ? 0 : -1;
  to.made.focus();
};
