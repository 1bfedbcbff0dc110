// Training and validation curves: each method's mean over seeds, with a band for their range.

async function renderCurves() {
  const rows = getSelectedRows().filter((row) => row.hasFiles);
  const seedsByRow = await Promise.all(rows.map((row) => fetchRowData(row, "curves")));
  const names = [...new Set(seedsByRow.flat().flatMap(Object.keys))].sort();
  if (!names.length) return createNote("Select a method that has a training history.");
  const [axisSelect, axis] = createSelect("axis", "By", [["0", "step"], ["1", "minutes of training"]]);
  const [slider, smoothing] = createSlider("smoothing", "Smoothing", { min: 0, max: 0.98, step: 0.02, defaultValue: 0 });
  const [logCheckbox, isLog] = createCheckbox("log-scale", "Log scale");

  function createCurveCard(id, defaultName) {
    const [select, name] = createSelect(`${id}-name`, "Curve", names.map((choice) => [choice, choice]), defaultName);
    const buildCurve = (points) => ({
      x: points.map((point) => point[axis]),
      y: smoothValues(points.map((point) => point[2]), smoothing),
    });
    const plotted = rows.map((row, index) => [row, seedsByRow[index].filter((seed) => Object.hasOwn(seed, name))])
      .filter(([, seeds]) => seeds.length);
    const series = plotted.map(([row, seeds]) => (
      { label: row.label, colour: getColour(row), ...aggregateCurves(seeds.map((seed) => buildCurve(seed[name]))) }));
    const testSets = new Set(plotted.map(([row]) => row.testSet).filter(Boolean));
    const warnings = testSets.size > 1 ? ["These methods were scored on different data."] : [];
    const chart = { xLabel: axis === "0" ? "Step" : "Minutes of training", yLabel: name, isLog, series, warnings };
    const card = createChartCard(id, createToolbar(select), chart);
    card.append(...warnings.map(createWarning));
    return card;
  }

  // An earlier stage's curves are named "STAGE: NAME", and are all that a new run has.
  const findName = (preferred, prefix) => names.find((name) => name === preferred)
    ?? names.find((name) => name.startsWith(prefix)) ?? names.find((name) => name.includes(prefix)) ?? names[0];
  return [
    createToolbar(axisSelect, slider, logCheckbox),
    createElement("div.grid", {},
      createCurveCard("validation-curve", findName("val/mse", "val/")),
      createCurveCard("training-curve", findName("train/loss", "train/loss"))),
    createNote("A line is the mean over seeds, and its band spans their minimum and maximum."),
  ];
}
