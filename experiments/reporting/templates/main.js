// Navigation between the views, and polling for runs that change.

const POLL_INTERVAL_MS = 3000;
const VIEWS = [
  { name: "sweep", title: "Sweep", render: renderSweep, isLive: true },
  { name: "leaderboard", title: "Leaderboard", render: renderLeaderboard },
  { name: "curves", title: "Curves", render: renderCurves, isLive: true },
  { name: "errors", title: "Errors", render: renderErrors },
  { name: "samples", title: "Samples", render: renderSamples },
  { name: "config", title: "Config", render: renderConfig },
  { name: "viewer", title: "Viewer", render: renderViewer },
  { name: "latex", title: "LaTeX", render: renderLatex },
];
let renderCount = 0, refreshCount = 0;

const getViews = () => VIEWS.filter(({ name }) => name !== "sweep" || state.collection?.category === "sweep");
const getCurrentView = () => getViews().find(({ name }) => location.hash === `#${name}`) ?? getViews()[0];

function showError(error) {
  getElement("view").prepend(createWarning(error.message));
}

async function renderView() {
  const renderId = ++renderCount, view = getCurrentView(), container = getElement("view");
  container.ariaBusy = "true";
  getElement("title").textContent = state.collection?.title ?? "No runs yet";
  replaceContent(getElement("tabs"), getViews().map(({ name, title }) =>
    createElement("a", { id: `tab-${name}`, href: `#${name}`, ariaCurrent: name === view.name ? "page" : null }, title)));
  try {
    const content = state.collection ? await view.render() : createNote("Runs, tables, kept results and sweeps appear here when they are written.");
    if (renderId !== renderCount) return;
    replaceContent(container, content);
    await drawPlots();
  } catch (error) {
    if (renderId === renderCount) replaceContent(container, createWarning(error.message));
  }
  if (renderId === renderCount) Object.assign(container, { ariaBusy: "false" }).dataset.view = view.name;
}

/** Serialise `collection` without what changes at each training step, which only live views show. */
function serializeSummary(collection) {
  const rows = collection?.rows.map((row) => (row.testSet ? row : { ...row, version: null }));
  return JSON.stringify([collection?.id, rows]);
}

/** Load the collection `id`, or else the first, and render it if anything has changed. */
async function refreshData(id) {
  const refreshId = ++refreshCount, index = await fetchJson("index");
  const entry = index.collections.find((collection) => collection.id === id) ?? index.collections[0];
  const collection = entry ? await fetchJson(`collections/${entry.id}`) : null;
  if (refreshId !== refreshCount || JSON.stringify([index, collection]) === JSON.stringify([state.index, state.collection])) return;
  if (collection?.id !== state.collection?.id) Object.assign(state, { selection: new Map(), hasEditedSelection: false });
  const isSummaryChanged = !state.index || serializeSummary(collection) !== serializeSummary(state.collection);
  Object.assign(state, { index, collection });
  if (collection && !state.hasEditedSelection) selectDefaultRows();
  renderSidebar();
  if (isSummaryChanged || getCurrentView().isLive) await renderView();
}

async function pollServer() {
  // Rendering would close an open menu and end a drag.
  const isPaused = state.index && (document.hidden || document.querySelector(":is(select:open, input:active, .tile:active)"));
  try {
    if (!isPaused) await refreshData(getElement("collection").value);
    getElement("connection").hidden = true;
  } catch {
    getElement("connection").hidden = false;
  }
  if (IS_SERVED) setTimeout(pollServer, POLL_INTERVAL_MS);
}

getElement("collection").onchange = (event) => refreshData(event.target.value).catch(showError);
window.onhashchange = renderView;
pollServer();
