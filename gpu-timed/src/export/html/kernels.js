
// The kernels of the zoom, and those of one row.

const FIRST_KERNELS = 15;
let kernelLimit = FIRST_KERNELS;

/** `[position, calls, ns]` for each kernel that `rows` launched themselves, longest first. */
function sumKernels(rows) {
  const sums = new Map();
  for (const { kernels } of rows) {
    for (const [position, calls, ns] of kernels) {
      const [, callsSoFar, nsSoFar] = sums.get(position) ?? [position, 0, 0];
      sums.set(position, [position, callsSoFar + calls, nsSoFar + ns]);
    }
  }
  return [...sums.values()].sort((a, b) => b[2] - a[2]);
}

/** The first `limit` of `kernels`, with shares of them all. A name's tooltip has it whole. */
function kernelTable(kernels, limit) {
  const whole = kernels.reduce((sum, [, , ns]) => sum + ns, 0);
  const cells = (tag, [name, ...figures], title) =>
    element("tr", {}, element(tag, { className: "left", title }, name), figures.map((text) => element(tag, {}, text)));
  const line = ([position, calls, ns]) => {
    const [name, wholeName, device] = page.kernels[position];
    return cells("td", [name, device, count(calls), duration(ns), duration(Math.floor(ns / calls)), percent(ns / (whole || 1))], wholeName);
  };
  return element("table", { className: "kernels" }, cells("th", ["kernel", "on", "calls", "total", "mean", "share"], ""), kernels.slice(0, limit).map(line));
}

function drawKernels() {
  const kernels = sumKernels(zoomed().flatMap(({ rows }) => rows));
  byId("kernels-section").hidden = kernels.length === 0;
  if (kernels.length === 0) return;
  const onclick = () => ((kernelLimit *= 10), redraw(drawKernels));
  const more = kernels.length > kernelLimit ? button("more kernels", { className: "action", onclick }, `Show more (${count(kernels.length - kernelLimit)} left)`) : "";
  byId("kernels").replaceChildren(kernelTable(kernels, kernelLimit), more);
}
