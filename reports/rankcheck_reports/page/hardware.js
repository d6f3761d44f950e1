// The bandwidth curves of `validate`. The rest of what it measured is plain HTML.

/** Lines differ in marker as well as in colour. */
const CURVE_STYLES = [
  ["accent", "circle"],
  ["pass", "square"],
  ["known", "diamond"],
  ["error", "triangle-up"],
  ["quiet", "cross"],
  ["text", "circle-open"],
];

function sizeText(bytes) {
  const power = Math.max(0, Math.min(3, Math.floor(Math.log2(bytes * 1.05) / 10)));
  return `${Number((bytes / 1024 ** power).toPrecision(3))} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

function drawCurves(node) {
  const traces = JSON.parse(node.dataset.curves).map(([operation, points], index) => {
    const [ink, symbol] = CURVE_STYLES[index % CURVE_STYLES.length];
    return {
      name: operation.replace(/[^\w-]/g, ""), // Plotly reads it as markup.
      x: points.map(([bytes]) => bytes),
      y: points.map(([, busbw]) => busbw),
      mode: "lines+markers",
      line: { color: colour(ink), width: 1.5 },
      marker: { symbol, size: 7 },
    };
  });
  const sizes = traces[0].x;
  const ticks = { tickvals: sizes, ticktext: sizes.map(sizeText) };
  draw(node, traces, {
    ...plotStyle(),
    xaxis: { ...axisStyle(), ...ticks, type: "log", title: { text: "size" } },
    yaxis: { ...axisStyle(), rangemode: "tozero", hoverformat: ".3g" },
  });
}

/** A plot takes its size from the page, so it is drawn when its run is opened. */
function setUpHardware() {
  const drawOpen = () => document.querySelectorAll("[open] [data-curves]").forEach(drawCurves);
  for (const run of document.querySelectorAll(".hardware:not([open])")) {
    run.addEventListener("toggle", drawOpen);
  }
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawOpen);
  drawOpen();
}
