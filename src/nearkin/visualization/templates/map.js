// Draws the map from report_data.py and report_votes.py. The user's text is only inserted as text nodes.
// A `row` is an index into the arrays of `rows`, which begin with the rows of `queries`.
const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("map-data").textContent);
const { rows, queries, palette, labels } = data;
const isClassification = labels !== null;
const map = getElement("map");
const CELL_PIXELS = 3; // No two markers share a cell of this size, so each one can be clicked.
const MAX_SHIFT_CELLS = 50;
const MAX_OVERLAPPING_ROWS = 8;
const CLASS_VOTE_UNITS = 1000;
const NEIGHBOR_VOTE_UNITS = 10000;
const OTHER_CLASSES = -1;
const queryRows = [...queries.keys()];
const formatNeighborVote = (units) => `${((100 * units) / NEIGHBOR_VOTE_UNITS).toFixed(2)}%`;
const formatTarget = (value) => (isClassification ? labels[value] : value);
const formatPercentage = (fraction) => `${100 * fraction}%`;
const findIndexOfMinimum = (values) => values.indexOf(Math.min(...values));
let selectedRow = 0;
let markerRadius;
let markerCoordinates; // Those of the queries, after `layOutMarkers`.

// Moves each marker to the nearest free cell inside the map.
function layOutMarkers() {
  const { width, height } = map.getBoundingClientRect();
  const [columnCount, rowCount] = [width, height].map((pixels) => Math.max(1, Math.floor(pixels / CELL_PIXELS)));
  const steps = Array.from({ length: 2 * MAX_SHIFT_CELLS + 1 }, (_, index) => index - MAX_SHIFT_CELLS);
  const shifts = steps.flatMap((dx) => steps.map((dy) => [dx, dy, dx * dx + dy * dy])).sort((a, b) => a[2] - b[2]);
  const findCell = (fraction, count) => Math.max(0, Math.min(count - 1, Math.floor(fraction * count)));
  const isOccupied = new Uint8Array(columnCount * rowCount);
  const isFree = (x, y) => x >= 0 && x < columnCount && y >= 0 && y < rowCount && !isOccupied[y * columnCount + x];
  markerRadius = Math.max(2.2, Math.min(6, width / 8 / Math.sqrt(queries.length)));
  markerCoordinates = queryRows.map((row) => {
    const [x, y] = [findCell(rows.coordinates[row][0], columnCount), findCell(rows.coordinates[row][1], rowCount)];
    const [dx, dy] = shifts.find(([dx, dy]) => isFree(x + dx, y + dy)) ?? [0, 0];
    isOccupied[(y + dy) * columnCount + x + dx] = 1;
    return [(x + dx + 0.5) / columnCount, (y + dy + 0.5) / rowCount];
  });
}

// Returns each marker's distance in pixels from a point in the coordinates of the map.
function measureMarkerDistances([x, y]) {
  const { width, height } = map.getBoundingClientRect();
  return markerCoordinates.map((marker) => Math.hypot((marker[0] - x) * width, (marker[1] - y) * height));
}

function createHtmlElement(tag, children = [], style = {}) {
  const element = document.createElement(tag);
  element.append(...children);
  Object.assign(element.style, style);
  return element;
}

function createSvgElement(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// Coordinates are fractions of the SVG's size, from its bottom left corner.
function createMarker(row, [x, y], radius, attributes = {}) {
  return createSvgElement("circle", {
    cx: formatPercentage(x),
    cy: formatPercentage(1 - y),
    r: radius,
    fill: palette[rows.colors[row]],
    "data-row": rows.numbers[row],
    ...attributes,
  });
}

function createLine([x1, y1], [x2, y2]) {
  return createSvgElement("line", {
    x1: formatPercentage(x1),
    y1: formatPercentage(1 - y1),
    x2: formatPercentage(x2),
    y2: formatPercentage(1 - y2),
  });
}

// Returns markers for the selected row and its neighbors, and the lines between them.
function createNeighborGraph(neighbors, getCoordinates, radius) {
  const origin = getCoordinates(selectedRow);
  return [
    ...neighbors.map((row) => createLine(origin, getCoordinates(row))),
    ...neighbors.map((row) => createMarker(row, getCoordinates(row), radius, { class: "neighbor" })),
    createMarker(selectedRow, origin, radius + 2.5, { class: "selected" }),
  ];
}

function drawMap(kIndex) {
  const isMisclassified = (row) => isClassification && queries[row].predictions[kIndex] !== rows.targets[row];
  const colorByPrediction = getElement("color-by").value === "predicted";
  getElement("markers").replaceChildren(...queries.map((query, row) =>
    createMarker(row, markerCoordinates[row], markerRadius, {
      class: isMisclassified(row) ? "misclassified" : "",
      fill: palette[colorByPrediction ? query.colors[kIndex] : rows.colors[row]],
    })));
  if (data.regions.length) getElement("regions").setAttribute("href", data.regions[kIndex]);
  if (isClassification) {
    const errorCount = getElement("markers").querySelectorAll(".misclassified").length;
    getElement("error-count").textContent = `${errorCount} of ${queries.length} misclassified`;
  } else {
    getElement("color-name").textContent = `Color: ${colorByPrediction ? "predicted" : "actual"} “${data.targetName}”`;
  }
}

// Draws the selected row's neighbors on the map, and again in the zoomed view.
function drawNeighbors(neighbors) {
  const getMarker = (row) => markerCoordinates[row] ?? rows.coordinates[row];
  getElement("neighbor-graph").replaceChildren(...createNeighborGraph(neighbors, getMarker, markerRadius + 0.5));

  const getCoordinates = (row) => rows.coordinates[row];
  const getOffset = (row) => getCoordinates(row).map((value, axis) => value - getCoordinates(selectedRow)[axis]);
  const maxOffset = Math.max(1e-9, ...neighbors.flatMap(getOffset).map(Math.abs));
  const getZoomedCoordinates = (row) => getOffset(row).map((value) => 0.5 + (0.44 * value) / maxOffset);
  const radius = neighbors.length > 30 ? 3.5 : 5.5;
  getElement("zoom").replaceChildren(...createNeighborGraph(neighbors, getZoomedCoordinates, radius));
}

function showPrediction(query, kIndex) {
  getElement("prediction").textContent =
    `Row ${rows.numbers[selectedRow]} is ${formatTarget(rows.targets[selectedRow])}, ` +
    `predicted ${formatTarget(query.predictions[kIndex])}`;
  const count = query.weights[kIndex]?.length;
  const method = isClassification ? "The vote of" : "The weighted mean of";
  const tieNote = count > data.ks[kIndex] ? ", with a tie at the k-th distance" : "";
  const priorNote = query.priorWeights ? ` The class prior has ${formatNeighborVote(query.priorWeights[kIndex])} of it.` : "";
  getElement("vote-summary").textContent = count === undefined
    ? `${method} more than ${data.maxNeighborCount} neighbors. Only the nearest are listed, without their weights.`
    : `${method} ${count} neighbor${count > 1 ? "s" : ""}${tieNote}.${priorNote}`;
}

// States why the predicted class won, unless it has a clear plurality.
function showReason(query, kIndex) {
  const predicted = query.predictions[kIndex];
  const sentences = [];
  if (data.thresholdClass !== null) {
    const verb = predicted === data.thresholdClass ? "reaches" : "is below";
    sentences.push(`Here "${labels[data.thresholdClass]}" ${verb} that threshold.`);
  }
  if (query.tiedKs.includes(kIndex)) sentences.push(data.tieRule);
  else if (query.closeKs.includes(kIndex)) sentences.push(`"${labels[predicted]}" leads by less than 0.1 percentage points.`);
  getElement("reason").textContent = sentences.join(" ");
}

// `classVotes` alternates class indices and their votes.
function showClassVotes(classVotes) {
  const tableRows = [];
  for (let offset = 0; offset < classVotes.length; offset += 2) {
    const classIndex = classVotes[offset];
    const isPooled = classIndex === OTHER_CLASSES;
    const percentage = `${((100 * classVotes[offset + 1]) / CLASS_VOTE_UNITS).toFixed(1)}%`;
    const background = isPooled ? "var(--muted)" : palette[classIndex % palette.length];
    tableRows.push(createHtmlElement("tr", [
      createHtmlElement("th", [isPooled ? "(other classes)" : formatTarget(classIndex)]),
      createHtmlElement("td", [createHtmlElement("i", [], { width: percentage, background })]),
      createHtmlElement("td", [percentage]),
    ]));
  }
  getElement("probabilities").replaceChildren(...tableRows);
}

function createFillerCell(text, colSpan) {
  return Object.assign(createHtmlElement("td", [text]), { colSpan, className: "filler" });
}

function showNeighborTable(query, kIndex, neighbors) {
  const weights = query.weights[kIndex];
  const createRow = (row, vote, distance) => {
    const texts = [rows.numbers[row], formatTarget(rows.targets[row]), vote, distance, ...(data.cells[row] ?? [])];
    const cells = texts.map((text) => createHtmlElement("td", [text]));
    if (!data.cells[row] && data.columns.length) cells.push(createFillerCell("(values not in this report)", data.columns.length));
    return createHtmlElement("tr", cells);
  };
  getElement("neighbor-table").replaceChildren(
    createRow(selectedRow, "", ""),
    ...neighbors.map((row, rank) => createRow(row, weights ? formatNeighborVote(weights[rank]) : "", query.distances[rank])),
  );
  const priorRows = [];
  if (weights && query.priorWeights) {
    const cells = ["prior", "all classes", formatNeighborVote(query.priorWeights[kIndex])].map((text) => createHtmlElement("td", [text]));
    const note = `shared among the classes ${data.isBalanced ? "equally" : "by their frequency in training"}`;
    priorRows.push(createHtmlElement("tr", [...cells, createFillerCell(note, data.columns.length + 1)]));
  }
  getElement("prior").replaceChildren(...priorRows);
}

// Offers the rows whose markers overlap the selected one, which are hard to hit with a finger.
function showOverlappingRows() {
  const distances = measureMarkerDistances(markerCoordinates[selectedRow]);
  const overlapping = queryRows
    .filter((row) => row !== selectedRow && distances[row] < 2 * markerRadius)
    .sort((a, b) => distances[a] - distances[b])
    .slice(0, MAX_OVERLAPPING_ROWS);
  const buttons = overlapping.map((row) => {
    const button = createHtmlElement("button", [rows.numbers[row]]);
    button.addEventListener("click", () => {
      selectRow(row);
      map.focus({ preventScroll: true }); // The button has been replaced.
    });
    return button;
  });
  getElement("overlapping").replaceChildren(...(buttons.length ? ["Overlapping rows: ", ...buttons] : []));
}

function render() {
  const kIndex = getElement("slider").valueAsNumber;
  const query = queries[selectedRow];
  const neighbors = query.neighbors.slice(0, query.weights[kIndex]?.length);
  getElement("k").textContent = data.ks[kIndex];
  getElement("slider").setAttribute("aria-valuetext", data.ks[kIndex]);
  getElement("row").value = rows.numbers[selectedRow];
  drawMap(kIndex);
  drawNeighbors(neighbors);
  showPrediction(query, kIndex);
  if (isClassification) {
    showClassVotes(query.classVotes[kIndex]);
    showReason(query, kIndex);
  }
  showNeighborTable(query, kIndex, neighbors);
  showOverlappingRows();
}

function selectRow(row) {
  selectedRow = row;
  render();
}

// A click selects the nearest marker, because markers are too small as touch targets.
map.addEventListener("click", (event) => {
  const { left, bottom, width, height } = map.getBoundingClientRect();
  const point = [(event.clientX - left) / width, (bottom - event.clientY) / height];
  selectRow(findIndexOfMinimum(measureMarkerDistances(point)));
});

// An arrow key selects the next marker along its axis, so that either axis reaches every row.
map.addEventListener("keydown", (event) => {
  const move = { ArrowRight: [0, 1], ArrowLeft: [0, -1], ArrowUp: [1, 1], ArrowDown: [1, -1] }[event.key];
  if (!move || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const [axis, step] = move;
  const compareAlong = (each, a, b) => markerCoordinates[a][each] - markerCoordinates[b][each];
  const order = queryRows.toSorted((a, b) => compareAlong(axis, a, b) || compareAlong(1 - axis, a, b));
  selectRow(order[order.indexOf(selectedRow) + step] ?? selectedRow);
});

const rowsByNumber = queryRows.toSorted((a, b) => rows.numbers[a] - rows.numbers[b]);
getElement("row").append(...rowsByNumber.map((row) => new Option(rows.numbers[row])));
getElement("row").addEventListener("input", (event) => selectRow(rowsByNumber[event.target.selectedIndex]));
getElement("slider").addEventListener("input", render);
getElement("color-by").addEventListener("input", render);

let layoutWidth = map.clientWidth;
addEventListener("resize", () => {
  if (map.clientWidth === layoutWidth) return; // A phone's toolbar changes only the height.
  layoutWidth = map.clientWidth;
  layOutMarkers();
  render();
});

// Initially select the row with the least confident prediction, which is the most informative.
const initialKIndex = getElement("slider").valueAsNumber;
layOutMarkers();
selectRow(findIndexOfMinimum(queries.map((query) => query.classVotes?.[initialKIndex][1] ?? 0)));
