// The page's state, its list of kernels and its panel of details.

const byId = (id) => document.getElementById(id);
const { plans, codes, left: leftOps } = JSON.parse(byId("data").textContent);
const canvas = byId("canvas"), svg = byId("graph");

const SMALL_GRAPH = 10; // kernels
const MOST_COLOURED = 200_000; // characters
const TABS = {
  fused: "Fused", loops: "Loops", source: "Source", asm: "Assembly",
  graph: "Captured graph", optimized: "Optimized", plan: "Launches",
};
const TOKENS = new RegExp([
  /(?<keyword>\b(?:for|in|if|def|return|define|declare|void|const|launch|parallel|unrolled|range|br|phi|call|ret|label)\b)/,
  /(?<type>\b(?:(?:b?float|u?int|[if])(?:8|16|32|64)(?:x\d+)?|bool|ptr|float|double|long|int)\b)/,
  /(?<number>(?<![\w%.])-?(?:0x[\da-fA-F]+|\d+(?:\.\d+)?(?:e[-+]?\d+)?))/,
].map((part) => part.source).join("|"), "g");

const NO_PLAN = { cost: "", target: "", kernels: [], stages: { graph: "" } };

// `chosen` is the number of a launch, or null for the whole plan.
const state = { plan: null, chosen: null, tab: "loops", zoom: 1, boxes: new Map() };

const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const boxOf = (number) => byId("fold").checked ? state.plan.kernels[number]?.fold : number;

/** A folded box has the edges of its first launch, so that the graph stays free of cycles. */
function gatherBoxes() {
  const boxes = new Map();
  state.plan.kernels.forEach((kernel, number) => {
    if (boxOf(number) !== number) return void boxes.get(kernel.fold).count++;
    const isOpen = byId("expand").checked || number === boxOf(state.chosen);
    const producers = [...new Set(kernel.producers.map(boxOf))];
    boxes.set(number, { kernel, count: 1, isOpen, producers });
  });
  return boxes;
}

function showGraph() {
  state.boxes = gatherBoxes();
  drawGraph(svg, state.boxes, boxOf(state.chosen), state.boxes.size > SMALL_GRAPH);
  const totals = (name) => [...state.boxes.values()].map((box) => box.kernel[name] * box.count);
  const most = { bytes: Math.max(1, ...totals("bytes")), flops: Math.max(1, ...totals("flops")) };
  for (const [number, box] of state.boxes) {
    const { kernel, count, element } = box;
    element.addEventListener("click", () => choose(number, true));
    element.addEventListener("keydown", (event) => event.key === "Enter" && choose(number, true));
    const bar = (name) =>
      make("i", { class: name, style: `width:${100 * kernel[name] * count / most[name]}%` });
    box.row = make("button", { "data-form": kernel.form, click: () => choose(number) },
      make("em", {}, count > 1 ? `×${count}` : ""), make("b", {}, kernel.name),
      make("span", {}, kernel.captured.join(" ") || kernel.ops), bar("bytes"), bar("flops"));
    for (const part of [element, box.row]) {
      part.classList.toggle("chosen", number === boxOf(state.chosen));
    }
  }
  byId("list").replaceChildren(...[...state.boxes.values()].map((box) => box.row));
  applyFilter();
  setZoom(state.zoom);
}

function applyFilter() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  for (const { kernel, element, row } of state.boxes.values()) {
    const lines = kernel.lines.flatMap((line) => [line.place, line.function, line.text]);
    const text = [kernel.name, kernel.ops, ...kernel.captured, ...lines].join(" ").toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
    element.classList.toggle("dimmed", row.hidden);
  }
}

/** Choose a launch. A box that was clicked stays under the pointer; another is brought into view. */
function choose(number, staysPut = false) {
  const box = () => state.boxes.get(boxOf(number));
  const place = staysPut ? box().element.getBoundingClientRect() : null;
  state.chosen = number;
  showGraph();
  showDetails();
  reveal(place);
  box()?.[staysPut ? "element" : "row"].focus({ preventScroll: true });
}

/** Scroll the chosen box to `place`, or else to the middle, and its row into the list. */
function reveal(place) {
  const box = state.boxes.get(boxOf(state.chosen)), list = byId("list");
  if (!box) return;
  const [drawn, view, row, shown] = [box.element, canvas, box.row, list].map((x) => x.getBoundingClientRect());
  const middle = (rectangle) => rectangle.left + rectangle.width / 2;
  const top = place?.top ?? view.top + Math.max((view.height - drawn.height) / 2, 18);
  canvas.scrollBy(middle(drawn) - middle(place ?? view), drawn.top - top);
  list.scrollBy(0, Math.min(row.top - shown.top, 0) + Math.max(row.bottom - shown.bottom, 0));
}

function coloured(text) {
  const parts = [];
  let end = 0;
  for (const match of text.slice(0, MOST_COLOURED).matchAll(TOKENS)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name]);
    parts.push(text.slice(end, match.index), make("span", { class: kind }, match[0]));
    end = match.index + match[0].length;
  }
  return [...parts, text.slice(end)];
}

function tabbed(texts) {
  const shown = state.tab in texts ? state.tab : "loops" in texts ? "loops" : "graph";
  const tabs = Object.keys(texts).map((name) => {
    const click = () => { state.tab = name; showDetails(); };
    return make("button", { role: "tab", "aria-selected": name === shown, click }, TABS[name]);
  });
  return [make("div", { class: "tabs", role: "tablist" }, tabs), make("pre", {}, coloured(texts[shown]))];
}

const link = (number, text = state.plan.kernels[number].name) =>
  make("button", { class: "link", click: () => choose(number) }, text);
const listed = (items) => items.flatMap((item, n) => n ? [", ", item] : [item]);
const section = (id, title, ...content) => make("section", { id }, make("h3", {}, title), ...content);

function whyItEnds(number) {
  const { kernels } = state.plan, readers = new Map();
  kernels.forEach(({ producers, reason }, other) => {
    if (producers.includes(number)) readers.set(reason, [...readers.get(reason) ?? [], link(other)]);
  });
  const reasons = [...readers].map(([reason, links]) => make("p", {}, listed(links),
    links.length > 1 ? " read its result, and each stands apart: " : " reads its result, and stands apart: ",
    `${reason}.`));
  const { results } = kernels[number];
  if (results.length) reasons.push(make("p", {}, `It writes the plan's ${results.join(", ")}.`));
  return reasons;
}

const quoted = (line) => make("div", { class: "line" }, make("code", {}, line.text),
  make("small", {}, `${line.ops.join(", ")} · ${line.place}`,
    line.function === "<module>" ? "" : ` in ${line.function}`,
    line.callers.map((caller) => ` ← ${caller}`)));

function userLines({ lines, captured }) {
  if (!lines.length) {
    return [make("p", {}, captured.join(", ")), make("p", { class: "faint" },
      "To see your lines, build the tensors inside aakaar.options(source_lines=True).")];
  }
  return lines.map(quoted);
}

function showLeftOps() {
  const entries = leftOps.map((op) => make("section", {},
    make("p", {}, make("b", {}, op.ops[0], op.count > 1 ? ` ×${op.count}` : ""), `: ${op.reason}`), quoted(op)));
  byId("details").replaceChildren(make("div", { id: "left-ops", class: "facts", "data-form": "" },
    make("h2", {}, "Left to PyTorch"), entries.length ? entries : make("p", {}, "No op of these graphs is.")));
}

function kernelFacts(number) {
  const { kernels } = state.plan, kernel = kernels[number];
  const launch = (other) => other === number ? String(other + 1) : link(other, String(other + 1));
  const equals = kernels.flatMap((other, n) => other.name === kernel.name ? [launch(n)] : []);
  const notes = [`launch ${number + 1} of ${kernels.length}`, kernel.cost, codes[kernel.code].note];
  const reads = kernel.producers.length ? [" It reads ", ...listed(kernel.producers.map((n) => link(n))), "."] : [];
  return make("div", { class: "facts", "data-form": kernel.form },
    make("h2", {}, kernel.name),
    make("p", { class: "faint" }, notes.filter(Boolean).join(" · ")),
    kernel.once ? make("p", { class: "faint" }, "It prepares weights, and is skipped until they change.") : [],
    equals.length > 1 ? make("p", { class: "faint" }, "The same code runs in launches ", listed(equals)) : [],
    section("lines", "Where it came from", userLines(kernel)),
    section("start", "Why it starts here", make("p", {}, kernel.reason[0].toUpperCase(), kernel.reason.slice(1), ".", reads)),
    section("end", "Why it ends here", whyItEnds(number)));
}

function showDetails() {
  const { plan, chosen } = state;
  const hint = plan.kernels.length ? "Click a kernel for its code." : "Nothing is left to compute.";
  const [facts, texts] = chosen === null
    ? [make("div", { class: "facts" }, make("h2", {}, "Whole plan"), make("p", {}, hint)), plan.stages]
    : [kernelFacts(chosen), codes[plan.kernels[chosen].code].texts];
  byId("details").replaceChildren(facts, ...tabbed(texts));
}

/** Scale the drawing about a point of the canvas, by default its middle. */
function setZoom(zoom, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  zoom = Math.min(Math.max(zoom, 0.02), 3);
  const { width, height } = svg.viewBox.baseVal, growth = zoom / state.zoom;
  const left = (canvas.scrollLeft + x) * growth - x, top = (canvas.scrollTop + y) * growth - y;
  state.zoom = zoom;
  svg.setAttribute("width", width * zoom);
  svg.setAttribute("height", height * zoom);
  canvas.scrollTo(left, top);
}

function fittingZoom() {
  const { width, height } = svg.viewBox.baseVal;
  return Math.min((canvas.clientWidth - 2) / width, (canvas.clientHeight - 2) / height, 1.25);
}

function showPlan(number) {
  const plan = state.plan = plans[number] ?? NO_PLAN, { kernels } = plan;
  const distinct = new Set(kernels.map((kernel) => kernel.name)).size;
  const size = counted(kernels.length, "kernel") + (distinct < kernels.length ? ` (${distinct} distinct)` : "");
  byId("plans").value = number;
  byId("totals").textContent = [size, plan.cost, plan.target].filter(Boolean).join(" · ");
  byId("expand").checked = kernels.length <= SMALL_GRAPH;
  state.chosen = kernels.length ? 0 : null;
  showGraph();
  showDetails();
  setZoom(Math.max(fittingZoom(), 0.8));
  reveal();
}

plans.forEach((plan, number) => byId("plans").append(
  make("option", { value: number }, `${plan.name}: ${counted(plan.kernels.length, "kernel")}`)));
byId("plans").hidden = plans.length < 2;
byId("plans").onchange = (event) => showPlan(Number(event.target.value));
byId("whole").onclick = () => choose(null);
byId("left").hidden = !leftOps;
byId("left").textContent = `Left to PyTorch: ${leftOps?.reduce((total, op) => total + op.count, 0)}`;
byId("left").onclick = showLeftOps;
byId("fold").onchange = byId("expand").onchange = () => choose(state.chosen);
byId("filter").oninput = applyFilter;
byId("smaller").onclick = () => setZoom(state.zoom / 1.25);
byId("larger").onclick = () => setZoom(state.zoom * 1.25);
byId("fit").onclick = () => setZoom(fittingZoom());
canvas.onpointermove = (event) => {
  const isDragging = event.buttons === 1 && event.pointerType === "mouse";
  if (isDragging) canvas.scrollBy(-event.movementX, -event.movementY);
};
canvas.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  const { left, top } = canvas.getBoundingClientRect();
  setZoom(state.zoom * Math.exp(-event.deltaY / 300), event.clientX - left, event.clientY - top);
}, { passive: false });

// The last of the large plans is the one that a training loop settles on.
const largest = Math.max(...plans.map((plan) => plan.kernels.length));
showPlan(plans.findLastIndex((plan) => plan.kernels.length >= largest * 0.6));
if (!plans.length) showLeftOps();
