// Draws each figure's chart, reads out the point nearest the pointer, and hides a series while its box is unticked.
const ERRORS_ONLY = 1; // Vega would warn of each empty layer
// `ast` makes Vega interpret its expressions, since the page's policy forbids eval.
const OPTIONS = { actions: false, ast: true, renderer: "svg", logLevel: ERRORS_ONLY };
const SIZE = { width: "container", height: "container", autosize: { type: "fit", contains: "padding" } };

const boxes = [...document.querySelectorAll(".legend input")];
const hidden = () => boxes.filter((box) => !box.checked).map((box) => box.value);

// Vega-Lite's own `nearest` draws a cell around every point, which is too slow for a long run.
function nearest(view, lines, [left, top]) {
  const [x, y, names] = [view.scale("x"), view.scale("y"), hidden()];
  let best = { distance: Infinity };
  for (const line of lines.filter((each) => !names.includes(each.name))) {
    line.y.forEach((value, index) => {
      if (value === null) return;
      const place = [x(line.x[index]), Math.min(Math.max(y(value), 0), view.height())];
      const distance = Math.hypot(place[0] - left, place[1] - top);
      if (distance < best.distance && place[0] >= 0 && place[0] <= view.width()) best = { distance, line, index, place };
    });
  }
  return best;
}

function reading(line, index) {
  const value = (layer) => `${line[layer][index] ?? "none"}${line.unit}`;
  const rows = { title: line.name, [`at ${line.axis}`]: line.x[index], value: value("y") };
  if (line.raw.length) rows.unsmoothed = value("raw");
  if (line.low.length) rows.band = `${value("low")} to ${value("high")}`;
  return rows;
}

async function draw(figure) {
  const spec = JSON.parse(figure.querySelector("script").textContent);
  const chart = figure.querySelector(".chart");
  const lines = structuredClone(spec.layer[0].data.values.filter((each) => each.y)); // a histogram has none
  const { view } = await vegaEmbed(chart, { ...spec, ...SIZE }, OPTIONS);
  const show = (event, { line, index, place }) => {
    view.tooltip()(null, event, null, line && reading(line, index));
    view.signal("pointed", place ?? null).runAsync();
  };
  if (lines.length) {
    chart.addEventListener("pointermove", (event) => {
      const origin = chart.querySelector("svg > g").getScreenCTM();
      show(event, nearest(view, lines, [event.clientX - origin.e, event.clientY - origin.f]));
    });
    for (const type of ["pointerleave", "wheel"]) chart.addEventListener(type, (event) => show(event, {}));
  }
  return view;
}

const drawn = [...document.querySelectorAll("figure")].map(draw);

document.addEventListener("change", async ({ target }) => {
  for (const box of boxes.filter((each) => each.value === target.value)) box.checked = target.checked;
  for (const view of await Promise.all(drawn)) view.signal("hidden", hidden()).resize().runAsync();
});
