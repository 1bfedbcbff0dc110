// Test samples, ranked by a metric, with the methods side by side or under a wipe.

const SAMPLES_PER_PAGE = 4;

/** Order sample indices by the methods' mean score, or by its range. Unscored samples are last. */
function rankSamples(indices, columns, metric, order) {
  const computeKey = (index) => {
    const values = columns.filter((column) => column.has(index)).map((column) => column.get(index));
    if (order === "index") return index;
    if (!values.length) return Infinity;
    if (order === "disagreement") return Math.min(...values) - Math.max(...values);
    return (order === "best") === metric.isHigherBetter ? -computeMean(values) : computeMean(values);
  };
  const keys = new Map(indices.map((index) => [index, computeKey(index)]));
  return indices.toSorted((a, b) => keys.get(a) - keys.get(b) || a - b);
}

const createImageFigure = (title, images, role) => createFigure(title, "", createZoomTile(drawForeground(images, role)));

function createPredictionFigure({ label, images, detail }, hasErrorMap) {
  if (!images) return createFigure(label, detail, createElement("div.tile.missing", {}, "not stored"));
  return createFigure(label, detail,
    createZoomTile(drawForeground(images, "prediction")), hasErrorMap && createZoomTile(drawErrorMap(images)));
}

/** Create a tile with the left method's prediction, or the target, under that of `entry`. */
function createWipeFigure(entry, left) {
  if (!entry.images || (left && !left.images)) return createPredictionFigure({ ...entry, images: null });
  return createFigure(`${left?.label ?? "Target"} | ${entry.label}`, entry.detail, createZoomTile(
    left ? drawForeground(left.images, "prediction") : drawForeground(entry.images, "target"),
    createElement("div.layer.wipe", {}, drawForeground(entry.images, "prediction")),
    createElement("div.divider")));
}

async function renderSamples() {
  const testSet = await loadTestSet();
  if (!testSet?.tables.some((table) => table.imageIndices.length)) {
    return [testSet && createToolbar(testSet.controls), createNote("Select a scored run that has test images.")];
  }
  const { rows, tables, metric, controls } = testSet;
  const [orderSelect, order] = createSelect("order", "Show",
    [["worst", "worst"], ["best", "best"], ["disagreement", "largest disagreement"], ["index", "by index"]]);
  const [modeSelect, mode] = createSelect("mode", "Layout",
    [["side", "side by side"], ["target", "wipe against the target"], ...rows.map((row) => [row.id, `wipe against ${row.label}`])]);
  const [errorCheckbox, hasErrorMap] = createCheckbox("error-maps", "Error maps", true);
  const setWipe = (percent) => getElement("view").style.setProperty("--wipe", `${percent}%`);
  const [wipeSlider] = createSlider("wipe", "Wipe", { min: 0, max: 100, step: 1, defaultValue: 50 }, setWipe);
  const columns = tables.map((table) => table.getColumn(metric.name));
  const indices = rankSamples([...new Set(tables.flatMap((table) => table.imageIndices))], columns, metric, order);
  const count = state.options["sample-count"] ?? SAMPLES_PER_PAGE;

  async function createSampleCard(index) {
    const entries = await Promise.all(rows.map(async (row, position) => ({
      ...row,
      images: tables[position].imageIndices.includes(index) ? await loadImages(row, index) : null,
      detail: columns[position].has(index) ? `${metric.label} ${formatNumber(columns[position].get(index))}` : "",
    })));
    const { images } = entries.find((entry) => entry.images), left = entries.find((entry) => entry.id === mode);
    const figures = mode === "side"
      ? entries.map((entry) => createPredictionFigure(entry, hasErrorMap))
      : entries.filter((entry) => entry !== left).map((entry) => createWipeFigure(entry, left));
    const angle = tables.map((table) => table.getColumn(ANGLE_COLUMN).get(index)).find(Number.isFinite);
    return createCard(`Sample ${index}${angle === undefined ? "" : `, ${angle.toFixed(0)}°`}`, createElement("div.strip", {},
      images.source && createImageFigure("Source", images, "source"), createImageFigure("Target", images, "target"), figures));
  }

  return [
    createToolbar(controls, orderSelect, modeSelect, mode === "side" ? errorCheckbox : wipeSlider, createBackdropSelect(),
      createElement("span", {}, createButton("Zoom in", () => zoomAt(2)), " ", createButton("Reset zoom", () => setZoom(1, 0, 0)))),
    createNote(`${indices.length} of ${state.collection.sampleCounts[rows[0].testSet]} samples have images here, from each method's`
      + " first seed; scores are means over seeds. Ctrl+wheel or a double click zooms, and dragging pans."
      + ` Error maps go from black (0) to yellow (${EMBEDDED.maxError} of 255 or more).`),
    await Promise.all(indices.slice(0, count).map(createSampleCard)),
    count < indices.length && createToolbar(createButton("Show more", () => setOption("sample-count", count + 2 * SAMPLES_PER_PAGE))),
  ];
}
