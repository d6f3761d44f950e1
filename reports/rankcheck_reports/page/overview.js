// The first screen: the matrix of scenario by backend by ranks, and the list of cases.

const LIST_PAGE = 100;

/** The cases in the list, with those beyond its present page. */
let listed = [];

/** A button that narrows the list to a part of the matrix or, pressed again, widens it. */
function placeButton(place, attributes, ...children) {
  const wanted = Object.fromEntries(PLACE.map((key) => [key, place[key]?.toString() ?? null]));
  const click = (event) => {
    const pressed = event.currentTarget.ariaPressed === "true";
    changeView(pressed ? { scenario: null, backend: null, ranks: null } : wanted);
    // A wide matrix has the list beneath it.
    byId("list").firstChild?.scrollIntoView({ block: "nearest" });
  };
  const own = { "data-place": JSON.stringify(Object.values(wanted)), tabindex: -1, click };
  return element("button", { ...own, ...attributes }, children);
}

function matrixCell(cases) {
  if (!cases) return element("td");
  const { scenario, backend, ranks, verdict } = cases[0];
  const verdicts = groupBy(cases, (entry) => entry.verdict);
  const { standings } = report;
  const counts = [...verdicts].map(([name, alike]) => `${alike.length} ${standings[name].word}`);
  const label = `${scenario}, ${backend}, ${countOf(ranks, "rank")}: ${counts.join(", ")}`;
  const button = placeButton(
    { scenario, backend, ranks },
    { class: `cell ${verdict}`, title: label, "aria-label": label },
    standings[verdict].sign,
    cases.length > 1 && ` ${verdicts.get(verdict).length}`,
    verdicts.size > 1 && element("small", {}, `/${cases.length}`),
  );
  return element("td", {}, button);
}

/** `cases` come worst first. So then do the rows, and a cell's first case gives it its sign. */
function showMatrix(cases) {
  const columnOf = (entry) => `${entry.backend} ${entry.ranks}`;
  const columns = [...groupBy(cases, columnOf).values()]
    .map(([entry]) => entry)
    .sort((a, b) => naturally(a.backend, b.backend) || a.ranks - b.ranks);
  const backends = [...groupBy(columns, (column) => column.backend)].map(([backend, alike]) =>
    element(
      "th",
      { colspan: alike.length, class: "backend" },
      placeButton({ backend }, {}, backend),
    ),
  );
  const counts = columns.map(({ backend, ranks }) => {
    const label = { "aria-label": `${backend}, ${countOf(ranks, "rank")}` };
    return element("th", { scope: "col" }, placeButton({ backend, ranks }, label, ranks));
  });
  const rows = [...groupBy(cases, (entry) => entry.scenario)].map(([scenario, alike]) => {
    const cells = groupBy(alike, columnOf);
    return element(
      "tr",
      {},
      element("th", { scope: "row" }, placeButton({ scenario }, { title: scenario }, scenario)),
      columns.map((column) => matrixCell(cells.get(columnOf(column)))),
    );
  });
  byId("matrix").replaceChildren(
    element(
      "thead",
      {},
      element("tr", {}, element("th", { class: "corner" }, "backend"), backends),
      element("tr", {}, element("th", { class: "corner" }, "ranks"), counts),
    ),
    element("tbody", {}, rows),
  );
  byId("matrix").closest("section").hidden = cases.length === 0;
  byId("matrix").querySelector("tbody button")?.setAttribute("tabindex", 0);
}

function markPlace(state) {
  const place = JSON.stringify(PLACE.map((key) => state.get(key)));
  for (const button of byId("matrix").querySelectorAll("button")) {
    button.ariaPressed = button.dataset.place === place;
  }
}

/** The matrix is one stop for Tab, and the arrow keys move within it, over its empty cells. */
function moveInMatrix(event) {
  const moves = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
  if (!(event.key in moves) || event.altKey || event.metaKey) return;
  event.preventDefault();
  const grid = [...byId("matrix").rows].map((row) =>
    [...row.cells].flatMap((cell) => Array(cell.colSpan).fill(cell)),
  );
  const from = event.target.closest("td, th");
  let row = from.parentElement.rowIndex;
  let column = grid[row].indexOf(from);
  const [down, right] = moves[event.key];
  for (let cell; (cell = grid[(row += down)]?.[(column += right)]); ) {
    const button = cell.querySelector("button");
    if (!button || cell === from) continue;
    byId("matrix").querySelector("[tabindex='0']").tabIndex = -1;
    button.tabIndex = 0;
    return button.focus();
  }
}

/** What tells a case from the others of its scenario. */
function axesOf(entry) {
  return [
    entry.variant,
    report.varies.trainer && entry.trainer,
    entry.strategy,
    entry.backend && `${entry.backend} ×${entry.ranks}`,
    entry.precision,
    entry.fault,
    report.varies.seed && entry.seed && `seed ${entry.seed}`,
    entry.twice && entry.run,
  ].filter(Boolean);
}

function tagOf({ change }) {
  return change && element("span", { class: "tag", "data-change": change }, change);
}

function listItem(entry) {
  const link = element(
    "a",
    { href: linkTo(keyOf(entry)) },
    badge(entry.verdict),
    element(
      "span",
      { class: "name" },
      element("strong", {}, entry.scenario),
      " ",
      element("span", { class: "quiet" }, axesOf(entry).join(" · ")),
    ),
    tagOf(entry),
    entry.remark && element("span", { class: "remark" }, entry.remark),
  );
  return element("li", {}, link);
}

/** Lengthens the list by a page, and returns the first new link. */
function listMore() {
  const shown = byId("list").children.length;
  const items = listed.slice(shown, shown + LIST_PAGE).map(listItem);
  byId("list").append(...items);
  const left = listed.length - shown - items.length;
  byId("more").hidden = left === 0;
  byId("more").textContent = `Show ${Math.min(left, LIST_PAGE)} more`;
  return items[0]?.firstChild;
}

function showList(cases, state) {
  listed = cases;
  const ranks = state.has("ranks") && `×${state.get("ranks")}`;
  const place = [state.get("scenario"), state.get("backend"), ranks].filter(Boolean).join(" ");
  const all = countOf(report.cases.length, "case");
  const count =
    cases.length === report.cases.length ? all : `${cases.length.toLocaleString("en")} of ${all}`;
  byId("count").textContent = printable(place ? `${count}: ${place}` : count);
  byId("list").replaceChildren();
  listMore();
}
