// The view's state, which is the address's fragment, so that every view has a link.

const view = () => new URLSearchParams(location.hash.slice(1));

/** The link to the present view with these changes. Null and empty values remove their keys. */
function linkTo(changes) {
  const next = view();
  for (const [key, value] of Object.entries(changes)) {
    if (value == null || value === "") next.delete(key);
    else next.set(key, value);
  }
  return `#${next}`;
}

/** Changes the view without adding to the browser's history. */
function changeView(changes) {
  history.replaceState(null, "", linkTo(changes));
  dispatchEvent(new Event("hashchange"));
}

/** By key: the label of a menu, and a case's values for it. */
const MENUS = {
  verdict: { label: "Verdict", values: (entry) => [entry.verdict] },
  change: { label: "Change", values: (entry) => [entry.change] },
  finding: { label: "Finding", values: (entry) => entry.kinds },
  trainer: { label: "Trainer", values: (entry) => [entry.trainer] },
  strategy: { label: "Strategy", values: (entry) => [entry.strategy] },
  precision: { label: "Precision", values: (entry) => [entry.precision] },
  fault: { label: "Fault", values: (entry) => [entry.fault] },
  seed: { label: "Seed", values: (entry) => [entry.seed] },
  run: { label: "Run", values: (entry) => [entry.run] },
};

/** The keys that a click in the matrix sets. They narrow the list, and leave the matrix whole. */
const PLACE = ["scenario", "backend", "ranks"];

const FILTERS = [...Object.keys(MENUS), "search"];

const naturally = new Intl.Collator("en", { numeric: true }).compare;

const searchable = remembered(({ id, trainer, remark, kinds }) =>
  [id, trainer, remark, ...kinds].join(" ").toLowerCase(),
);

/** The cases that the menus and the search leave. */
function filtered(state) {
  const chosen = Object.keys(MENUS).filter((key) => state.has(key));
  const words = (state.get("search") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  return report.cases.filter(
    (entry) =>
      chosen.every((key) => MENUS[key].values(entry).includes(state.get(key))) &&
      words.every((word) => searchable(entry).includes(word)),
  );
}

function inPlace(cases, state) {
  const chosen = PLACE.filter((key) => state.has(key));
  return cases.filter((entry) => chosen.every((key) => String(entry[key]) === state.get(key)));
}

function clearFilters() {
  changeView(Object.fromEntries([...FILTERS, ...PLACE].map((key) => [key, null])));
  byId("search").focus();
}

/** Makes a menu for each key in which the cases differ. */
function setUpFilters() {
  const present = report.cases.filter((entry) => entry.verdict !== "absent");
  for (const [key, { label, values }] of Object.entries(MENUS)) {
    const cases = key === "verdict" || key === "change" ? report.cases : present;
    const choices = [...new Set(cases.flatMap(values))].filter(Boolean);
    const narrows = (choice) => cases.some((entry) => !values(entry).includes(choice));
    if (!choices.some(narrows)) continue;
    const change = (event) => changeView({ [key]: event.target.value });
    byId("clear").before(
      element(
        "select",
        { name: key, "aria-label": label, change },
        element("option", { value: "" }, label),
        choices.sort(naturally).map((choice) => element("option", { value: choice }, choice)),
      ),
    );
  }
  byId("search").addEventListener("input", (event) => changeView({ search: event.target.value }));
  byId("clear").addEventListener("click", clearFilters);
}

function showFilters(state) {
  for (const control of byId("filters").querySelectorAll("[name]")) {
    control.value = state.get(control.name) ?? "";
    control.classList.toggle("set", state.has(control.name));
  }
  byId("clear").hidden = ![...FILTERS, ...PLACE].some((key) => state.has(key));
}
