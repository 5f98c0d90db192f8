// Draws kernels as boxes. dagre lays out the ops inside each box, and then the boxes.

const SVG = "http://www.w3.org/2000/svg";
const LETTER = 7.3; // the width of one character
const HEAD = 28, PADDING = 12, NODE_HEIGHT = 21;
const MOST_NODES = 150; // a kernel with more is never drawn open
const LONGEST_SUMMARY = 30;

/** An element. Strings among the children become text, never markup. */
function make(tag, attributes = {}, ...children) {
  const isSvg = ["g", "rect", "text", "path", "title", "marker"].includes(tag);
  const element = isSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) element.append(child);
  return element;
}

function laidOut(sizes, edges, spacing) {
  const graph = new dagre.graphlib.Graph().setGraph(spacing);
  for (const [id, { width, height }] of sizes) graph.setNode(String(id), { width, height });
  for (const [from, to] of edges) graph.setEdge(String(from), String(to), {});
  dagre.layout(graph);
  return graph;
}

/** A smooth line from the foot of one box, by way of some points, to the head of another. */
function arrow(from, to, through, kind = "") {
  const clamp = (x, box) => {
    const reach = Math.max(box.width / 2 - 14, 0);
    return Math.min(Math.max(x, box.x - reach), box.x + reach);
  };
  const start = { x: clamp((through[0] ?? to).x, from), y: from.y + from.height / 2 };
  const end = { x: clamp((through.at(-1) ?? start).x, to), y: to.y - to.height / 2 - 1 };
  const points = [start, ...through, end];
  const curves = points.slice(1).map((point, n) => {
    const middle = (points[n].y + point.y) / 2;
    return `C${points[n].x},${middle} ${point.x},${middle} ${point.x},${point.y}`;
  });
  return make("path", { class: `edge ${kind}`, d: `M${start.x},${start.y}${curves.join("")}` });
}

function routed(graph, edge, kind) {
  const bends = graph.edge(edge).points.slice(1, -1);
  return arrow(graph.node(edge.v), graph.node(edge.w), bends.length > 1 ? bends : [], kind);
}

function drawOps(kernel) {
  const texts = kernel.nodes.map((node) => `${node.label} ${node.shape}`.trim());
  const graph = laidOut(
    texts.map((text, n) => [n, { width: text.length * LETTER + 16, height: NODE_HEIGHT }]),
    kernel.nodes.flatMap((node, n) => node.operands.map((operand) => [operand, n])),
    { nodesep: 10, edgesep: 10, ranksep: 15 },
  );
  const nodes = kernel.nodes.map((node, n) => {
    const { x, y, width, height } = graph.node(String(n));
    const rx = node.role === "read" ? height / 2 : 5;
    return make("g", { class: `node ${node.role}`, transform: `translate(${x},${y})` },
      make("title", {}, node.note),
      make("rect", { x: -width / 2, y: -height / 2, width, height, rx }),
      make("text", {}, texts[n]));
  });
  const { width, height } = graph.graph();
  const edges = graph.edges().map((edge) => routed(graph, edge));
  return { width, height, element: make("g", {}, edges, nodes) };
}

function drawSummary(kernel) {
  let text = kernel.captured.join(" ") || kernel.ops;
  if (text.length > LONGEST_SUMMARY) text = text.slice(0, LONGEST_SUMMARY - 1) + "…";
  return { width: text.length * LETTER, height: 8, element: make("text", { y: 4 }, text) };
}

function drawBox({ kernel, count, isOpen }) {
  const canOpen = kernel.nodes.length > 0 && kernel.nodes.length <= MOST_NODES;
  const inside = isOpen && canOpen ? (kernel.drawn ??= drawOps(kernel)) : drawSummary(kernel);
  const name = count > 1 ? `${kernel.name} ×${count}` : kernel.name;
  const heading = (name.length + kernel.domain.length + 2) * LETTER;
  const width = Math.max(inside.width, heading) + 2 * PADDING;
  const height = HEAD + inside.height + PADDING;
  const left = inside === kernel.drawn ? (width - inside.width) / 2 : PADDING;
  const element = make("g", { class: "kernel", "data-form": kernel.form, tabindex: 0 },
    count > 1 ? make("rect", { x: 4, y: 4, width, height, rx: 9 }) : [],
    make("rect", { width, height, rx: 9 }),
    make("text", { class: "name", x: PADDING, y: 15 }, name),
    make("text", { class: "faint", x: width - PADDING, y: 15, "text-anchor": "end" }, kernel.domain),
    make("g", { transform: `translate(${left},${HEAD})` }, inside.element));
  return { width, height, element };
}

/** The edges that no longer path implies. `boxes` maps numbers to boxes, producers first. */
function essentialEdges(boxes) {
  const upstream = new Map(), edges = [];
  for (const [number, { producers }] of boxes) {
    const reached = new Set();
    for (const producer of [...producers].sort((a, b) => b - a)) {
      if (reached.has(producer)) continue;
      edges.push([producer, number]);
      reached.add(producer);
      upstream.get(producer).forEach((earlier) => reached.add(earlier));
    }
    upstream.set(number, reached);
  }
  return edges;
}

/**
 * Draw the boxes into `svg`, and give each its `element`. In a large graph, an edge that skips
 * past other kernels is drawn only for the chosen one: a backward pass has hundreds.
 */
function drawGraph(svg, boxes, chosen, isLarge) {
  const drawn = new Map([...boxes].map(([number, box]) => [number, drawBox(box)]));
  const all = [...boxes].flatMap(([number, box]) => box.producers.map((from) => [from, number]));
  const marginx = isLarge ? 200 : 24; // room to scroll an outer box to the middle
  const spacing = { nodesep: 22, edgesep: 12, ranksep: 26, marginx, marginy: 18 };
  const graph = laidOut(drawn, isLarge ? essentialEdges(boxes) : all, spacing);
  const at = (number) => graph.node(String(number));
  const edges = graph.edges().map((edge) =>
    routed(graph, edge, [edge.v, edge.w].includes(String(chosen)) ? "near" : ""));
  const skipping = all
    .filter((ends) => ends.includes(chosen) && !graph.hasEdge(...ends.map(String)))
    .map(([from, to]) => arrow(at(from), at(to), [], "near far"));
  for (const [number, { element, width, height }] of drawn) {
    const { x, y } = at(number);
    element.setAttribute("transform", `translate(${x - width / 2},${y - height / 2})`);
    boxes.get(number).element = element;
  }
  const size = { markerWidth: 6, markerHeight: 6, markerUnits: "userSpaceOnUse" };
  const head = make("marker", { id: "arrow", refX: 5, refY: 3, orient: "auto", ...size },
    make("path", { d: "M0,0L6,3L0,6z" }));
  svg.replaceChildren(head, make("g", {}, skipping, edges, [...drawn.values()].map((x) => x.element)));
  const { width, height } = boxes.size ? graph.graph() : { width: 1, height: 1 };
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
}
