// Data access: from the server, or from the responses that a report file embeds.

const EMBEDDED = JSON.parse(getElement("embedded").textContent);
const IS_SERVED = EMBEDDED.responses === null;
const MAX_CACHED_RESPONSES = 600;
const rowResponses = new Map();

async function fetchResponse(path, options = {}) {
  const response = await fetch(`/api/${path}`, { cache: "no-store", ...options });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

async function fetchJson(path, options) {
  return IS_SERVED ? (await fetchResponse(path, options)).json() : EMBEDDED.responses[path];
}

const fetchCollectionData = (name) => fetchJson(`collections/${state.collection.id}/${name}`);

/** Fetch a resource of `row`, which is cached until the row's files change. */
function fetchRowData(row, name) {
  const path = `rows/${row.id}/${name}`;
  if (rowResponses.get(path)?.version !== row.version) {
    const promise = fetchJson(path);
    promise.catch(() => rowResponses.delete(path));
    rowResponses.set(path, { version: row.version, promise });
    if (rowResponses.size > MAX_CACHED_RESPONSES) rowResponses.delete(rowResponses.keys().next().value);
  }
  return rowResponses.get(path).promise;
}

/** Return a row's per-sample data. `getColumn(name)` maps each sample index to its finite value. */
async function loadSamples(row) {
  const { indices, columns, imageIndices } = await fetchRowData(row, "samples");
  const getColumn = (name) => new Map(
    (Object.hasOwn(columns, name) ? columns[name] : []).map((value, position) => [indices[position], value])
      .filter(([, value]) => value !== null));
  return { names: Object.keys(columns), getColumn, imageIndices };
}
