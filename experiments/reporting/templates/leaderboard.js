// The leaderboard: one sortable table for each test set, with differences from a baseline.

const COST_COLUMNS = [
  { key: "seeds", heading: "Seeds", getValue: (row) => row.seedCount, format: String },
  { key: "samples", heading: "Samples seen", getValue: (row) => row.samplesSeen, format: (count) => Math.round(count).toLocaleString("en") },
  { key: "minutes", heading: "Minutes", getValue: (row) => row.trainingSeconds, format: (seconds) => (seconds / 60).toFixed(1) },
];
const intervalCache = new Map();
// An interval is computed when its cell nears the viewport, because a table can have thousands.
const intervalObserver = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    intervalObserver.unobserve(target);
    target.fillInterval().catch((error) => target.append(createElement("br"), error.message));
  }
}, { rootMargin: "200px" });

const formatSigned = (value) => (value > 0 ? "+" : "") + formatNumber(value, 3).replace(/^-/, "−");

function getScore(row, metric) {
  const value = row.scores[metric.name]?.value ?? null;
  return value === null ? null : Number(value);
}

async function computeInterval(row, baseline, metric) {
  if (!(row.hasFiles && baseline.hasFiles)) return null;
  const key = [row.id, row.version, baseline.id, baseline.version, metric.name].join();
  if (!intervalCache.has(key)) {
    const tables = await Promise.all([row, baseline].map(loadSamples));
    intervalCache.set(key, bootstrapDifference(...tables.map((table) => table.getColumn(metric.name))));
  }
  return intervalCache.get(key);
}

async function fillDifference(element, row, baseline, metric) {
  const interval = await computeInterval(row, baseline, metric);
  if (!interval) return;
  const { mean, low, high, count } = interval;
  element.replaceChildren(formatSigned(mean), createElement("br"), `[${formatSigned(low)}, ${formatSigned(high)}]`);
  element.title = `95% interval over ${count} paired samples`;
  if (low > 0 || high < 0) element.classList.add(low > 0 === metric.isHigherBetter ? "better" : "worse");
}

function createScoreCell(row, metric, baseline) {
  const score = row.scores[metric.name];
  if (!score) return "–";
  const cell = createElement("td", { className: score.isBest ? "best" : "" }, score.text);
  if (!baseline) {
    if (score.improvement !== null) cell.append(createElement("small", {}, `+${(100 * score.improvement).toFixed(1)}%`));
  } else if (row !== baseline) {
    const difference = (getScore(row, metric) ?? NaN) - (getScore(baseline, metric) ?? NaN);
    if (Number.isFinite(difference)) {
      const element = cell.appendChild(createElement("small.difference", {}, formatSigned(difference)));
      element.fillInterval = () => fillDifference(element, row, baseline, metric);
      intervalObserver.observe(element);
    }
  }
  if (score.published !== null) cell.append(createElement("small", {}, `paper ${score.published}`));
  return cell;
}

function createSortHeading({ key, heading, isHigherBetter = false }) {
  const { sort } = state.options, isSorted = sort?.key === key;
  const ariaSort = isSorted ? (sort.isDescending ? "descending" : "ascending") : null;
  const onclick = () => setOption("sort", { key, isDescending: isSorted ? !sort.isDescending : isHigherBetter });
  return createElement("th", { ariaSort }, createButton(heading, onclick));
}

function sortRows(rows, columns) {
  const { sort } = state.options, column = columns.find(({ key }) => key === sort?.key);
  if (!column) return rows;
  return rows.toSorted((first, second) => {
    const [a, b] = [first, second].map(column.getValue);
    if (a === null || b === null) return (a === null) - (b === null); // empty cells stay last
    const order = typeof a === "string" ? a.localeCompare(b, undefined, { numeric: true }) : (a > b) - (a < b);
    return sort.isDescending ? -order : order;
  });
}

function createScoreTable(rows, baseline) {
  const metrics = getVisibleMetrics(rows);
  const columns = [
    { key: "method", heading: "Method", getValue: (row) => row.label },
    ...metrics.map((metric) => (
      { ...metric, key: getColumnKey(metric), heading: formatMetric(metric), getValue: (row) => getScore(row, metric) })),
    ...COST_COLUMNS,
  ];
  return createTable(columns.map(createSortHeading), sortRows(rows, columns).map((row) => [
    [row.label, row === baseline && createElement("small", {}, "baseline")],
    ...metrics.map((metric) => createScoreCell(row, metric, baseline)),
    ...COST_COLUMNS.map(({ getValue, format }) => (getValue(row) === null ? "–" : format(getValue(row)))),
  ]), "scores");
}

/** Show the first sentence of `text`. The rest can list hundreds of methods. */
function createCollapsedWarning(text) {
  const [summary, ...rest] = text.split(/(?<=\.) /);
  return rest.length ? createElement("details.warning", {}, createElement("summary", {}, summary), rest.join(" ")) : createWarning(text);
}

function renderLeaderboard() {
  const { collection } = state, listed = getListedRows();
  intervalObserver.disconnect();
  const scored = listed.filter((row) => row.testSet), unscored = listed.filter((row) => !row.testSet);
  const choices = collection.rows.filter((row) => row.testSet).map((row) => [row.id, row.label]);
  const [baselineSelect, baselineId] = createSelect("baseline", "Baseline", [["", "none"], ...choices]);
  const baseline = collection.rows.find((row) => row.id === baselineId);
  const cards = [...Map.groupBy(scored, (row) => row.testSet)].map(([name, rows]) => createCard(
    `Test data ${name}, ${collection.sampleCounts[name]} samples`,
    createScoreTable(rows, baseline?.testSet === name ? baseline : null)));
  const note = createNote([
    "Mean ± standard deviation over seeds, with the best highlighted.",
    baseline
      ? "Below it are the difference from the baseline, on the same test data, and its 95% paired bootstrap interval over"
        + " samples, coloured if it excludes 0. Kept results have no samples, so no interval."
      : "Below it is the improvement over the worst row.",
    scored.some((row) => Object.values(row.scores).some((score) => score.published !== null))
      ? "A paper's figures come from its own data and code: compare their order with ours, not their values." : "",
  ].join(" "));
  return [
    collection.warnings.map(createCollapsedWarning),
    scored.length > 0 && [createToolbar(baselineSelect), createColumnChooser(scored), cards, note],
    unscored.length > 0 && createCard("Not scored",
      createTable(["Run", "Status"], unscored.map((row) => [row.label, row.status]), "text")),
    !listed.length && createNote("No method matches the filter."),
  ];
}
