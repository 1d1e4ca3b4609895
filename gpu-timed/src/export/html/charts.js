
// Histograms, and the ranks side by side.

const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);

/** `items` are `{ value, title, className }`. */
function bars(items, className) {
  const highest = largest(items.map(({ value }) => value));
  const chart = element("div", { className: `bars ${className}` });
  for (const { value, ...properties } of items) {
    const bar = element("i", properties);
    bar.style.height = value > 0 ? `max(2px, ${(100 * value) / highest}%)` : "0";
    chart.append(bar);
  }
  return chart;
}

function axis(labels, className) {
  return element("div", { className: `axis ${className}` }, labels.map((text) => element("span", {}, text)));
}

/** Up to `most` bins on a logarithmic axis, none narrower than two of the report's own buckets. */
function bins(histogram, most) {
  const low = Math.max(histogram[0][0], 1) / 1.1;
  const span = Math.log((Math.max(histogram.at(-1)[0], 1) * 1.1) / low);
  const counts = Array(Math.min(most, Math.floor(span / 0.016))).fill(0);
  for (const [ns, calls] of histogram) counts[Math.floor((counts.length * Math.log(Math.max(ns, 1) / low)) / span)] += calls;
  return { counts, at: (part) => duration(low * Math.exp(span * part)) };
}

/** The shape alone, in one element, since every line of the table has one. */
function sparkline(row) {
  const { counts } = bins(row.histogram, 21);
  const [highest, step] = [Math.max(largest(counts), 1), 100 / counts.length];
  const corners = counts.map((calls, bin) => {
    const top = calls > 0 ? Math.min(82, 100 - (100 * calls) / highest) : 95;
    return `${bin * step}% ${top}%,${(bin + 1) * step}% ${top}%`;
  });
  const made = element("div", { className: "sparkline", title: row.caption });
  made.style.clipPath = `polygon(0 100%,${corners},100% 100%)`;
  return made;
}

function histogram(row) {
  const { counts, at } = bins(row.histogram, 48);
  const calls = (number) => (isEstimate(row.cells[TOTAL]) && number > 0 ? "~" : "") + count(number);
  const item = (value, bin) => ({ value, title: `${calls(value)} from ${at(bin / counts.length)} to ${at((bin + 1) / counts.length)}` });
  return element("div", { className: "chart histogram" },
    axis([calls(largest(counts)), "calls", "0"], "counts"),
    bars(counts.map(item), "few"),
    axis([0, 0.25, 0.5, 0.75, 1].map(at), "times"),
    axis(["time of one call, on a logarithmic scale"], "each"),
  );
}

/** `totals` maps a rank to its nanoseconds. */
function rankChart(totals, isEstimate) {
  const sorted = [...totals.values()].sort((a, b) => a - b);
  const median = (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length === 2 ? 0 : sorted.length >> 1]) / 2;
  const longest = sorted.at(-1) >= 1.005 * median ? sorted.at(-1) : NaN;
  const text = (rank) => `rank ${rank}: ${totals.has(rank) ? duration(totals.get(rank), isEstimate) : "no time"}`;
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

/** Ranks mostly use a device each, so they are compared across all the devices of a call path. */
function ranksOfRow(node, row) {
  const peers = node.rows.filter((peer) => page.clocks[peer.clock].isHost === page.clocks[row.clock].isHost);
  const totals = new Map();
  for (const peer of peers) {
    for (const [rank, ns] of Object.entries(peer.ranks)) totals.set(+rank, (totals.get(+rank) ?? 0) + ns);
  }
  return rankChart(totals, peers.some((peer) => isEstimate(peer.cells[TOTAL])));
}

function drawRanks() {
  byId("ranks-section").hidden = page.ranks.length < 2;
  if (page.ranks.length < 2) return;
  if (page.slowest) {
    const [path, totals, isEstimate] = page.slowest;
    byId("ranks-hint").textContent = `Each rank's time in ${path}, where one is furthest behind. A function's details have the same chart.`;
    return byId("ranks").append(rankChart(new Map(Object.entries(totals).map(([rank, ns]) => [+rank, ns])), isEstimate));
  }
  const onDevice = page.ranks.some(([, , device]) => device !== null);
  const totals = page.ranks.map(([rank, , device, host]) => [rank, onDevice ? device : host]);
  const isEstimate = page.clocks.some(({ isHost }, clock) => isHost !== onDevice && tree().root.extent[clock]?.[2]);
  byId("ranks-hint").textContent = `${onDevice ? "Device" : "Host"} time of each rank. A function's details have the same chart.`;
  byId("ranks").append(rankChart(new Map(totals.filter(([, ns]) => ns !== null)), isEstimate));
  // They differ only by their first calls.
  byId("ranks").querySelectorAll(".slowest").forEach((bar) => (bar.className = ""));
}
