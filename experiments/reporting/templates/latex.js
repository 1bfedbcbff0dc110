// The leaderboard as a LaTeX table, with the chosen rows and metrics.

async function renderLatex() {
  const [rowSelect, scope] = createSelect("latex-rows", "Rows", [["listed", "all listed methods"], ["selected", "selected methods"]]);
  const rows = (scope === "listed" ? getListedRows() : getSelectedRows()).filter((row) => row.testSet);
  if (IS_SERVED && !rows.length) return [createToolbar(rowSelect), createNote("Select a scored method.")];
  const query = new URLSearchParams([
    ["rows", rows.map((row) => row.id).join()],
    ...getVisibleMetrics(rows).map(({ name }) => ["metric", name]),
  ]);
  const latex = await fetchCollectionData(IS_SERVED ? `latex?${query}` : "latex");
  return [
    IS_SERVED
      ? [createToolbar(rowSelect), createColumnChooser(rows)]
      : createNote("To choose the columns, use reangle compare --metrics, or reangle dashboard DIR."),
    createCard("LaTeX, for the booktabs package", createElement("pre", { id: "latex" }, latex),
      createCopyButton(latex), createButton("Download", () => downloadBlob("table.tex", new Blob([latex])))),
    createNote(`To save a chart as a figure, use its ${IS_SERVED ? "PDF or SVG" : "SVG"} button.`),
  ];
}
