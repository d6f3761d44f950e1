// Starts the page, and keeps it in step with the address.

const report = JSON.parse(await unpack("index"));
let shownFilters = null;
let shownPlace = null;

function show() {
  const state = view();
  const valuesOf = (keys) => JSON.stringify(keys.map((key) => state.get(key)));
  const filters = valuesOf(FILTERS);
  const place = valuesOf(PLACE);
  // What has not changed stays, and with it the focus and the length of the list.
  if (filters !== shownFilters || place !== shownPlace) {
    const cases = filtered(state);
    if (filters !== shownFilters) showMatrix(cases.filter((entry) => entry.backend));
    markPlace(state);
    showList(inPlace(cases, state), state);
    showFilters(state);
    [shownFilters, shownPlace] = [filters, place];
  }
  showCase(state);
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Enter" && event.target.id === "search") {
      event.preventDefault();
      byId("list").querySelector("a")?.focus();
    }
  } else if (event.key === "j" || event.key === "k") {
    openNeighbour(event.key === "j" ? 1 : -1);
  } else if (event.key === "/" && !byId("case").open) {
    event.preventDefault();
    byId("search").select();
  }
}

setUpFilters();
setUpCase();
setUpHardware();
byId("matrix").addEventListener("keydown", moveInMatrix);
byId("more").addEventListener("click", () => listMore().focus());
addEventListener("keydown", onKey);
addEventListener("hashchange", show);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", show);
byId("needs-script").remove();
byId("overview").hidden = false;
show();
