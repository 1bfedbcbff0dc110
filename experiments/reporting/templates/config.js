// The config keys whose values differ between the selected methods.

async function renderConfig() {
  const { rowIds, values } = await fetchCollectionData("config");
  const rows = getSelectedRows().filter((row) => rowIds.includes(row.id));
  if (rows.length < 2) return createNote("Select two or more runs. Kept results have no config.");
  const differences = Object.entries(values)
    .map(([key, cells]) => [key, ...rows.map((row) => cells[rowIds.indexOf(row.id)])])
    .filter(([, ...cells]) => new Set(cells).size > 1);
  if (!differences.length) return createNote("The selected runs differ only in seed, or in keys that do not affect training.");
  return createCard("Config differences", createTable(["Key", ...rows.map((row) => row.label)], differences, "text"));
}
