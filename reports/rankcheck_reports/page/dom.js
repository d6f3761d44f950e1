// Building blocks. Text enters the page as text nodes alone, so none can become markup.

/** Control and direction characters, which would hide text or reorder what is around them. */
const UNPRINTABLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const byId = (id) => document.getElementById(id);

function printable(text) {
  const escaped = (character) => "\\u" + character.charCodeAt(0).toString(16).padStart(4, "0");
  return String(text).replace(UNPRINTABLE, escaped);
}

/** An element. Attributes and children that are null or false are left out, as is empty text. */
function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) node.append(child);
    else if (child != null && child !== false && child !== "") node.append(printable(child));
  }
  return node;
}

function badge(verdict) {
  const { sign } = report.standings[verdict];
  return element("span", { class: `badge ${verdict}` }, `${sign} ${verdict}`);
}

function countOf(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function figure(value) {
  if (value == null) return "–";
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e9)) return value.toExponential(2);
  return String(Number.isInteger(value) ? value : Number(value.toPrecision(6)));
}

/** "rank 2", or "ranks 0-3, 6". */
function describeRanks(ranks) {
  const spans = [];
  for (const rank of [...new Set(ranks)].sort((a, b) => a - b)) {
    if (spans.at(-1)?.[1] === rank - 1) spans.at(-1)[1] = rank;
    else spans.push([rank, rank]);
  }
  const text = spans.map(([first, last]) => (first === last ? first : `${first}-${last}`));
  return `${new Set(ranks).size === 1 ? "rank" : "ranks"} ${text.join(", ")}`;
}

/** A Map from each key to its items, in the order in which the keys first appear. */
function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

/** A function that computes its value once for each argument. */
function remembered(compute) {
  const values = new Map();
  return (key) => {
    if (!values.has(key)) values.set(key, compute(key));
    return values.get(key);
  };
}

/** The text in one of the page's parcels, which are gzipped and in base64. */
function unpack(id) {
  const binary = atob(byId(id).textContent);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).text();
}
