// The sidebar: the collection menu, the list of methods and the skipped files.

const CATEGORY_LABELS = { runs: "Runs", table: "Tables", results: "Kept results", sweep: "Sweeps" };

function editSelection(edit) {
  state.hasEditedSelection = true;
  edit();
  renderMethods();
  renderView();
}

function renderMethods() {
  const groups = Map.groupBy(state.collection ? getListedRows() : [], (row) => row.testSet);
  const createCheckboxRow = (row) => {
    const checked = state.selection.has(row.id);
    const onchange = () => editSelection(() => (checked ? state.selection.delete(row.id) : selectRow(row)));
    const input = createElement("input", { id: `method-${row.id}`, type: "checkbox", checked, onchange });
    input.style.accentColor = getColour(row) ?? "";
    return createElement("label", {}, input, row.label);
  };
  replaceContent(getElement("methods"), [...groups].map(([name, rows]) => [
    groups.size > 1 && createElement("small", {}, name ? `Test data ${name}` : "Not scored"),
    rows.map(createCheckboxRow),
  ]));
}

function renderSidebar() {
  const { collections, problems } = state.index;
  replaceContent(getElement("collection"), [...Map.groupBy(collections, ({ category }) => category)].map(
    ([category, members]) => createElement("optgroup", { label: CATEGORY_LABELS[category] },
      members.map(({ id, title }) => new Option(title, id, false, id === state.collection?.id)))));
  getElement("problems").hidden = !problems.length;
  replaceContent(getElement("problems"), [
    createElement("summary", {}, `${problems.length} skipped`),
    problems.map((problem) => createElement("p", {}, problem)),
  ]);
  renderMethods();
}

getElement("filter").oninput = () => { renderMethods(); renderView(); };
getElement("select-all").onclick = () => editSelection(() => getListedRows().forEach(selectRow));
getElement("select-none").onclick = () => editSelection(() => state.selection.clear());
