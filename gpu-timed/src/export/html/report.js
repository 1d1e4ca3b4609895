"use strict";

// The report's data, and what the reader has chosen to see of it.

const byId = (id) => document.getElementById(id);
const [page, rows, storedViews] = JSON.parse(byId("data").textContent);
const column = (title) => page.columns.findIndex((column) => column.title === title);
const [ON, CALLS, TOTAL, KERNELS, SHARE, SELF] = ["on", "calls", "total", "kernels", "share", "self"].map(column);
const NAME = -1;
/** Laying out more lines than this makes typing in the search box lag. */
const FIRST_LINES = 60;

const state = {
  /** "tree", "paths" or "functions". */
  mode: "tree",
  allLabels: page.allLabels,
  allColumns: false,
  /** The clock that the graph is drawn on, and whether the table has only its rows. */
  clock: page.clocks.findIndex((clock) => clock.isTimed),
  onlyClock: false,
  /** The node of the current tree that the graph and the table are narrowed to. */
  zoom: null,
  depth: Infinity,
  query: "",
  lines: FIRST_LINES,
  /** No column means the order that the report came in. */
  sort: { column: null, descending: true },
};

const views = [];
/** The nodes of a view, callers first, and the node that holds each call path. Linked on first use. */
function view(position) {
  if (views[position]) return views[position];
  const [nodes, holder] = [storedViews[position], new Map()];
  nodes[0].depth = 0;
  nodes.forEach((node, id) => {
    Object.assign(node, { id, key: `${position}.${id}`, lowerCase: (node.words ?? node.name).toLowerCase() });
    node.rows = node.rows.map((row) => rows[row]);
    node.children = node.children.map((child) => Object.assign(nodes[child], { parent: node, depth: node.depth + 1 }));
    for (const path of node.paths) holder.set(path, node);
  });
  return (views[position] = { nodes, holder, root: nodes[0] });
}
const tree = () => view(page.trees[+state.allLabels]);

const pathOf = (node) => (node.parent ? [...pathOf(node.parent), node] : []);
const pathText = (node) => pathOf(node).map(({ name }) => name).join(" > ");
const isEstimate = (cell) => cell?.[0][0] === "~";

/** `top` and all below it, callers first, without the nameless root. */
function subtree(top) {
  const found = [top];
  for (const node of found) for (const child of node.children) found.push(child);
  return top.parent ? found : found.slice(1);
}

/** The distinct nodes of the current tree that hold the call paths of `node`, from another view. */
function counterparts(node) {
  const { holder } = tree();
  return node.paths.length === 1 ? [holder.get(node.paths[0])] : [...new Set(node.paths.map((path) => holder.get(path)))];
}

/** The node of the current tree that stands for `node`, or else for its nearest caller. */
function counterpart(node) {
  if (tree().nodes[node.id] === node) return node;
  if (!node.parent) return tree().root;
  const found = counterparts(node);
  return found.length === 1 ? found[0] : counterpart(node.parent);
}

/** What a share of 100% is. */
const whole = (clock) => (state.zoom.parent ? state.zoom.extent[clock]?.[1] : page.clocks[clock].whole);

/** The rows of a node that get a line. As in a terminal, one stands for the same calls on other devices. */
const shownRows = ({ rows }) => rows.filter((row) => (state.onlyClock ? row.clock === state.clock : !row.repeats));
const remarksOf = (row) => (row.devices && !state.onlyClock ? [...row.remarks.filter((it) => it.startsWith("slowest of")), ...row.devices.filter(Boolean)] : row.remarks);

/** One row per clock with the figures of a set of nodes that can be added. No time is counted twice. */
function addUp(nodes) {
  const sums = new Map();
  function isInside(node, clock) {
    for (let caller = node.parent; caller; caller = caller.parent) {
      if (nodes.has(caller) && caller.rows.some((row) => row.clock === clock && (row.cells[SELF] || row.cells[KERNELS]))) return true;
    }
    return false;
  }
  function add(sum, { cells }, index) {
    const cell = cells[index];
    if (!cell || cell[1] < 0) return;
    sum.figures[index] = (sum.figures[index] ?? 0) + cell[1];
    sum.estimates[index] ||= isEstimate(cell);
  }
  nodes.forEach((node) => node.rows.forEach((row) => {
    if (!sums.has(row.clock)) sums.set(row.clock, { first: row, parts: [], figures: [], estimates: [], untimed: new Map() });
    const sum = sums.get(row.clock);
    sum.parts.push(row);
    add(sum, row, SELF);
    if (!isInside(node, row.clock)) [CALLS, TOTAL, KERNELS].forEach((index) => add(sum, row, index));
    row.untimed.forEach(([reason, calls]) => sum.untimed.set(reason, (sum.untimed.get(reason) ?? 0) + calls));
  }));
  const isDevice = (sum) => !page.clocks[sum.first.clock].isHost;
  const order = (a, b) => isDevice(b) - isDevice(a) || (b.figures[TOTAL] ?? -1) - (a.figures[TOTAL] ?? -1) || a.first.clock - b.first.clock;
  return [...sums.values()].sort(order).map(({ first, parts, figures, estimates, untimed }) => {
    const cells = Object.assign([], { [ON]: first.cells[ON], [TOTAL]: ["-", -1] });
    figures.forEach((value, index) => (cells[index] = [index === CALLS ? count(value) : duration(value, estimates[index]), value]));
    const remarks = [notTimed([...untimed])].filter(Boolean);
    const caption = "This adds up several call paths. Each has its percentiles and histogram under Paths.";
    const repeats = parts.every((row) => row.repeats);
    return { ...first, repeats, devices: null, cells, remarks, caption, untimed: [...untimed], histogram: [], ranks: null, kernels: sumKernels(parts) };
  });
}

/** The `[text, value]` of a cell. A share follows the zoom. */
function cellOf(row, index) {
  if (!row || index !== SHARE || (!state.zoom.parent && row.cells[SHARE])) return row?.cells[index];
  const share = row.cells[TOTAL][1] / whole(row.clock);
  return share >= 0 && share < Infinity ? [percent(share, isEstimate(row.cells[TOTAL])), share] : null;
}

/** `compute`, run again only when one of the values that `inputs` gives has changed. */
function cached(inputs, compute) {
  let [before, result] = [];
  return () => {
    const now = inputs();
    if (!before || now.some((value, index) => value !== before[index])) [before, result] = [now, compute()];
    return result;
  };
}

const zoomed = cached(() => [state.zoom], () => subtree(state.zoom));

/** Each function that is called inside the zoom, with the figures of those calls and their nodes. */
const functions = cached(() => [state.zoom, state.allLabels], () => {
  const inZoom = new Set(zoomed());
  return view(page.functions[+state.allLabels]).root.children.flatMap((summed) => {
    const all = counterparts(summed);
    const nodes = all.filter((node) => inZoom.has(node));
    if (nodes.length === 0) return [];
    const rows = nodes.length === all.length ? summed.rows : nodes.length === 1 ? nodes[0].rows : addUp(new Set(nodes));
    return [{ name: summed.name, lowerCase: summed.lowerCase, key: summed.key, rows, nodes }];
  });
});

const matches = (node) => node.lowerCase.includes(state.query);

/** How many lines match the search, the tree's nodes that do, and the nodes with one of those below. */
const search = cached(() => [state.zoom, state.allLabels, state.mode, state.query], () => {
  const lines = state.query ? (state.mode === "functions" ? functions() : zoomed()).filter(matches) : [];
  const [hits, above] = [new Set(state.mode === "functions" ? lines.flatMap(({ nodes }) => nodes) : lines), new Set()];
  for (const hit of hits) for (let node = hit.parent; node && !above.has(node); node = node.parent) above.add(node);
  return { count: lines.length, hits, above };
});

// Figures, written as the table in a terminal writes them.

const count = (number) => number.toLocaleString("en-US");

function duration(ns, isEstimate) {
  const units = [[1, "ns"], [1e3, "µs"], [1e6, "ms"], [1e9, "s"], [60e9, "min"], [3600e9, "h"]];
  const [size, unit] = units.find(([size]) => ns / size < 999.5) ?? units.at(-1);
  const digits = size === 1 || ns / size >= 999.5 ? Math.round(ns / size) : (ns / size).toPrecision(3);
  return `${isEstimate ? "~" : ""}${digits} ${unit}`;
}

function percent(share, isEstimate) {
  const digits = share === 0 ? "0" : share < 0.0005 ? "<0.1" : (100 * share).toFixed(share < 0.0995 ? 1 : 0);
  return `${isEstimate ? "~" : ""}${digits}%`;
}

/** Sampling alone needs no sentence: the `~` says it. */
function notTimed(untimed) {
  if (untimed.every(([reason]) => reason === "sampling")) return "";
  return `not timed: ${untimed.map(([reason, calls]) => `${count(calls)} ${reason}`).join(", ")}`;
}

// Elements

/** Strings among `children` become text nodes, never markup. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) made.append(child);
  return made;
}

/** `key` names the button across redraws, so that it keeps the focus. */
function button(key, properties, ...children) {
  const made = element("button", properties, ...children);
  made.dataset.key = key;
  return made;
}

const ruler = document.createElement("canvas").getContext("2d");
function textWidth(text, pixels) {
  ruler.font = `${pixels}px system-ui, sans-serif`;
  return ruler.measureText(text).width;
}
