// What the user has selected, shared by all views.

const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b5cd6", "#8c564b", "#8a9a1b", "#7f7f7f"];
const DEFAULT_SELECTION_COUNT = 6;

const state = {
  index: null, // the collections and the skipped files
  collection: null,
  selection: new Map(), // the colour of each selected row, by id
  hasEditedSelection: false,
  options: {}, // each control's value, by element id
};

function setOption(key, value) {
  state.options[key] = value;
  renderView();
}

/** Return the rows whose label contains every word of the filter. */
function getListedRows() {
  const words = getElement("filter").value.toLowerCase().split(/\s+/);
  return state.collection.rows.filter((row) => words.every((word) => row.label.toLowerCase().includes(word)));
}

const getSelectedRows = () => getListedRows().filter((row) => state.selection.has(row.id));
const getColour = (row) => state.selection.get(row.id);
const formatMetric = (metric) => `${metric.label} ${metric.isHigherBetter ? "↑" : "↓"}`;

/** Select `row`, with the least used colour, so that the other rows keep theirs. */
function selectRow(row) {
  if (state.selection.has(row.id)) return;
  const used = [...state.selection.values()];
  const counts = COLOURS.map((colour) => used.filter((other) => other === colour).length);
  state.selection.set(row.id, COLOURS[counts.indexOf(Math.min(...counts))]);
}

/** Select the first rows that have run files, and the first unscored ones, which may be training. */
function selectDefaultRows() {
  const rows = state.collection.rows.filter((row) => row.hasFiles);
  for (const group of Map.groupBy(rows, (row) => Boolean(row.testSet)).values()) {
    group.slice(0, DEFAULT_SELECTION_COUNT).forEach(selectRow);
  }
}

/** Return the metrics for which one of `rows` has a score. */
function getScoredMetrics(rows) {
  return state.collection.metrics.filter(({ name }) => rows.some((row) => Object.hasOwn(row.scores, name)));
}

const getColumnKey = (metric) => `column-${metric.name}`;
const getVisibleMetrics = (rows) => getScoredMetrics(rows).filter((metric) => state.options[getColumnKey(metric)] ?? true);

function createColumnChooser(rows) {
  return createElement("div.toolbar.chips", {},
    getScoredMetrics(rows).map((metric) => createCheckbox(getColumnKey(metric), metric.label, true)[0]));
}

/** Return the selected rows of one test set, their samples, and menus of the set and a metric. */
async function loadTestSet() {
  const sets = Map.groupBy(getSelectedRows().filter((row) => row.testSet && row.hasFiles), (row) => row.testSet);
  if (!sets.size) return null;
  const choices = [...sets].map(([name, rows]) => [name, `${name}: ${rows.map((row) => row.label).join(", ")}`]);
  const [setSelect, name] = createSelect("test-set", "Test data", choices);
  const rows = sets.get(name);
  const metrics = getScoredMetrics(rows);
  const [metricSelect, metricName] = createSelect("metric", "Metric", metrics.map((metric) => [metric.name, formatMetric(metric)]));
  return {
    rows,
    tables: await Promise.all(rows.map(loadSamples)),
    metric: metrics.find((metric) => metric.name === metricName),
    controls: [sets.size > 1 && setSelect, metricSelect],
  };
}
