const $ = (id) => document.getElementById(id);
const [WIDTH, HEIGHT] = scene.unit;
let cycle = 0, chosen = null, timer = null;

function add(parent, tag, attributes = {}, text = "") {
  const node = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

function matrix(rows, fill) {
  const table = add($("matrices"), "table");
  return rows.map((row, i) => {
    const line = add(table, "tr");
    return row.map((item, j) => fill(line, item, i, j));
  });
}

const left = matrix(scene.a, (line, value) => add(line, "td", { class: "a" }, value));
add($("matrices"), "span", {}, "×");
const right = matrix(scene.b, (line, value) => add(line, "td", { class: "b" }, value));
add($("matrices"), "span", {}, "=");
const buttons = matrix(scene.results, (line, _, i, j) => {
  const button = add(add(line, "td"), "button", { class: "sum", title: `Row ${i}, column ${j}` });
  button.onclick = () => choose(i, j);
  return button;
});

const svg = $("array"), [x0, y0, across, down] = scene.extent;
svg.setAttribute("viewBox", [(x0 - 0.6) * WIDTH, (y0 - 0.8) * HEIGHT, (across + 0.2) * WIDTH, (down + 0.6) * HEIGHT]);
svg.style.width = `clamp(${across * WIDTH * 0.8}px, 100%, ${across * WIDTH}px)`;
for (const [x1, y1, x2, y2] of scene.wires)
  add(svg, "line", { x1: x1 * WIDTH, y1: y1 * HEIGHT, x2: x2 * WIDTH, y2: y2 * HEIGHT });
const cells = scene.boxes.map(([x, y, w, h]) => add(svg, "rect", {
  x: (x - 0.5) * WIDTH - 2, y: (y - 0.5) * HEIGHT - 2, width: w * WIDTH + 4, height: h * HEIGHT + 4, rx: 6,
}));
const registers = scene.registers.map(({ signal, role, x, y }) => {
  const group = add(svg, "g", { transform: `translate(${x * WIDTH} ${y * HEIGHT})` });
  add(group, "title", {}, signal);
  add(group, "rect", { x: 3 - WIDTH / 2, y: 2 - HEIGHT / 2, width: WIDTH - 6, height: HEIGHT - 4, rx: 3 });
  return add(group, "text", { class: role, y: 5 });
});

const feeds = (row, col) => Boolean(chosen) && (row ?? chosen[0]) === chosen[0] && (col ?? chosen[1]) === chosen[1];

function show(at) {
  cycle = Math.max(0, Math.min(at, scene.cycles - 1));
  $("time").value = cycle;
  $("cycle").value = `Cycle ${cycle} of ${scene.cycles - 1}`;
  scene.registers.forEach(({ held }, n) => {
    const [text, row, col] = held[cycle] ?? [""];
    registers[n].textContent = text;
    registers[n].parentNode.classList.toggle("chosen", text !== "" && feeds(row, col));
  });
  left.forEach((row, i) => row.forEach((td) => td.classList.toggle("chosen", feeds(i, null))));
  right.forEach((row) => row.forEach((td, j) => td.classList.toggle("chosen", feeds(null, j))));
  scene.results.forEach((row, i) => row.forEach((result, j) => {
    buttons[i][j].textContent = result.cycle <= cycle ? result.value : "?";
    buttons[i][j].setAttribute("aria-pressed", feeds(i, j));
  }));
  for (const cell of cells) cell.setAttribute("class", "cell");
  terms().forEach(([when, box], n) => {
    cells[box].classList.add("part");
    if (when === cycle) cells[box].classList.add("now");
    $("terms").querySelectorAll("button")[n].classList.toggle("now", when === cycle);
  });
  hideCutFigures();
}

// A large array scrolls sideways. Half of a figure would read as another, so it is not shown.
function hideCutFigures() {
  const boxes = [...document.querySelectorAll(".scrolls")];
  const figures = boxes.flatMap((box) => {
    const edges = box.getBoundingClientRect();
    return [...box.querySelectorAll("td, text")].map((node) => {
      const { left, right } = node.getBoundingClientRect();
      return [node, left < edges.left - 1 || right > edges.right + 1];
    });
  });
  for (const [node, isCut] of figures) node.classList.toggle("cut", isCut);
  $("sideways").hidden = boxes.every((box) => box.scrollWidth <= box.clientWidth);
}

const terms = () => (chosen ? scene.results[chosen[0]][chosen[1]].terms : []);

function choose(i, j) {
  chosen = i === undefined || feeds(i, j) ? null : [i, j];
  $("terms").textContent = chosen ? "" : "Choose a result to see the products that made it.";
  terms().forEach(([when, , a, b], n) => {
    if (n) add($("terms"), "span", {}, "+");
    add($("terms"), "button", { title: `Go to cycle ${when}` }, `${a} × ${b}`).onclick = () => go(when);
  });
  if (chosen) add($("terms"), "span", {}, `= ${scene.results[i][j].value}`);
  show(cycle);
}

function go(at) {
  clearInterval(timer);
  timer = null;
  $("play").textContent = "Play";
  show(at);
}

function play() {
  if (timer) return go(cycle);
  if (cycle === scene.cycles - 1) show(0);
  $("play").textContent = "Pause";
  timer = setInterval(() => (cycle + 2 < scene.cycles ? show : go)(cycle + 1), scene.milliseconds);
}

$("time").max = scene.cycles - 1;
$("time").oninput = (event) => go(Number(event.target.value));
$("play").onclick = play;
$("back").onclick = () => go(cycle - 1);
$("step").onclick = () => go(cycle + 1);
onkeydown = (event) => {
  const to = { ArrowLeft: cycle - 1, ArrowRight: cycle + 1, Home: 0, End: scene.cycles }[event.key];
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (to !== undefined) go(to);
  else if (event.key === " " && event.target.tagName !== "BUTTON") play();
  else return;
  event.preventDefault();
};
addEventListener("scroll", hideCutFigures, { capture: true });
onresize = hideCutFigures;
choose();
