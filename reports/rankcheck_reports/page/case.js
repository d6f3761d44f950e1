// One case in full, in a dialog over the first screen.

/** Parcels hold the cases in the order of `report.cases`, and are unpacked when first needed. */
const parcel = remembered(async (number) => JSON.parse(await unpack(`cases-${number}`)));

let opened = null;

/** The keys that name a case in a link. Its id is enough unless another case has it too. */
const keyOf = (entry) => ({ case: entry.id, copy: entry.copy });

function section(title, ...children) {
  return element("section", {}, element("h3", {}, title), children);
}

/** Labelled values on one line. Those that are missing are left out. */
function facts(values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  const item = ([label, value]) =>
    element("div", {}, element("dt", {}, label), element("dd", {}, value));
  return given.length > 0 && element("dl", { class: "facts" }, given.map(item));
}

function notes(result, entry) {
  const isTold = (gap) => result.reason?.includes(gap);
  const lines = [
    ...result.notes,
    result.verdict !== "known" && result.reason,
    ...result.gaps.filter((gap) => !isTold(gap)),
  ].filter(Boolean);
  return lines.length > 0 && element("p", { class: `note ${entry.verdict}` }, lines.join("\n"));
}

/** `alike` are findings that differ in their ranks alone. */
function findingBlock(alike, result) {
  const [finding] = alike;
  const kind = `${finding.check}/${finding.kind}`;
  const ranks = alike.map(({ rank }) => rank).filter((rank) => rank != null);
  const step = finding.step != null && `step ${finding.step}`;
  const place = [step, ranks.length > 0 && describeRanks(ranks)];
  const excuse = result.known[kind];
  const tone = excuse != null ? "known" : result.verdict === "pass" ? "pass" : "fail";
  const numbers = (key) => {
    const values = new Set(alike.map((each) => each[key]).filter((value) => value != null));
    return [...values].map(figure).join(", ");
  };
  return element(
    "div",
    { class: `finding ${tone}` },
    element(
      "p",
      { class: "line" },
      element("code", { class: "kind" }, kind),
      element("span", { class: "quiet" }, place.filter(Boolean).join(", ")),
      excuse != null && element("span", { class: "tag" }, "known"),
      result.caught_by.includes(kind) && element("span", { class: "tag" }, "due for this fault"),
    ),
    element("p", { class: "message" }, finding.message),
    finding.detail && element("pre", {}, finding.detail),
    facts({
      Tensor: finding.tensor,
      Expected: numbers("expected"),
      Observed: numbers("observed"),
      Tolerance: numbers("tolerance"),
      Source: finding.source,
    }),
    facts({ Likely: finding.likely }),
    facts({ "Known because": excuse }),
  );
}

/** The first finding of each kind, so that no kind is lost behind the repeats of another. */
function findingsSection(result) {
  if (result.findings.length === 0) return null;
  const wording = ({ check, kind, step, tensor, message, detail, likely, source }) =>
    JSON.stringify([check, kind, step, tensor, message, detail, likely, source]);
  const merged = [...groupBy(result.findings, wording).values()];
  const kinds = groupBy(merged, ([{ check, kind }]) => `${check}/${kind}`);
  const blocks = [...kinds].map(([kind, [first, ...rest]]) => [
    findingBlock(first, result),
    rest.length > 0 &&
      element(
        "details",
        { class: "more" },
        element("summary", { class: "quiet" }, `${rest.length} more of ${kind}`),
        rest.map((alike) => findingBlock(alike, result)),
      ),
  ]);
  return section("Findings", blocks);
}

/** Ranks that issued the same calls share a column, so that 64 of them fit as well as 2 do. */
function collectivesSection({ exhibits }) {
  if (!exhibits?.collectives) return null;
  const { first, mismatch, ranks, calls } = exhibits.collectives;
  const byRank = calls.map((issued, index) => ({ rank: ranks[index], issued }));
  const columns = [...groupBy(byRank, ({ issued }) => JSON.stringify(issued)).values()];
  const votes = groupBy(calls, (issued) => issued[mismatch - first]);
  const isOdd = (call) => votes.get(call).length * 2 <= calls.length;

  const row = (index) => {
    const isMismatch = first + index === mismatch;
    const cell = ([{ issued }]) =>
      element(
        "td",
        { class: isMismatch && isOdd(issued[index]) ? "odd" : index >= issued.length && "quiet" },
        issued[index] ?? (index === issued.length && "(no more calls)"),
      );
    return element(
      "tr",
      { class: isMismatch && "mismatch" },
      element("th", { scope: "row" }, first + index, isMismatch && " ✕ first mismatch"),
      columns.map(cell),
    );
  };
  const head = (alike) =>
    element("th", { scope: "col" }, describeRanks(alike.map(({ rank }) => rank)));
  const length = Math.max(mismatch - first + 1, ...calls.map((issued) => issued.length));
  const table = element(
    "table",
    { class: "lineup" },
    element("thead", {}, element("tr", {}, element("th", {}, "Collective"), columns.map(head))),
    element("tbody", {}, Array.from({ length }, (_, index) => row(index))),
  );
  return section("Collectives", element("div", { class: "scrolls" }, table));
}

/** The log of the first rank that a finding names is open, or else the first of all. */
function logsSection(result) {
  const tails = result.log_tails
    .map((text, rank) => ({ text, rank }))
    .filter(({ text }) => text.trim());
  if (tails.length === 0 && !result.logs) return null;
  const blamed = result.findings.find(({ rank }) => rank != null)?.rank;
  const logs = [...groupBy(tails, ({ text }) => text).values()];
  const open = logs.find((alike) => alike.some(({ rank }) => rank === blamed)) ?? logs[0];
  const block = (alike) =>
    element(
      "details",
      { open: alike === open },
      element("summary", {}, `Last lines of ${describeRanks(alike.map(({ rank }) => rank))}`),
      element("pre", { class: "log" }, alike[0].text),
    );
  const silent = result.log_tails.length > 0 && tails.length === 0;
  const href = result.logs_link;
  const folder = href ? element("a", { href }, result.logs) : result.logs;
  return section(
    "Logs",
    silent && element("p", { class: "quiet" }, "No rank printed anything."),
    logs.map(block),
    facts({ "Whole logs and traces": folder }),
  );
}

function rerunSection({ rerun }) {
  if (!rerun) return null;
  const command = element("pre", { class: "command" }, rerun);
  // Where the page may not use the clipboard, the command is left selected for the user to copy.
  const click = async ({ target }) => {
    getSelection().selectAllChildren(command);
    await navigator.clipboard.writeText(rerun);
    target.textContent = "Copied";
  };
  const copy = element("button", { class: "control", click }, "Copy");
  return section("Rerun", element("div", { class: "rerun" }, command, copy));
}

function aboutSection(result, entry) {
  return section(
    "About",
    facts({
      Id: result.id,
      Trainer: result.trainer,
      Devices: result.shared_gpus ? `${result.device_kind}, shared by ranks` : result.device_kind,
      Seed: entry.seed,
      Seconds: result.seconds?.toFixed(2),
      Run: entry.run,
    }),
    facts({ "Checks that judged": result.judged.join(", ") || "none" }),
  );
}

/** A case's page, top to bottom. Each gives nothing if the case has nothing for it. */
const SECTIONS = [
  notes,
  findingsSection,
  collectivesSection,
  errorsSection,
  methodSection,
  stepsSection,
  rerunSection,
  logsSection,
  aboutSection,
];

function fillCase(head, body) {
  purgePlots(byId("case-body"));
  byId("case-head").replaceChildren(...head.filter(Boolean));
  byId("case-body").replaceChildren(...body.filter(Boolean));
  const position = listed.indexOf(opened);
  byId("previous").disabled = position <= 0;
  byId("next").disabled = position < 0 || position === listed.length - 1;
  // The dialog itself takes the focus, so that the arrow keys scroll it.
  const isLeafing = document.activeElement.matches("#previous:enabled, #next:enabled");
  if (!byId("case").open) byId("case").showModal();
  if (!isLeafing) byId("case").focus();
  byId("case").scrollTop = 0;
}

async function showCase(state) {
  const id = state.get("case");
  const copies = id == null ? [] : report.cases.filter((entry) => entry.id === id);
  const entry = copies.find(({ copy }) => String(copy) === state.get("copy")) ?? copies[0];
  const left = opened;
  opened = entry;
  if (id == null) {
    byId("case").close();
    return byId("list").children[listed.indexOf(left)]?.firstChild.focus();
  }
  const title = (text) => element("h2", { id: "case-title" }, text);
  if (!entry) {
    return fillCase([title("No such case")], [element("p", {}, `This report has no case ${id}.`)]);
  }

  const index = report.cases.indexOf(entry);
  const results = await parcel(Math.floor(index / report.parcel_size));
  if (opened !== entry) return;
  const result = results[index % report.parcel_size];
  fillCase(
    [
      element("div", { class: "line" }, badge(entry.verdict), title(entry.scenario), tagOf(entry)),
      element("p", { class: "quiet" }, axesOf(entry).join(" · ")),
    ],
    SECTIONS.map((make) => make(result, entry)),
  );
}

/** With no case open, the next is the first of the list. */
function openNeighbour(offset) {
  const entry = listed[listed.indexOf(opened) + offset];
  if (entry) changeView(keyOf(entry));
}

function setUpCase() {
  const dialog = byId("case");
  const close = () => changeView({ case: null, copy: null });
  byId("previous").addEventListener("click", () => openNeighbour(-1));
  byId("next").addEventListener("click", () => openNeighbour(1));
  byId("close").addEventListener("click", close);
  dialog.addEventListener("close", () => dialog.open || !view().has("case") || close());
  dialog.addEventListener("click", (event) => {
    if (event.target === dialog && event.clientX < dialog.getBoundingClientRect().left) close();
  });
}
