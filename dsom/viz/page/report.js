"use strict";
// Users' text reaches the page through textContent and fillText only.
const byId = (id) => document.getElementById(id);
const drawn = JSON.parse(byId("drawn").textContent);
const [[left, upper], [right, lower]] = drawn.extent;
const EMPTY = "#eceef1", ALARM = "#e5245e", INK = "#1f2937";
const sheets = [...document.querySelectorAll(".sheet")];
const slider = byId("checkpoint");
let pointed = null, held = false;

const frame = () => drawn.frames[slider.value];

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function position(unit) {
  const row = Math.floor(unit / drawn.cols);
  return [(unit % drawn.cols) + drawn.oddRowShift * (row % 2), row * drawn.rowHeight];
}

// A layer holds numbers as 16-bit `codes`, exact `counts`, or categories as `kinds`.
function valueOf(layer, unit) {
  const type = layer.codes ? Uint16Array : layer.counts ? Float64Array : Int32Array;
  const text = layer.codes ?? layer.counts ?? layer.kinds;
  layer.array ??= new type(Uint8Array.from(atob(text), (c) => c.charCodeAt(0)).buffer);
  return layer.codes ? layer.low + layer.step * layer.array[unit] : layer.array[unit];
}

// No more digits than 16 bits across the layer's range can vouch for.
function spell(layer, value) {
  if (!layer.step) return value.toLocaleString("en", { maximumSignificantDigits: 15 });
  const place = Math.ceil(Math.log10(2 * layer.step));
  const rounded = Math.round(value / 10 ** place) * 10 ** place + 0;
  if (place < -8 || place > 8) return Number(rounded.toPrecision(12)).toExponential();
  const digits = Math.max(-place, 0);
  return rounded.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

function textOf(layer, unit) {
  if (!layer || unit === null) return "";
  const value = valueOf(layer, unit);
  return layer.names ? (layer.names[value] ?? "none") : spell(layer, value);
}

const rampOf = (layer) => drawn.ramps[layer.ramp ?? "viridis"];

function colourOf(layer, unit) {
  if (!layer) return EMPTY;
  const value = valueOf(layer, unit);
  if (layer.names) return layer.colours[value] ?? EMPTY;
  if (layer.counts && !value) return EMPTY;
  return rampOf(layer)[Math.round((255 * (value - layer.low)) / (layer.high - layer.low || 1))];
}

// A cleared canvas, with functions from the lattice to its pixels.
function surface(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const [across, down] = [width / (right - left), height / (lower - upper)];
  const at = (unit, [dx, dy] = [0, 0]) => {
    const [x, y] = position(unit);
    return [(x + dx - left) * across, (y + dy - upper) * down];
  };
  const trace = (unit) => {
    pen.beginPath();
    for (const corner of drawn.outline) pen.lineTo(...at(unit, corner));
    pen.closePath();
  };
  return { pen, at, trace, cell: Math.min(across, down) };
}

function paint(name, layer, folds) {
  const { pen, at, trace, cell } = surface(byId(`${name}-map`));
  pen.lineWidth = 0.8;
  for (let unit = 0; unit < drawn.size; unit++) {
    pen.fillStyle = colourOf(layer, unit);
    pen.strokeStyle = cell > 12 ? "white" : pen.fillStyle; // which hides the seams of small cells
    trace(unit);
    pen.fill();
    pen.stroke();
  }
  const longest = Math.max(2.4, ...(layer?.names ?? []).map((text) => text.length));
  const size = Math.min((1.45 * cell) / longest, 18);
  if (layer?.names && size >= 8) {
    Object.assign(pen, { fillStyle: INK, textAlign: "center", textBaseline: "middle" });
    pen.font = `${size}px system-ui, sans-serif`;
    for (let unit = 0; unit < drawn.size; unit++) {
      pen.fillText(layer.names[valueOf(layer, unit)] ?? "", ...at(unit), 0.9 * cell);
    }
  }
  pen.fillStyle = ALARM;
  for (const unit of folds) {
    pen.beginPath();
    pen.arc(...at(unit), Math.min(Math.max(cell / 5, 2), 7), 0, 2 * Math.PI);
    pen.fill();
  }
  byId(`${name}-key`).replaceChildren(...keyOf(layer));
}

function keyOf(layer) {
  if (!layer) return [element("span", "Not kept for this checkpoint.", "quiet")];
  if (layer.names) {
    const swatches = layer.names.slice(0, 24).map((name, i) => {
      const swatch = element("span", name, "swatch");
      swatch.style.borderColor = layer.colours[i];
      return swatch;
    });
    const more = layer.names.length - swatches.length;
    return more ? [...swatches, element("span", `and ${more} more`, "quiet")] : swatches;
  }
  const ramp = element("span", "", "ramp");
  ramp.style.background = `linear-gradient(to right, ${rampOf(layer)})`;
  const [low, high] = [layer.low, layer.high].map((end) => element("span", spell(layer, end)));
  return [low, ramp, high];
}

function showUnit() {
  for (const sheet of sheets) {
    const { pen, trace } = surface(sheet.lastElementChild);
    if (pointed === null) continue;
    trace(pointed);
    for (const [strokeStyle, lineWidth] of [["white", 5], [held ? ALARM : INK, 2]]) {
      Object.assign(pen, { strokeStyle, lineWidth }).stroke();
    }
  }
  if (pointed !== null) {
    const [row, col] = [Math.floor(pointed / drawn.cols), pointed % drawn.cols];
    byId("unit").textContent = `Unit ${pointed}: row ${row}, column ${col}`;
  }
  const { views, features } = frame();
  const chosen = byId("feature").selectedIndex;
  const line = (name, layer, className) => {
    const row = element("tr", "", className);
    row.append(element("th", name), element("td", textOf(layer, pointed)));
    return row;
  };
  const others = drawn.features.flatMap((name, i) => (i === chosen ? [] : line(name, features[i])));
  byId("values").firstElementChild.replaceChildren(
    ...Object.entries(views).map(([name, layer]) => line(name, layer, "chosen")),
    line(drawn.features[chosen], features[chosen], "chosen"),
    ...others,
  );
}

function show() {
  const { views, features, folds, caption } = frame();
  paint("view", views[drawn.views[byId("view").selectedIndex]], folds);
  paint("feature", features[byId("feature").selectedIndex], []);
  byId("caption").textContent = `Checkpoint ${+slider.value + 1} of ${drawn.frames.length}: ${caption}`;
  showUnit();
}

function unitUnder(event) {
  const box = event.currentTarget.getBoundingClientRect();
  const x = left + ((event.clientX - box.left) / box.width) * (right - left);
  const y = upper + ((event.clientY - box.top) / box.height) * (lower - upper);
  let nearest = 0, least = Infinity;
  for (let unit = 0; unit < drawn.size; unit++) {
    const [ux, uy] = position(unit), squared = (ux - x) ** 2 + (uy - y) ** 2;
    if (squared < least) [nearest, least] = [unit, squared];
  }
  return nearest;
}

// Cells keep their shape unless that would leave a chain a hairline.
const aspect = Math.min(Math.max((right - left) / (lower - upper), 1 / 12), 12);
for (const sheet of sheets) {
  Object.assign(sheet.style, { aspectRatio: aspect, maxWidth: `${480 * aspect}px` });
  sheet.addEventListener("pointermove", (event) => {
    if (held || pointed === unitUnder(event)) return;
    pointed = unitUnder(event);
    showUnit();
  });
  sheet.addEventListener("click", (event) => {
    [pointed, held] = [unitUnder(event), !held];
    showUnit();
  });
}
byId("view").append(...drawn.views.map((name) => element("option", name)));
byId("feature").append(...drawn.features.map((name) => element("option", name)));
slider.max = drawn.frames.length - 1;
slider.value = slider.max;
slider.disabled = drawn.frames.length === 1;
for (const control of [slider, byId("view"), byId("feature")]) control.addEventListener("input", show);
addEventListener("resize", show);
show();
