// Draws each figure's chart, and hides a series in every chart while its box is unticked.
const boxes = [...document.querySelectorAll(".legend input")];
const ERRORS_ONLY = 1; // Vega would warn of each empty layer
// `ast` makes Vega interpret its expressions, since the page's policy forbids eval.
const options = { actions: false, ast: true, renderer: "svg", logLevel: ERRORS_ONLY };
const size = { width: "container", height: "container", autosize: { type: "fit", contains: "padding" } };
const drawn = [...document.querySelectorAll("figure")].map((figure) => {
  const spec = JSON.parse(figure.querySelector("script").textContent);
  return vegaEmbed(figure.querySelector(".chart"), { ...spec, ...size }, options);
});

document.addEventListener("change", async ({ target }) => {
  for (const box of boxes.filter((each) => each.value === target.value)) box.checked = target.checked;
  const hidden = boxes.filter((each) => !each.checked).map((each) => each.value);
  for (const { view } of await Promise.all(drawn)) view.signal("hidden", hidden).resize().runAsync();
});
