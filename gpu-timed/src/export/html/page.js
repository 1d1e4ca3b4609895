"use strict";
const byId = (id) => document.getElementById(id);
const [page, nodes] = JSON.parse(byId("data").textContent);
nodes.forEach((node) => (node.children = node.children.map((id) => nodes[id])));
nodes.forEach((node) => node.children.forEach((child) => (child.parent = node)));
const root = nodes[0];
/** Beyond this many lines, a browser takes seconds to lay the table out. */
const LINES_AT_A_TIME = 500;

/** Strings among `children` become text nodes, never markup. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat());
  return made;
}

function list(parent, texts) {
  for (const text of texts) parent.append(element("li", {}, text));
}

function duration(ns) {
  const units = [[1, "ns"], [1e3, "µs"], [1e6, "ms"], [1e9, "s"], [60e9, "min"], [3600e9, "h"]];
  const [size, unit] = units.find(([size]) => ns / size < 999.5) ?? units.at(-1);
  const digits = size === 1 || ns / size >= 999.5 ? Math.round(ns / size) : (ns / size).toPrecision(3);
  return `${digits} ${unit}`;
}

function pathOf(node) {
  return node === root ? [] : [...pathOf(node.parent), node];
}

// The flame graph

function drawFlame(clock, top) {
  const extent = (node) => node.extent[clock] ?? 0;
  const bars = [];
  let levels = 0;
  function bar(node, level, left, width, above) {
    const name = node === root ? "all" : node.name;
    const row = node.rows.find((row) => row.clock === clock);
    const mark = row?.cells[column("total")].text.startsWith("~") ? "~" : "";
    const text = `${name}${row?.marks ?? ""} · ${mark}${duration(extent(node))}`;
    const share = ((100 * extent(node)) / extent(root)).toFixed(1);
    const onclick = () => drawFlame(clock, node);
    const made = element("button", { title: `${text} · ${share}%`, onclick }, width > 0.02 ? text : "");
    const hue = [...name].reduce((hue, letter) => (hue * 31 + letter.codePointAt(0)) % 150, 0);
    made.style.cssText = `top:${level * 24}px;left:${left * 100}%;width:${width * 100}%;--hue:${110 + hue}`;
    made.classList.toggle("above", above || node === root);
    bars.push(made);
    levels = Math.max(levels, level + 1);
  }
  function subtree(node, level, left) {
    const width = extent(node) / extent(top);
    if (width < 0.001) return;
    bar(node, level, left, width, false);
    for (const child of node.children) {
      subtree(child, level + 1, left);
      left += extent(child) / extent(top);
    }
  }
  const above = [root, ...pathOf(top)].slice(0, -1);
  above.forEach((node, level) => bar(node, level, 0, 1, true));
  subtree(top, above.length, 0);
  byId("flame").replaceChildren(...bars);
  byId("flame").style.height = `${levels * 24}px`;
  byId("flame-title").textContent = clock === "host" ? "Host time (not device time)" : "Device time";
  const choice = (name) =>
    element("button", { ariaPressed: name === clock, onclick: () => drawFlame(name, root) }, name);
  byId("clocks").replaceChildren(...page.clocks.map(choice));
}

// Charts

/** `items` are `{ value, title, className }`. */
function bars(items, className) {
  const highest = items.reduce((highest, item) => Math.max(highest, item.value), 1);
  const chart = element("div", { className: `bars ${className}` });
  for (const { value, ...properties } of items) {
    const bar = element("i", properties);
    bar.style.height = value > 0 ? `max(1px, ${(100 * value) / highest}%)` : "0";
    chart.append(bar);
  }
  return chart;
}

function axis(labels, className = "") {
  return element("div", { className: `axis ${className}` }, labels.map((text) => element("span", {}, text)));
}

/** Up to `most` bins on a logarithmic axis, none narrower than two of the report's own buckets. */
function bins(histogram, most) {
  const low = Math.max(histogram[0][0], 1) / 1.1;
  const span = Math.log((Math.max(histogram.at(-1)[0], 1) * 1.1) / low);
  const count = Math.min(most, Math.floor(span / 0.016));
  const edge = (bin) => low * Math.exp((span * bin) / count);
  const counts = Array(count).fill(0);
  for (const [ns, calls] of histogram) counts[Math.floor((count * Math.log(Math.max(ns, 1) / low)) / span)] += calls;
  const item = (value, bin) => ({ value, title: `${value} from ${duration(edge(bin))} to ${duration(edge(bin + 1))}` });
  return { items: counts.map(item), labels: [0, 1, 2, 3, 4].map((step) => duration(edge((count * step) / 4))) };
}

/** `totals` maps a rank to its nanoseconds. */
function rankChart(totals) {
  const longest = [...totals.values()].reduce((a, b) => Math.max(a, b), 0);
  const text = (rank) => `rank ${rank}: ${totals.has(rank) ? duration(totals.get(rank)) : "no time"}`;
  const items = page.ranks.map(([rank, host]) => ({
    value: totals.get(rank) ?? 0,
    title: `${text(rank)} (${host})`,
    className: totals.get(rank) === longest ? "slowest" : "",
  }));
  const few = items.length <= 8;
  const labelled = few ? page.ranks : [page.ranks[0], page.ranks.at(-1)];
  const labels = axis(labelled.map(([rank]) => text(rank)), few ? "each" : "");
  return element("div", { className: "chart" }, bars(items, items.length <= 128 ? "few" : ""), labels);
}

function details(node, row) {
  const parts = [element("p", {}, pathOf(node).map(({ name }) => name).join(" > "))];
  parts.push(element("p", { className: "axis" }, row.source));
  if (row.histogram.length > 0) {
    const { items, labels } = bins(row.histogram, 60);
    parts.push(element("div", { className: "chart" }, bars(items, "few"), axis(labels)));
  }
  if (page.ranks.length > 1) {
    // Ranks mostly use a device each, so they are compared across all the devices of a call path.
    const totals = new Map();
    for (const peer of node.rows.filter((peer) => (peer.clock === "host") === (row.clock === "host"))) {
      for (const [rank, ns] of Object.entries(peer.ranks)) totals.set(+rank, (totals.get(+rank) ?? 0) + ns);
    }
    parts.push(rankChart(totals));
  }
  return element("tr", { className: "detail" }, element("td", { colSpan: shownColumns.length + 2 }, parts));
}

// The tree

const column = (title) => page.columns.findIndex((column) => column.title === title);
const allRows = nodes.flatMap((node) => node.rows);
const shownColumns = [...page.columns.keys()].filter((index) =>
  index === column("on") ? allRows.some((row) => row.clock !== allRows[0].clock) : allRows.some((row) => row.cells[index]),
);
const NAME = -1;
/** No column means the order that the report came in. */
const view = { column: null, descending: true, limit: LINES_AT_A_TIME };

function sorted(siblings) {
  if (view.column === null) return siblings;
  const cell = (node) => (view.column === NAME ? { text: node.name, value: 0 } : node.rows[0]?.cells[view.column]);
  const order = (a, b) => a.value - b.value || a.text.localeCompare(b.text, undefined, { numeric: true });
  const absent = { text: "", value: -1 };
  return [...siblings].sort((a, b) => (view.descending ? -1 : 1) * order(cell(a) ?? absent, cell(b) ?? absent));
}

function heading(index, { title, left }) {
  const onclick = () => {
    view.descending = view.column === index ? !view.descending : index !== NAME;
    view.column = index;
    drawTree();
  };
  const made = element("th", { className: left ? "left" : "" }, element("button", { onclick }, title));
  if (view.column === index) made.ariaSort = view.descending ? "descending" : "ascending";
  return made;
}

function line(node, row, depth) {
  const toggle = (target, flag) => () => {
    target[flag] = !target[flag];
    drawTree();
  };
  const folds = node.children.length > 0 && row === node.rows[0];
  const folder = folds
    ? element("button", { className: "toggle", ariaExpanded: !node.closed, ariaLabel: "Callees", onclick: toggle(node, "closed") }, node.closed ? "▸" : "▾")
    : element("span", { className: "toggle" });
  const name = element("button", { className: "name", title: node.name, disabled: !row, onclick: toggle(row, "open") }, node.name);
  const remarks = (row?.remarks ?? []).map((text) => element("div", { className: "remark" }, text));
  const first = element("td", { className: "left" }, folder, name, row?.marks ?? "", remarks);
  first.style.paddingLeft = `${Math.min(depth, 24) * 14}px`;
  const cell = (index) => element("td", { className: page.columns[index].left ? "left" : "" }, row?.cells[index]?.text ?? "");
  const shape = row?.histogram.length > 0 ? bars(bins(row.histogram, 21).items, "small") : "";
  return element("tr", {}, first, shownColumns.map(cell), element("td", {}, shape));
}

function drawTree() {
  const wanted = byId("search").value.toLowerCase();
  const matches = (node) => node.name.toLowerCase().includes(wanted);
  const leadsToMatch = (node) => matches(node) || node.children.some(leadsToMatch);
  const visible = [];
  (function visit(parent, depth, matched) {
    for (const node of sorted(parent.children).filter((node) => matched || leadsToMatch(node))) {
      for (const row of node.rows.length > 0 ? node.rows : [undefined]) visible.push([node, row, depth]);
      if (!node.closed || (wanted && !matched && !matches(node))) visit(node, depth + 1, matched || matches(node));
    }
  })(root, 0, false);

  const body = element("tbody", {});
  for (const [node, row, depth] of visible.slice(0, view.limit)) {
    body.append(line(node, row, depth), ...(row?.open ? [details(node, row)] : []));
  }
  const onclick = () => {
    view.limit += LINES_AT_A_TIME;
    drawTree();
  };
  const more = element("button", { onclick }, `Show more (${visible.length - view.limit} left)`);
  if (visible.length > view.limit || visible.length === 0) {
    body.append(element("tr", {}, element("td", { className: "left" }, visible.length > 0 ? more : "No rows.")));
  }
  const headings = shownColumns.map((index) => heading(index, page.columns[index]));
  const first = heading(NAME, { title: "function", left: true });
  const head = element("thead", {}, element("tr", {}, first, headings, element("th", { className: "left" }, "histogram")));

  // Redrawing would otherwise send a keyboard user back to the top of the page.
  const buttons = () => [...byId("tree").querySelectorAll("button")];
  const focused = buttons().indexOf(document.activeElement);
  byId("tree").replaceChildren(head, body);
  buttons()[focused]?.focus({ preventScroll: true });
}

document.title = ["gpu-timed", ...page.heading.slice(0, 1)].join(": ");
list(byId("heading"), page.heading);
list(byId("notes"), page.notes);
list(byId("legend"), [...page.totals, ...page.legend]);
byId("never-called").hidden = page.neverCalled.length === 0;
byId("never-called").firstChild.textContent = `Annotated but never called: ${page.neverCalled.length}`;
list(byId("never-called").lastChild, page.neverCalled);
byId("flame-section").hidden = page.clocks.length === 0;
if (page.clocks.length > 0) drawFlame(page.clocks[0], root);
byId("search").oninput = drawTree;
drawTree();
byId("ranks-section").hidden = page.ranks.length < 2;
if (page.ranks.length > 1) {
  const onDevice = page.ranks.some(([, , device]) => device !== null);
  const totals = page.ranks.map(([rank, , device, host]) => [rank, onDevice ? device : host]);
  byId("ranks-hint").textContent = `${onDevice ? "Device" : "Host"} time of each rank. A function's details have the same chart.`;
  byId("ranks").append(rankChart(new Map(totals.filter(([, ns]) => ns !== null))));
}
