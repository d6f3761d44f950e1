// What `compare` measured. The heat map is a table and no plot, as its labels are a user's names.

/** Shades span this many powers of ten on either side of what rounding allows. */
const DECADES = 3;
/** With more steps than this, a cell has no room for its figure. */
const MOST_LABELLED_STEPS = 16;

function briefly(ratio) {
  if (ratio < 0.01) return ratio === 0 ? "0" : "<0.01";
  return ratio < 1000 ? String(Number(ratio.toPrecision(2))) : ratio.toExponential(0);
}

function errorCell(tensor, step, ratio, isDense) {
  if (ratio == null) return element("td", { class: "quiet", title: "not compared" }, "–");
  const isBeyond = ratio > 1;
  const depth = Math.max(0, Math.min(1, Math.log10(ratio) / DECADES + (isBeyond ? 0 : 1)));
  const heat = Math.round(isBeyond ? 25 + 35 * depth : 5 + 25 * depth);
  const title = printable(`${tensor}, step ${step}: ${figure(ratio)} times what rounding allows`);
  const text = isDense ? isBeyond && "✕" : briefly(ratio);
  return element("td", { class: isBeyond && "beyond", style: `--heat: ${heat}%`, title }, text);
}

function errorsSection({ exhibits }) {
  const { tensors = [], ratios = [] } = exhibits?.errors ?? {};
  const length = ratios.reduce((most, row) => Math.max(most, row.length), 0);
  if (length === 0) return null;
  const steps = Array.from({ length }, (_, step) => step);
  const isDense = length > MOST_LABELLED_STEPS;
  const head = (step) => element("th", { scope: "col" }, (!isDense || step % 5 === 0) && step);
  const row = (tensor, index) =>
    element(
      "tr",
      {},
      element("th", { scope: "row" }, tensor),
      steps.map((step) => errorCell(tensor, step, ratios[index]?.[step], isDense)),
    );
  const table = element(
    "table",
    { class: `heat errors${isDense ? " dense" : ""}` },
    element("thead", {}, element("tr", {}, element("th", {}, "Step"), steps.map(head))),
    element("tbody", {}, tensors.map(row)),
  );
  const legend =
    "Each error is a multiple of what rounding allows, so above 1 it is framed. " +
    "These are the parameters whose gradients are furthest off.";
  return section(
    "Error by parameter and step",
    element("div", { class: "scrolls" }, table),
    element("p", { class: "quiet" }, legend),
  );
}

function methodSection({ method }) {
  if (method.length === 0) return null;
  return section("Notes", method.map((note) => element("p", {}, `${note}.`)));
}
