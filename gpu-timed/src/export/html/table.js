
// The table: a tree, a list of call paths or a list of functions.

const MORE_LINES = 200;
/** Columns give way until names have this many pixels. */
const ROOM_FOR_NAMES = 230;
const SPARKLINE_WIDTH = 98;

/** The keys of the nodes that the reader has opened or closed. A search has its own, so that it disturbs none. */
const folds = { browsing: new Map(), searching: new Map() };
const currentFolds = () => (state.query ? folds.searching : folds.browsing);
const detailed = new Set();

const partsOf = (index, text) => (page.columns[index].title === "rate" ? text.split(", ") : [text]);

/** The columns that are not empty, each with the pixels that it needs. */
const measuredColumns = page.columns.flatMap((column, index) => {
  let longest = "";
  for (const { cells } of rows) {
    if (cells[index]?.[0].length > longest.length) longest = partsOf(index, cells[index][0]).reduce((a, b) => (b.length > a.length ? b : a), longest);
  }
  if (!longest || (index === ON && page.clocks.length < 2)) return [];
  return [{ ...column, index, width: Math.min(160, Math.ceil(largest([longest, `${column.title} ↓`].map((text) => textWidth(text, 14)))) + 16) }];
});

function fittingColumns() {
  let [columns, sparklines] = [measuredColumns, true];
  const room = byId("calls").clientWidth;
  const fits = () => columns.reduce((sum, { width }) => sum + width, ROOM_FOR_NAMES + sparklines * SPARKLINE_WIDTH) <= room;
  sparklines = fits();
  for (const optional of columns.filter(({ givesWay }) => givesWay !== null).sort((a, b) => a.givesWay - b.givesWay)) {
    if (!fits() && optional.index !== state.sort.column) columns = columns.filter((column) => column !== optional);
  }
  // Cells that stay in view are costly to draw, so names do only where the page scrolls sideways.
  byId("tree").classList.toggle("wide", state.allColumns || !fits());
  byId("all-columns").parentNode.hidden = sparklines;
  return state.allColumns ? { columns: measuredColumns, sparklines: true } : { columns, sparklines };
}

const collator = new Intl.Collator(undefined, { numeric: true });
/** `lines` are `{ node, row }`. Those that lack the figure come last in either direction. */
function sorted(lines, { column, descending }) {
  if (column === null) return lines;
  const isText = column === NAME || column === ON;
  const key = ({ node, row }) => (column === NAME ? node.name : cellOf(row, column)?.[isText ? 0 : 1]);
  const keyed = lines.map((line) => [key(line), line]);
  const lacks = ([key]) => key === undefined || (!isText && key < 0);
  const order = ([a], [b]) => (descending ? -1 : 1) * (isText ? collator.compare(a, b) : a - b);
  return [...keyed.filter((it) => !lacks(it)).sort(order), ...keyed.filter(lacks)].map(([, line]) => line);
}

function sortedCallees(parent) {
  const order = [state.sort.column, state.sort.descending, state.onlyClock && state.clock].join();
  if (parent.sortedBy !== order) {
    parent.sorted = sorted(parent.children.map((node) => ({ node, row: shownRows(node)[0] })), state.sort).map(({ node }) => node);
    parent.sortedBy = order;
  }
  return parent.sorted;
}

function treeLines() {
  const [{ hits, above }, folds, lines] = [search(), currentFolds(), []];
  function visit(node, indent, matched) {
    if (!matched && !hits.has(node) && !above.has(node)) return;
    const own = shownRows(node);
    if (state.onlyClock && own.length === 0 && !node.extent[state.clock]) return;
    const isOpen = folds.get(node.key) ?? (above.has(node) || indent + 1 < state.depth);
    lines.push({ node, row: own[0], indent, isOpen });
    for (const row of own.slice(1)) lines.push({ node, row, indent });
    if (isOpen && node.children.length > 0) for (const callee of sortedCallees(node)) visit(callee, indent + 1, matched || hits.has(node));
  }
  for (const top of state.zoom.parent ? [state.zoom] : sortedCallees(state.zoom)) visit(top, 0, !state.query);
  return lines;
}

const flatLines = cached(() => [state.zoom, state.allLabels, state.mode, state.sort, state.onlyClock && state.clock], () => {
  const lines = (state.mode === "paths" ? zoomed() : functions()).flatMap((node) => shownRows(node).map((row) => ({ node, row })));
  return sorted(lines, state.sort.column === null ? { column: TOTAL, descending: true } : state.sort);
});

function visibleLines() {
  if (state.mode === "tree") return treeLines();
  const deepest = Math.max(state.zoom.depth - 1, 0) + state.depth;
  return flatLines().filter(({ node }) => (state.query ? matches(node) : !(node.depth > deepest)));
}

function heading({ index, title, left, width }) {
  const descending = state.sort.column === index ? !state.sort.descending : index !== NAME && index !== ON;
  const onclick = () => change({ sort: { column: index, descending } });
  const made = element("th", { className: left ? "left" : "" }, button(`sort ${index}`, { onclick }, title));
  if (state.sort.column === index) made.ariaSort = state.sort.descending ? "descending" : "ascending";
  if (width) made.style.width = `${width}px`;
  return made;
}

const lineKey = ({ node, row }) => `${node.key}.${node.rows.indexOf(row)}`;

function nameCell(line) {
  const { node, row, indent, isOpen } = line;
  const key = lineKey(line);
  const fold = () => (currentFolds().set(node.key, !isOpen), redraw(drawTable));
  const toggle = isOpen !== undefined && node.children.length > 0
    ? button(`fold ${key}`, { className: "toggle", ariaExpanded: isOpen, ariaLabel: `Callees of ${node.name}`, onclick: fold }, isOpen ? "▾" : "▸")
    : element("span", { className: "toggle" });
  const onclick = () => (detailed.delete(key) || detailed.add(key), redraw(drawTable));
  const name = button(`name ${key}`, { className: "name", disabled: !row, ariaExpanded: detailed.has(key), onclick }, node.name);
  name.classList.toggle("match", state.query !== "" && matches(node));
  const caller = state.mode === "paths" && node.parent.parent ? [`in ${pathText(node.parent)}`] : [];
  const remarks = [...caller, ...(row ? remarksOf(row) : [])].map((text) => element("div", { className: "remark" }, text));
  const made = element("td", { className: "left" }, element("div", {}, state.mode === "tree" ? toggle : "", element("div", {}, name, row?.marks ?? "", remarks)));
  if (indent) made.style.paddingLeft = `${Math.min(indent, 8) * 14 + Math.min(Math.max(indent - 8, 0), 12) * 3}px`;
  return made;
}

function details(line, colSpan) {
  const { node, row } = line;
  const figure = ({ index, title }) => (cellOf(row, index) ? element("li", {}, element("span", {}, title), ` ${cellOf(row, index)[0]}`) : []);
  const zoom = button(`zoom ${lineKey(line)}`, { className: "action", onclick: () => zoomTo(node) }, "Zoom in");
  const parts = [
    element("p", {}, node.parent ? [pathText(node), " ", zoom] : node.name),
    element("p", { className: "remark" }, row.source),
    element("ul", { className: "figures" }, measuredColumns.flatMap(figure)),
    row.histogram.length > 0 ? histogram(row) : "",
    element("p", { className: "remark caption" }, [row.caption, notTimed(row.untimed)].filter(Boolean).join(" ")),
    row.kernels.length > 0 ? kernelTable(row.kernels, Infinity) : "",
    page.ranks.length > 1 && row.ranks ? ranksOfRow(node, row) : "",
  ];
  return element("tr", { className: "detail" }, element("td", { colSpan }, element("div", {}, parts)));
}

function drawTable() {
  const [{ columns, sparklines }, lines, body] = [fittingColumns(), visibleLines(), element("tbody", {})];
  const colSpan = 1 + columns.length + sparklines;
  /** Only new lines are made, so that the hundredth click is answered as soon as the first. */
  function append(from) {
    for (const line of lines.slice(from, state.lines)) {
      const cell = ({ index, left }) => {
        const text = partsOf(index, cellOf(line.row, index)?.[0] ?? "").join("\n");
        return element("td", index === ON ? { className: "left on", title: text } : { className: left ? "left" : "" }, text);
      };
      const shape = sparklines ? element("td", {}, line.row?.histogram.length > 0 ? sparkline(line.row) : "") : [];
      body.append(element("tr", {}, nameCell(line), columns.map(cell), shape));
      if (line.row && detailed.has(lineKey(line))) body.append(details(line, colSpan));
    }
    const next = lines[state.lines];
    const more = () => {
      body.lastChild.remove();
      state.lines += MORE_LINES;
      append(state.lines - MORE_LINES);
    };
    if (next || lines.length === 0) {
      const onclick = () => redraw(more, `name ${lineKey(next)}`);
      const last = next ? button("more", { className: "action", onclick }, `Show more (${count(lines.length - state.lines)} left)`) : "No rows.";
      body.append(element("tr", {}, element("td", { className: "left", colSpan }, last)));
    }
  }
  append(0);
  const headings = [{ index: NAME, title: "function", left: true }, ...columns].map(heading);
  const shapes = sparklines ? element("th", { className: "left shapes" }, "histogram") : [];
  byId("tree").replaceChildren(element("thead", {}, element("tr", {}, headings, shapes)), body);
}

/** True while the page puts the focus back after a redraw, which must not scroll. */
let isRefocusing = false;

/** The browser takes a line that is behind the headings to be in view. */
byId("tree").addEventListener("focusin", ({ target }) => {
  if (isRefocusing || !target.closest("tbody") || !target.matches(":focus-visible")) return;
  const hidden = byId("tree").querySelector("th").getBoundingClientRect().bottom - target.getBoundingClientRect().top;
  if (hidden > 0) scrollBy(0, -hidden - 4);
});
