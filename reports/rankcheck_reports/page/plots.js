// A case's figures by step. Plotly reads labels as markup, so it gets none of a user's text.

/** Plotly takes longer to start than all the rest, so it waits for the first plot. */
const plotly = remembered(async () => {
  const script = element("script");
  script.textContent = await unpack("plotly");
  document.head.append(script);
  return window.Plotly;
});

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

const exceeds = (step) =>
  step.gradient_tolerance != null && step.gradient_error > step.gradient_tolerance;

/** Lines differ in dash and marker as well as in colour. */
function series(steps, key, name, style) {
  const y = steps.map((step) => step[key]);
  const x = steps.map(({ step }) => step);
  return y.some((value) => value != null) && { name, x, y, ...style };
}

function measured() {
  return { mode: "lines+markers", line: { color: colour("accent"), width: 2 } };
}

function yardstick() {
  const line = { color: colour("quiet"), dash: "dash", width: 1.5 };
  return { mode: "lines+markers", line, marker: { symbol: "square-open", size: 9 } };
}

/** One entry for each plot: a case has those for which it has figures. */
const PLOTS = [
  {
    title: "Loss",
    axis: { hoverformat: ".6g" },
    traces: (steps) => [
      series(steps, "oracle_loss", "oracle", yardstick()),
      series(steps, "loss", "trainer", measured()),
    ],
  },
  {
    title: "Relative error of the gradient",
    axis: { type: "log", tickformat: ".0e", hoverformat: ".2e" },
    traces: (steps) => [
      series(steps, "gradient_tolerance", "tolerance", yardstick()),
      series(steps, "gradient_error", "error", measured()),
      series(steps.filter(exceeds), "gradient_error", "beyond tolerance", {
        mode: "markers",
        hoverinfo: "skip",
        marker: { symbol: "x", size: 11, color: colour("fail") },
      }),
    ],
  },
];

const axisStyle = () => ({ gridcolor: colour("line"), zeroline: false, automargin: true });

/** What all plots have in common. */
function plotStyle() {
  return {
    height: 260,
    margin: { l: 44, r: 8, t: 8, b: 40 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: colour("text") },
    hovermode: "x unified",
    hoverlabel: { bgcolor: colour("panel") },
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
  };
}

/** The first plot's legend explains the marks that all of them have. */
function layoutOf(plot, steps, firstFinding) {
  const isFirst = plot === PLOTS[0];
  const axis = axisStyle();
  const [first, last] = [steps[0].step, steps.at(-1).step];
  const margin = Math.max(0.3, (last - first) / 40);
  const upright = { yref: "paper", y0: 0, y1: 1, layer: "below" };
  const shapes = steps
    .filter((step) => step.skipped)
    .map(({ step }, index) => ({
      ...upright,
      type: "rect",
      x0: step - 0.5,
      x1: step + 0.5,
      fillcolor: colour("known-wash"),
      line: { width: 0 },
      name: "skipped step",
      showlegend: isFirst && index === 0,
    }));
  if (firstFinding >= first && firstFinding <= last) {
    const line = { color: colour("fail"), width: 1.5, dash: "dot" };
    const place = { ...upright, x0: firstFinding, x1: firstFinding };
    shapes.push({ ...place, type: "line", line, name: "first finding", showlegend: isFirst });
  }
  return {
    ...plotStyle(),
    xaxis: {
      ...axis,
      title: { text: "step" },
      range: [first - margin, last + margin],
      dtick: last - first < 10 ? 1 : undefined,
    },
    yaxis: { ...axis, ...plot.axis },
    shapes,
  };
}

/** The same figures as text. A plot has no place for one that is not finite, or for log(0). */
function stepTable(steps) {
  const heads = ["Step", "Loss", "Oracle's loss", "Gradient error", "Tolerance", ""];
  const row = (step) => {
    const { loss, oracle_loss, gradient_error, gradient_tolerance } = step;
    const figures = [step.step, loss, oracle_loss, gradient_error, gradient_tolerance].map(figure);
    const note = exceeds(step) ? "✕ beyond tolerance" : step.skipped && "skipped";
    return element("tr", {}, [...figures, note].map((text) => element("td", {}, text)));
  };
  return element(
    "details",
    {},
    element("summary", {}, "As a table"),
    element(
      "table",
      { class: "figures" },
      element("tr", {}, heads.map((text) => element("th", {}, text))),
      steps.map(row),
    ),
  );
}

async function draw(node, traces, layout) {
  const library = await plotly();
  const settings = { displayModeBar: false, responsive: true };
  if (node.isConnected) await library.newPlot(node, traces, layout, settings);
}

function stepsSection({ exhibits, findings }) {
  const steps = exhibits?.steps ?? [];
  const firstFinding = Math.min(...findings.map(({ step }) => step ?? Infinity));
  const figures = PLOTS.flatMap((plot) => {
    const traces = plot.traces(steps).filter(Boolean);
    if (traces.length === 0) return [];
    const node = element("div", { class: "plot", role: "img", "aria-label": plot.title });
    draw(node, traces, layoutOf(plot, steps, firstFinding));
    return element("figure", {}, element("figcaption", {}, plot.title), node);
  });
  if (figures.length === 0) return null;
  return section("Steps", element("div", { class: "plots" }, figures), stepTable(steps));
}

/** A plot listens to the window until it is purged. */
function purgePlots(parent) {
  for (const node of parent.querySelectorAll(".js-plotly-plot")) window.Plotly.purge(node);
}
