"use strict";
// Users' text reaches the page through textContent and fillText only.
const byId = (id) => document.getElementById(id);
const drawn = JSON.parse(byId("drawn").textContent);
const [[left, upper], [right, lower]] = drawn.extent;
const ALARM = "#e5245e", INK = "#1f2937", MISSING_SHADE = 255;
const PANES = ["view", "feature"];
const sheets = [...document.querySelectorAll(".sheet")];
const slider = byId("checkpoint");
let pointed = null, held = false;

const frame = () => drawn.frames[slider.value];
const themed = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const bytesOf = (text) => Uint8Array.from(atob(text), (c) => c.charCodeAt(0));

// The name and the layer that a pane's menu has chosen.
function chosenIn(pane) {
  const index = byId(pane).selectedIndex;
  if (pane === "feature") return [drawn.features[index], frame().features[index]];
  return [drawn.views[index], frame().views[drawn.views[index]]];
}

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function position(unit) {
  const row = Math.floor(unit / drawn.cols);
  return [(unit % drawn.cols) + drawn.oddRowShift * (row % 2), row * drawn.rowHeight];
}

// A layer holds float32 `numbers`, exact `counts`, or categories as `kinds`.
function valueOf(layer, unit) {
  const type = layer.numbers ? Float32Array : layer.counts ? Float64Array : Int32Array;
  layer.array ??= new type(bytesOf(layer.numbers ?? layer.counts ?? layer.kinds).buffer);
  return layer.numbers ? layer.origin + layer.unit * layer.array[unit] : layer.array[unit];
}

// Four digits, or as many more as it takes to tell the layer's values apart. A count is whole.
function spell(layer, value) {
  if (layer.counts && Number.isInteger(value)) return value.toLocaleString("en");
  const size = Math.abs(value), spread = layer.high - layer.low || size;
  const digits = Math.min(Math.max(Math.ceil(Math.log10(size / spread)) + 3 || 4, 4), 15);
  if (size && (size < 1e-6 || size >= 1e15)) return value.toExponential(digits - 1);
  const whole = size < 1e6 ? Math.floor(Math.log10(size)) + 1 : 0;
  return value.toLocaleString("en", { maximumSignificantDigits: Math.max(digits, whole) });
}

function textOf(layer, unit) {
  if (!layer || unit === null) return "";
  const value = valueOf(layer, unit);
  if (Number.isNaN(value)) return "none";
  return layer.names ? (layer.names[value] ?? "none") : spell(layer, value);
}

// Null for a unit that has nothing to show.
function colourOf(layer, unit) {
  if (!layer) return null;
  const value = valueOf(layer, unit);
  if (layer.names) return layer.colours[value];
  if (Number.isNaN(value) || (layer.counts && !value)) return null;
  const share = Math.min(Math.max((value - layer.low) / (layer.high - layer.low || 1), 0), 1);
  return drawn.ramps[layer.ramp][Math.round(share * (MISSING_SHADE - 1))];
}

function cleared(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return { pen, width, height };
}

// A cleared canvas, with functions from the lattice to its pixels.
function surface(canvas) {
  const { pen, width, height } = cleared(canvas);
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
  const [empty, paper] = [themed("empty"), themed("paper")];
  pen.lineWidth = 0.8;
  for (let unit = 0; unit < drawn.size; unit++) {
    pen.fillStyle = colourOf(layer, unit) ?? empty;
    // Small cells are edged in their own colour, which hides the seams between them.
    pen.strokeStyle = cell > 12 ? paper : pen.fillStyle;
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
  const notes = layer.note ? [layer.note] : [];
  const parts = layer.names ? swatchesOf(layer) : rampOf(layer);
  if (layer.clipped?.includes(true)) notes.push("Extreme values are clipped.");
  return notes.length ? [...parts, element("span", notes.join(" "), "quiet note")] : parts;
}

function swatchesOf(layer) {
  const swatches = layer.names.slice(0, 24).map((name, i) => {
    const swatch = element("span", name, "swatch");
    swatch.style.borderColor = layer.colours[i];
    return swatch;
  });
  const more = layer.names.length - swatches.length;
  return more ? [...swatches, element("span", `and ${more} more`, "quiet")] : swatches;
}

function rampOf(layer) {
  const ramp = element("span", "", "ramp");
  ramp.style.background = `linear-gradient(to right, ${drawn.ramps[layer.ramp]})`;
  const end = (value, sign, clipped) => element("span", (clipped ? sign : "") + spell(layer, value));
  return [end(layer.low, "≤ ", layer.clipped[0]), ramp, end(layer.high, "≥ ", layer.clipped[1])];
}

// The field or the curve of the unit pointed at, from a byte for each cell.
function paintPattern() {
  const index = byId("pattern").selectedIndex, pattern = drawn.patterns[index];
  const [rows, cols] = pattern.shape, canvas = byId("pattern-map"), { patterns } = frame();
  canvas.style.aspectRatio = rows > 1 ? Math.min(Math.max(cols / rows, 1), 3) : 2;
  const { pen, width, height } = cleared(canvas);
  const range = `From ${spell(pattern, pattern.low)} to ${spell(pattern, pattern.high)}.`;
  const key = rows > 1 ? keyOf(pattern) : [element("span", `${range} ${pattern.note}`, "quiet")];
  byId("pattern-key").replaceChildren(...key);
  if (pointed === null) return;
  if (typeof patterns[index] === "string") patterns[index] = bytesOf(patterns[index]);
  const shades = patterns[index].subarray(pointed * rows * cols, (pointed + 1) * rows * cols);
  const [across, down] = [width / cols, height / rows];
  if (rows > 1) {
    shades.forEach((shade, i) => {
      pen.fillStyle = drawn.ramps[pattern.ramp][shade] ?? "#c4c9d0";
      pen.fillRect((i % cols) * across, Math.floor(i / cols) * down, across + 1, down + 1);
    });
    return;
  }
  shades.forEach((shade, i) => {
    const at = [(i + 0.5) * across, height - 3 - (shade / MISSING_SHADE) * (height - 6)];
    if (shade !== MISSING_SHADE) pen[shades[i - 1] === MISSING_SHADE ? "moveTo" : "lineTo"](...at);
  });
  Object.assign(pen, { strokeStyle: themed("ink"), lineWidth: 1.5 }).stroke();
}

function markUnit() {
  for (const sheet of sheets) {
    const { pen, trace } = surface(sheet.lastElementChild);
    if (pointed === null) continue;
    trace(pointed);
    for (const [strokeStyle, lineWidth] of [["white", 5], [held ? ALARM : INK, 2]]) {
      Object.assign(pen, { strokeStyle, lineWidth }).stroke();
    }
  }
}

function listValues() {
  const { views, features } = frame();
  const line = (name, layer, className) => {
    const row = element("tr", "", className);
    row.append(element("th", name), element("td", textOf(layer, pointed)));
    return row;
  };
  // A field's other cells are seen in its pattern, so they are not listed.
  const chosen = byId("feature").selectedIndex, listed = drawn.patterns.length ? [] : drawn.features;
  byId("values").firstElementChild.replaceChildren(
    ...Object.entries(views).map(([name, layer]) => line(name, layer, "chosen")),
    line(...chosenIn("feature"), "chosen"),
    ...listed.flatMap((name, i) => (i === chosen ? [] : line(name, features[i]))),
  );
}

function showUnit() {
  markUnit();
  listValues();
  if (drawn.patterns.length) paintPattern();
  if (pointed === null) return;
  const place = `: row ${Math.floor(pointed / drawn.cols)}, column ${pointed % drawn.cols}`;
  byId("unit").textContent = `Unit ${pointed}${drawn.hasLattice ? place : ""}`;
  for (const pane of PANES) {
    byId(`${pane}-value`).textContent = `Unit ${pointed}: ${textOf(chosenIn(pane)[1], pointed)}`;
  }
}

function show() {
  const { folds, checkpoint, caption } = frame();
  for (const pane of PANES) paint(pane, chosenIn(pane)[1], pane === "view" ? folds : []);
  byId("caption").textContent = `Checkpoint ${checkpoint}: ${caption}`;
  showUnit();
}

// Arrows move from unit to unit, and stop at the edges.
function onKey(event) {
  const moves = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key in moves) {
    const [down, across] = pointed === null ? [0, 0] : moves[event.key];
    const within = (value, length) => Math.min(Math.max(value, 0), length - 1);
    const row = within(Math.floor(pointed / drawn.cols) + down, Math.ceil(drawn.size / drawn.cols));
    const col = within((pointed % drawn.cols) + across, drawn.cols);
    pointed = within(row * drawn.cols + col, drawn.size); // Centres may not fill their last row.
  } else if (["Enter", " ", "Escape"].includes(event.key)) {
    [pointed, held] = [pointed ?? 0, !held && event.key !== "Escape"];
  } else return;
  event.preventDefault();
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
    const unit = unitUnder(event);
    [pointed, held] = [unit, !held || unit !== pointed];
    showUnit();
  });
  sheet.addEventListener("keydown", onKey);
}
byId("view").append(...drawn.views.map((name) => element("option", name)));
byId("feature").append(...drawn.features.map((name) => element("option", name)));
byId("pattern").append(...drawn.patterns.map(({ name }) => element("option", name)));
slider.max = drawn.frames.length - 1;
slider.value = slider.max;
slider.disabled = drawn.frames.length === 1;
byId("explorer").addEventListener("input", show);
for (const change of ["resize", "pageshow"]) addEventListener(change, show);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", show);
show();
