// The viewer: each selected method's views of the user's photo, at one shared angle, and its mesh.

const STARTER_ROW = { id: "starter", label: "Starter weights" };
const viewer = { photoId: null, message: "", orbits: new Map(), queue: Promise.resolve() };

async function uploadPhoto(file) {
  if (!file) return;
  Object.assign(viewer, { photoId: null, message: `Finding the person in ${file.name}…`, orbits: new Map() });
  renderView();
  const { orbits } = viewer;
  const outcome = await fetchJson(`photos?${new URLSearchParams({ name: file.name })}`, { method: "POST", body: file })
    .then((photoId) => ({ photoId, message: "" }), ({ message }) => ({ message }));
  if (viewer.orbits === orbits) Object.assign(viewer, outcome); // unless a later photo replaced it
  renderView();
}

/** Return the orbit of `row`, or {message} until it has arrived or if the row has none. */
function getOrbit(row) {
  const { orbits, photoId } = viewer;
  if (!orbits.has(row.id)) {
    orbits.set(row.id, { message: "Rendering…", isPending: true });
    // One request at a time, because waiting ones would use up the browser's connections.
    viewer.queue = viewer.queue.then(async () => {
      if (viewer.orbits !== orbits) return;
      orbits.set(row.id, await fetchJson(`rows/${row.id}/orbits/${photoId}`).catch(({ message }) => ({ message })));
      if (getCurrentView().name === "viewer") renderView();
    });
  }
  return orbits.get(row.id);
}

function createDropzone() {
  const input = createElement("input", { id: "photo", type: "file", accept: "image/*,.heic", onchange: () => uploadPhoto(input.files[0]) });
  return createElement("label.dropzone", {
    ondragover: (event) => event.preventDefault(),
    ondrop: (event) => { event.preventDefault(); uploadPhoto(event.dataTransfer.files[0]); },
  }, "Drop a photo of a person here. It stays on this machine.", input);
}

function createMeshCard(entries) {
  const [select, id] = createSelect("mesh-method", "Mesh", entries.map(({ row }) => [row.id, row.label]));
  const { mesh } = entries.find(({ row }) => row.id === id).orbit, axis = { visible: false };
  const lighting = { ambient: 0.85, diffuse: 0.3, specular: 0, fresnel: 0 };
  const plot = createPlot("mesh", [{ type: "mesh3d", ...mesh, lighting, hoverinfo: "skip" }], {
    margin: { l: 0, r: 0, t: 0, b: 0 },
    uirevision: viewer.photoId,
    scene: { aspectmode: "data", dragmode: "turntable", xaxis: axis, yaxis: axis, zaxis: axis, camera: { eye: { x: 1.1, y: -2.3, z: 0.2 } } },
  });
  plot.style.cssText = "height: 520px; border-radius: 6px; background: var(--backdrop)";
  return createCard(createToolbar(select), plot);
}

function renderViewer() {
  if (!IS_SERVED) return createNote("The viewer runs models, so it needs the server: reangle dashboard DIR.");
  if (!viewer.photoId) return [createDropzone(), viewer.message && createNote(viewer.message)];
  const [starterCheckbox, hasStarter] = createCheckbox("starter", STARTER_ROW.label, true);
  const rows = [...(hasStarter ? [STARTER_ROW] : []), ...getSelectedRows().filter((row) => row.hasModel)];
  const entries = rows.map((row) => ({ row, orbit: getOrbit(row), image: createElement("img", { alt: row.label }) }));
  const rendered = entries.filter(({ orbit }) => orbit.views), readout = createElement("output");

  function showYaw(yaw) {
    state.options.yaw = slider.control.value = yaw;
    for (const { orbit, image, figure } of rendered) {
      const distances = orbit.angles.map((angle) => Math.abs(angle - yaw)), index = distances.indexOf(Math.min(...distances));
      if (image.src !== orbit.views[index]) image.src = orbit.views[index];
      figure.querySelector("small").textContent = `${orbit.angles[index]}°`;
    }
    readout.value = `${Math.round(yaw)}°`;
  }

  const [slider, yaw] = createSlider("yaw", "Angle", { min: -180, max: 180, step: 15, defaultValue: 45 }, showYaw);
  for (const entry of rendered) {
    const tile = createElement("div.tile", {}, entry.image);
    addDragListener(tile, (distance) => showYaw(((((state.options.yaw - 270 * distance + 180) % 360) + 360) % 360) - 180));
    entry.figure = createFigure(entry.row.label, "", tile);
  }
  showYaw(yaw);
  const meshes = rendered.filter(({ orbit }) => orbit.mesh);
  return [
    createDropzone(),
    createToolbar(slider, readout, starterCheckbox, createBackdropSelect()),
    rendered.length > 0 && createCard("Drag a view to orbit", createElement("div.strip.orbits", {}, rendered.map(({ figure }) => figure))),
    entries.filter(({ orbit }) => !orbit.views).map(({ row, orbit }) => (orbit.isPending ? createNote : createWarning)(`${row.label}: ${orbit.message}`)),
    meshes.length > 0 && createMeshCard(meshes),
  ];
}
