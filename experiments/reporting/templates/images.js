// Test images as canvases: background removal, error maps, and a zoom that all tiles share.

const BLACK_LEVEL = 2; // stored images are on black; a pixel up to this level may be background
const MAX_ZOOM = 32;
const MASK_CHANNELS = { prediction: 0, target: 2 }; // in the `mask` panel
const zoom = { scale: 1, x: 0, y: 0 }; // the offset is a fraction of the tile's size

async function decodeImage(uri) {
  const image = createElement("img", { src: uri });
  await image.decode();
  const context = new OffscreenCanvas(image.width, image.height).getContext("2d", { willReadFrequently: true });
  context.drawImage(image, 0, 0);
  return context.getImageData(0, 0, image.width, image.height);
}

/** Return the ImageData of a row's sample by role: source, target, prediction and mask. */
async function loadImages(row, index) {
  const uris = Object.entries(await fetchRowData(row, `images/${index}`));
  return Object.fromEntries(await Promise.all(uris.map(async ([role, uri]) => [role, await decodeImage(uri)])));
}

function createCanvas(pixels, { width, height }) {
  const canvas = createElement("canvas", { width, height });
  canvas.getContext("2d").putImageData(new ImageData(pixels, width, height), 0, 0);
  return canvas;
}

/** Draw `images[role]` with a transparent background: the black pixels outside its mask. */
function drawForeground(images, role) {
  const pixels = images[role].data.slice();
  const mask = role in MASK_CHANNELS && images.mask?.data.length === pixels.length ? images.mask.data : null;
  for (let offset = 0; offset < pixels.length; offset += 4) {
    const isBlack = Math.max(pixels[offset], pixels[offset + 1], pixels[offset + 2]) <= BLACK_LEVEL;
    if (isBlack && !(mask?.[offset + MASK_CHANNELS[role]] > 127)) pixels[offset + 3] = 0;
  }
  return createCanvas(pixels, images[role]);
}

/** Draw the mean absolute error over the colour channels, through the colour map. */
function drawErrorMap({ prediction, target }) {
  const pixels = prediction.data.slice();
  for (let offset = 0; offset < pixels.length; offset += 4) {
    let sum = 0;
    for (let channel = offset; channel < offset + 3; channel++) sum += Math.abs(pixels[channel] - target.data[channel]);
    pixels.set(EMBEDDED.errorColours[Math.floor(255 * Math.min(1, sum / 3 / EMBEDDED.maxError))], offset);
  }
  return createCanvas(pixels, prediction);
}

function setZoom(scale, x, y) {
  const clampOffset = (offset) => Math.min(0, Math.max(1 - scale, offset));
  Object.assign(zoom, { scale, x: clampOffset(x), y: clampOffset(y) });
  getElement("view").style.setProperty("--zoom", `translate(${100 * zoom.x}%, ${100 * zoom.y}%) scale(${scale})`);
}

/** Multiply the zoom by `factor`, keeping the tile position (x, y), from 0 to 1, fixed. */
function zoomAt(factor, x = 0.5, y = 0.5) {
  const scale = Math.min(MAX_ZOOM, Math.max(1, zoom.scale * factor)), ratio = scale / zoom.scale;
  setZoom(scale, x - (x - zoom.x) * ratio, y - (y - zoom.y) * ratio);
}

/** Call `onDrag` with each horizontal and vertical movement, as fractions of the tile's size. */
function addDragListener(tile, onDrag) {
  tile.onpointerdown = (event) => tile.setPointerCapture(event.pointerId);
  tile.onpointermove = (event) => {
    if (tile.hasPointerCapture(event.pointerId)) onDrag(event.movementX / tile.clientWidth, event.movementY / tile.clientHeight);
  };
}

function createZoomTile(...layers) {
  const tile = createElement("div.tile", {}, layers);
  const zoomAtPointer = (event, factor) => {
    const { left, top, width, height } = tile.getBoundingClientRect();
    event.preventDefault();
    zoomAt(factor, (event.clientX - left) / width, (event.clientY - top) / height);
  };
  tile.onwheel = (event) => { if (event.ctrlKey || event.metaKey) zoomAtPointer(event, Math.exp(-event.deltaY / 200)); };
  tile.ondblclick = (event) => zoomAtPointer(event, 2);
  addDragListener(tile, (x, y) => setZoom(zoom.scale, zoom.x + x, zoom.y + y));
  return tile;
}

function createFigure(title, detail, ...tiles) {
  const caption = createElement("figcaption", { title }, title, createElement("small", {}, detail || "\u00a0"));
  return createElement("figure", {}, caption, tiles);
}

/** Create the menu of the tiles' background, and apply its value. */
function createBackdropSelect() {
  const [select, backdrop] = createSelect("backdrop", "Background", [
    ["#b9bec7", "grey"],
    ["#fff", "white"],
    ["repeating-conic-gradient(#d7dae0 0 25%, #aab0ba 0 50%) 0 0 / 16px 16px", "chequered"],
    ["#000", "black"],
  ]);
  getElement("view").style.setProperty("--backdrop", backdrop);
  return select;
}
