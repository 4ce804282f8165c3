const canvas = document.querySelector("canvas"), pen = canvas.getContext("2d");
const tracks = Object.entries(run.tracks);
const CYCLES = run.counted ? "cycles" : "estimated cycles", FEWEST_CYCLES = 20;
const LEFT = 90, TOP = 22, ROW = 26, BUFFER = 70, HEIGHT = TOP + ROW * tracks.length + BUFFER;
// The other colours stand for kinds of cycle, in the table below.
const SHADES = ["blue", "other-blue"], order = [...new Set(run.tracks.layers.map((bar) => bar[2]))];
const shadeOf = new Map(order.map((layer, n) => [layer, n % SHADES.length]));
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const commas = (n) => Math.round(n).toLocaleString("en");
const say = (text) => (document.getElementById("pointed").textContent = text);
let from = 0, length = run.cycles;

const scale = () => (canvas.clientWidth - LEFT) / length;
const cycleAt = (x) => from + Math.max(x - LEFT, 0) / scale();

function draw() {
  const style = getComputedStyle(canvas), colour = (name) => style.getPropertyValue(`--${name}`);
  const width = canvas.clientWidth, pixels = scale(), shades = SHADES.map(colour);
  const x = (cycle) => LEFT + Math.min(Math.max(cycle - from, 0), length) * pixels;
  canvas.style.height = `${HEIGHT}px`;
  [canvas.width, canvas.height] = [width * devicePixelRatio, HEIGHT * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  const writeIfItFits = (text, left, right, y) => left + pen.measureText(text).width <= right && pen.fillText(text, left, y);

  pen.fillStyle = colour("faint");
  pen.fillText(run.counted ? "cycle" : "est. cycle", 0, 14);
  const power = 10 ** Math.floor(Math.log10(90 / pixels));
  const step = Math.max(1, [1, 2, 5, 10].map((n) => n * power).find((n) => n * pixels >= 90));
  for (let tick = Math.ceil(from / step) * step; tick < from + length; tick += step) {
    pen.fillStyle = colour("rule");
    pen.fillRect(x(tick), 4, 0.5, HEIGHT);
    pen.fillStyle = colour("faint");
    writeIfItFits(commas(tick), x(tick) + 3, width, 14);
  }
  tracks.forEach(([name, bars], row) => {
    const y = TOP + row * ROW;
    pen.fillStyle = colour("ink");
    pen.fillText(name, 0, y + 15);
    let covered = 0; // A long model has many bars to a pixel, and a few of them fill it.
    for (const [start, stop, layer] of bars) {
      if (stop < from || start > from + length || x(stop) < covered) continue;
      const wide = x(stop) - x(start), isBlock = name === "blocks";
      covered = x(start) + Math.max(wide, 0.2);
      pen.fillStyle = shades[isBlock ? layer % shades.length : (shadeOf.get(layer) ?? 0)];
      pen.fillRect(x(start), y, wide > 3 ? wide - 1 : Math.max(wide, 0.2), ROW - 4);
      pen.fillStyle = colour("paper");
      if (wide > 12) writeIfItFits(isBlock ? run.blocks[layer].split("/").at(-1) : layer, x(start) + 3, x(stop) - 3, y + 15);
    }
  });
  pen.fillStyle = colour("ink");
  pen.fillText("buffer", 0, HEIGHT - BUFFER / 2);
  pen.strokeStyle = colour("rule");
  pen.strokeRect(LEFT, HEIGHT - BUFFER, width - LEFT, BUFFER);
  pen.fillStyle = shades[0];
  pen.globalAlpha = 0.45;
  pen.beginPath();
  let level = HEIGHT;
  for (const [cycle, bytes] of run.held) {
    pen.lineTo(x(cycle), level);
    pen.lineTo(x(cycle), (level = HEIGHT - (BUFFER * bytes) / run.capacity));
  }
  pen.fill();
  document.getElementById("view").value = `${capital(CYCLES)} ${commas(from)} to ${commas(from + length)}`;
}

const allowed = (cycles) => Math.min(Math.max(cycles, FEWEST_CYCLES), run.cycles);

function look(start, cycles) {
  length = allowed(cycles);
  from = Math.min(Math.max(start, 0), run.cycles - length);
  draw();
}

function zoom(factor, at = from + length / 2) {
  const cycles = allowed(length * factor);
  look(at - ((at - from) * cycles) / length, cycles);
}

const keys = {
  "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2), Home: () => look(0, run.cycles),
  ArrowLeft: () => look(from - length / 4, length), ArrowRight: () => look(from + length / 4, length),
};
onkeydown = (event) => {
  const { top, bottom } = canvas.getBoundingClientRect();
  if (bottom < 0 || top > innerHeight) return; // Out of sight, it leaves the keys to the page.
  if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  keys[event.key]();
};
canvas.onwheel = (event) => {
  if (!event.ctrlKey) return;
  event.preventDefault();
  zoom(event.deltaY < 0 ? 0.8 : 1.25, cycleAt(event.offsetX));
};
canvas.onpointermove = (event) => (event.buttons ? look(from - event.movementX / scale(), length) : point(event));
canvas.onpointerdown = point;

function point(event) {
  const at = cycleAt(event.offsetX), [name, bars] = tracks[Math.floor((event.offsetY - TOP) / ROW)] ?? [];
  const [start, stop, layer, opcode] = bars?.find(([start, stop]) => start <= at && at < stop) ?? [];
  const what = name === "blocks" ? run.blocks[layer] : `${run.opcodes[opcode] ?? "The turn"} of layer ${layer}, ${run.names[layer]}`;
  const held = commas(run.held.findLast(([cycle]) => cycle <= at)?.[1] ?? 0);
  if (!name) say(`${run.counted ? "" : "An estimated "}${held} bytes in the buffer.`);
  else say(stop ? `${what}: ${CYCLES} ${commas(start)} to ${commas(stop)}.` : "");
}

for (const button of document.querySelectorAll("[data-key]")) button.onclick = keys[button.dataset.key];
for (const button of document.querySelectorAll("[data-layer], [data-block]"))
  button.onclick = () => {
    const { layer, block } = button.dataset, bars = layer ? run.tracks.layers : run.tracks.blocks;
    const own = bars.filter((bar) => bar[2] === Number(layer ?? block));
    look(own[0][0], own.at(-1)[1] - own[0][0]);
    say(layer ? `Layer ${layer}, ${run.names[layer]}.` : `${run.blocks[block]}.`);
    canvas.focus();
  };
onresize = matchMedia("(prefers-color-scheme: dark)").onchange = draw;
draw();
