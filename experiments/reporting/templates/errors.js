// Where the error is: against the view angle, by joint, and its distribution over samples.

const ANGLE_COLUMN = "view_angle_deg", JOINT_PREFIX = "joint_error_mm/";
const ANGLE_BIN_DEG = 10;

function buildAngleCurve(table, metric) {
  const angles = table.getColumn(ANGLE_COLUMN);
  const samples = [...table.getColumn(metric.name)].filter(([index]) => angles.has(index));
  const bins = [...Map.groupBy(samples, ([index]) => Math.round(angles.get(index) / ANGLE_BIN_DEG))].sort(([a], [b]) => a - b);
  const intervals = bins.map(([, members]) => bootstrapMean(members.map(([, value]) => value)));
  return {
    x: bins.map(([bin]) => bin * ANGLE_BIN_DEG),
    y: intervals.map(({ mean }) => mean),
    low: intervals.map(({ low }) => low),
    high: intervals.map(({ high }) => high),
  };
}

function buildJointBars(table) {
  const joints = table.names.filter((name) => name.startsWith(JOINT_PREFIX))
    .map((name) => [name.slice(JOINT_PREFIX.length).replaceAll("_", " "), [...table.getColumn(name).values()]])
    .filter(([, errors]) => errors.length);
  return { x: joints.map(([name]) => name), y: joints.map(([, errors]) => computeMean(errors)) };
}

function buildQuantileCurve(table, metric) {
  const y = [...table.getColumn(metric.name).values()].sort((a, b) => (metric.isHigherBetter ? b - a : a - b));
  return { x: y.map((_, rank) => (100 * (rank + 0.5)) / y.length), y };
}

async function renderErrors() {
  const testSet = await loadTestSet();
  if (!testSet) return createNote("Select a scored run. Kept results have no samples.");
  const { rows, tables, metric, controls } = testSet;
  const buildSeries = (buildPoints) => rows
    .map((row, index) => ({ label: row.label, colour: getColour(row), ...buildPoints(tables[index], metric) }))
    .filter(({ x }) => x.length);
  const [angles, joints, quantiles] = [buildAngleCurve, buildJointBars, buildQuantileCurve].map(buildSeries);
  const yLabel = formatMetric(metric);
  const withoutDetails = rows.filter((_, index) => !tables[index].names.some((name) => name === ANGLE_COLUMN || name.startsWith(JOINT_PREFIX)));
  return [
    createToolbar(controls),
    createElement("div.grid", {},
      angles.length > 0 && createChartCard("angle-chart", "By view angle, with 95% intervals",
        { xLabel: "Angle between source and target view (°)", yLabel, hasMarkers: true, series: angles }),
      joints.length > 0 && createChartCard("joint-chart", "By joint",
        { xLabel: "", yLabel: "Joint error (mm)", categories: [...new Set(joints.flatMap(({ x }) => x))], series: joints }),
      createChartCard("quantile-chart", "Over the samples", { xLabel: "Samples, from best to worst (%)", yLabel, series: quantiles })),
    withoutDetails.length > 0 && createNote(
      `No view angles or joint errors are stored for ${withoutDetails.map((row) => row.label).join(", ")}.`
      + " If the data has them, `reangle evaluate RUN` adds them."),
  ];
}
