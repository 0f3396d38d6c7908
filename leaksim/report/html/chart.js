// |t| over time. Each column of pixels shows the highest of its steps, so no zoom level hides a peak.

const MARGIN = { left: 58, right: 30, top: 34, bottom: 26 };
const BAND_HUES = [215, 150, 275, 55, 185, 245, 100]; // none is the red of a finding
const FEWEST_STEPS = 8;
const REACH = 6; // in pixels: how far a click may miss a peak

const valueOf = (series, step) => Math.expm1((series.values[step] - 1) / series.codesPerUnit);

class Chart {
  constructor(onChoose) {
    this.canvas = byId("chart");
    this.canvas.onpointerdown = (event) => {
      this.pressed = event.offsetX;
      this.canvas.setPointerCapture(event.pointerId);
    };
    this.canvas.onpointermove = (event) => this.hover(event.offsetX);
    this.canvas.onpointerleave = this.canvas.onpointercancel = () => {
      byId("tip").hidden = true;
      this.pressed = this.dragged = undefined;
      this.draw();
    };
    this.canvas.onpointerup = (event) => {
      const [pressed, dragged] = [this.pressed, this.dragged];
      this.pressed = this.dragged = undefined;
      if (dragged !== undefined) {
        this.zoom(this.stepAt(Math.min(pressed, dragged)), this.stepAt(Math.max(pressed, dragged)) + 1);
      } else if (pressed !== undefined) {
        const step = this.peakNear(event.offsetX);
        onChoose(this.run.steps[step], step);
      }
    };
    byId("zoom-all").onclick = () => this.zoom(0, Infinity);
    byId("zoom-out").onclick = () => this.zoom(this.first - this.span, this.first + 2 * this.span);
    new ResizeObserver(() => this.draw()).observe(this.canvas);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.draw();
  }

  show(run) {
    this.run = run.timeline ? run : null;
    byId("time").hidden = !this.run;
    if (!this.run) return;
    this.chosen = undefined;
    this.overlay = run.timeline.overlay;
    this.setOrder(1);
    this.zoom(0, Infinity);
  }

  setOrder(order) {
    const { orders } = this.run.timeline;
    this.order = order;
    this.series = orders[order - 1];
    const key = (kind, text) => element("span.key", { kind }, text);
    const choose = (n) => () => (this.setOrder(n), this.draw());
    const buttons = orders.map((series, index) =>
      element("button", { ariaPressed: String(index + 1 === order), onclick: choose(index + 1) }, series.label),
    );
    const keys = [
      key("new", "finding"),
      this.run.findings.some((finding) => finding.standing !== "new") && key("accepted", "accepted"),
      key("unconfirmed", "not confirmed"),
      this.overlay && key("overlay", this.overlay.label),
    ];
    byId("legend").replaceChildren(...(orders.length > 1 ? buttons : []), ...keys.filter(Boolean));
  }

  /** Marks a step or, without one, the highest step of an instruction. */
  mark(row, step, order) {
    if (!this.run) return;
    if (order && order !== this.order) this.setOrder(order);
    const [{ steps }, { values }] = [this.run, this.series];
    if (step === undefined) {
      for (let s = 0; s < steps.length; s++) {
        if (steps[s] === row && (step === undefined || values[s] > values[step])) step = s;
      }
    }
    this.chosen = step;
    const isOutside = step < this.first || step >= this.first + this.span;
    const first = isOutside ? Math.max(Math.min(step - (this.span >> 1), steps.length - this.span), 0) : this.first;
    this.zoom(first, first + this.span);
  }

  zoom(first, end) {
    const count = this.run.steps.length;
    this.span = Math.min(Math.max(Math.min(end, count) - Math.max(first, 0), FEWEST_STEPS), count);
    this.first = Math.min(Math.max(first, 0), count - this.span);
    byId("zoom-all").disabled = byId("zoom-out").disabled = this.span === count;
    this.draw();
  }

  get width() {
    return Math.max(this.canvas.clientWidth - MARGIN.left - MARGIN.right, 1);
  }

  xOf(step) {
    return MARGIN.left + ((step - this.first) * this.width) / this.span;
  }

  stepAt(x) {
    const offset = Math.floor(((x - MARGIN.left) * this.span) / this.width);
    return this.first + Math.min(Math.max(offset, 0), this.span - 1);
  }

  highest(series, first, end) {
    const { values } = series;
    let best = first;
    for (let step = first + 1; step < end; step++) if (values[step] > values[best]) best = step;
    return best;
  }

  peakNear(x) {
    const reach = this.width / this.span > REACH ? 0 : REACH;
    const [first, end] = [this.stepAt(x - reach), this.stepAt(x + reach) + 1];
    const own = this.highest(this.series, first, end);
    if (!this.overlay || valueOf(this.series, own) > this.series.threshold) return own;
    const other = this.highest(this.overlay, first, end);
    return valueOf(this.overlay, other) > this.overlay.threshold ? other : own;
  }

  hover(x) {
    const tip = byId("tip");
    if (this.pressed !== undefined && (this.dragged !== undefined || Math.abs(x - this.pressed) > REACH)) {
      this.dragged = x;
      tip.hidden = true;
      return this.draw();
    }
    const step = this.peakNear(x);
    const row = this.run.steps[step];
    const { text, owner } = this.run.instructions[row];
    const lines = [this.run.functions[owner], placeOf(this.run, row), text, ...this.describe(step)];
    tip.textContent = lines.filter(Boolean).join("\n");
    tip.hidden = false;
    const fits = x + 16 + tip.offsetWidth < this.canvas.clientWidth;
    tip.style.left = `${fits ? x + 16 : Math.max(x - 16 - tip.offsetWidth, 0)}px`;
  }

  describe(step) {
    const shown = [this.series, this.overlay].filter((series) => series?.values[step]);
    return [`step ${counted(step)}`, ...shown.map((s) => `${s.label}: |t| = ${showT(valueOf(s, step))}`)];
  }

  /** The name of the colour that a step is drawn in. */
  kindOf(step) {
    if (valueOf(this.series, step) <= this.series.threshold) return "noise";
    const found = this.run.instructions[this.run.steps[step]].seen.filter((f) => f.order === this.order);
    return found.some((f) => f.standing === "new") ? "leak" : found.length ? "accepted" : "doubt";
  }

  /** One column for each pixel, or for each step where steps are wider. */
  columns() {
    const count = Math.min(this.span, Math.floor(this.width));
    const edge = (n) => this.first + Math.floor((n * this.span) / count);
    const x = (n) => MARGIN.left + Math.round((n * this.width) / count);
    return Array.from({ length: count }, (_, n) => ({ first: edge(n), end: edge(n + 1), x: x(n), width: x(n + 1) - x(n) }));
  }

  draw() {
    if (!this.run || !this.canvas.clientWidth) return;
    const { canvas, series, overlay } = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11.5px system-ui, sans-serif";
    pen.textBaseline = "middle";
    const style = getComputedStyle(canvas);
    const colour = (name) => style.getPropertyValue(`--${name}`);
    const columns = this.columns();
    const peaksOf = (each) => columns.map(({ first, end }) => this.highest(each, first, end));
    const [peaks, others] = [peaksOf(series), overlay ? peaksOf(overlay) : []];
    const top = 1.25 * Math.max(
      2 * series.threshold,
      2 * (overlay?.threshold ?? 0),
      ...peaks.map((step) => valueOf(series, step)),
      ...others.map((step) => valueOf(overlay, step)),
    );
    const floor = canvas.clientHeight - MARGIN.bottom;
    // Linear within the noise and logarithmic above it, since peaks differ by orders of magnitude.
    const yOf = (t) => floor - ((floor - MARGIN.top) * Math.asinh(t / 4)) / Math.asinh(top / 4);
    const scene = { pen, colour, columns, floor, top, yOf };
    this.drawBands(scene);
    this.drawAxes(scene);
    this.drawBars(scene, peaks);
    if (overlay) this.drawOverlay(scene, others);
    this.drawThreshold(scene, series, "text", "right");
    this.drawMarks(scene);
  }

  drawBands({ pen, colour, columns, floor }) {
    const { instructions, steps, functions } = this.run;
    const bands = [];
    for (const { first, end, x, width } of columns) {
      const owner = instructions[steps[(first + end - 1) >> 1]].owner;
      if (bands.at(-1)?.owner === owner) bands.at(-1).width += width;
      else bands.push({ owner, x, width });
    }
    pen.textAlign = "left";
    for (const { owner, x, width } of bands) {
      pen.fillStyle = `hsl(${BAND_HUES[owner % BAND_HUES.length]} 55% 55%)`;
      pen.globalAlpha = 0.3;
      pen.fillRect(x, 10, width, 19);
      pen.globalAlpha = width > 8 ? 0.05 : 0;
      pen.fillRect(x, 29, width, floor - 29);
      pen.globalAlpha = 1;
      if (width < 48) continue;
      let name = functions[owner].slice(0, 200);
      while (name.length > 2 && pen.measureText(name).width > width - 10) name = `${name.slice(0, -2)}…`;
      pen.fillStyle = colour("text");
      pen.fillText(name, x + 5, 20);
    }
  }

  drawAxes({ pen, colour, floor, top, yOf }) {
    pen.textAlign = "right";
    let last = Infinity;
    const ticks = [0, 2, 5];
    for (let decade = 10; decade < top; decade *= 10) ticks.push(decade, 3 * decade);
    for (const t of ticks.filter((each) => each < top)) {
      if (last - yOf(t) < 18) continue;
      last = Math.round(yOf(t));
      pen.fillStyle = colour("line");
      pen.fillRect(MARGIN.left, last, this.width, 1);
      pen.fillStyle = colour("dim");
      pen.fillText(t < 1e5 ? counted(t) : t.toExponential(0), MARGIN.left - 8, last);
    }
    pen.fillText("step", MARGIN.left - 16, floor + 14);
    pen.textAlign = "center";
    const least = Math.max((this.span * 90) / this.width, 1);
    const gap = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(least))).find((n) => n >= least);
    for (let step = Math.ceil(this.first / gap) * gap; step < this.first + this.span; step += gap) {
      pen.fillText(counted(step), this.xOf(step + 0.5), floor + 14);
    }
  }

  drawBars({ pen, colour, columns, floor, yOf }, peaks) {
    // Peaks go on top, and are at least two pixels wide.
    for (const kind of ["noise", "doubt", "accepted", "leak"]) {
      pen.fillStyle = colour(kind);
      columns.forEach(({ first, end, x, width }, n) => {
        const step = kind === "leak" ? this.highestLeak(first, end, peaks[n]) : peaks[n];
        if (step === undefined || this.kindOf(step) !== kind) return;
        const bar = width > 3 ? Math.min(width - 1, 28) : Math.max(width, kind === "noise" ? 1 : 2);
        const y = yOf(valueOf(this.series, step));
        pen.fillRect(x + Math.floor((width - bar) / 2), y, bar, floor - y);
      });
    }
  }

  /** A new finding must show even in a column that an accepted one towers over. */
  highestLeak(first, end, peak) {
    if (["noise", "leak"].includes(this.kindOf(peak))) return peak;
    const [{ values }, { instructions, steps }] = [this.series, this.run];
    let best;
    for (let step = first; step < end; step++) {
      const isHigher = instructions[steps[step]].isNew && (best === undefined || values[step] > values[best]);
      if (isHigher && this.kindOf(step) === "leak") best = step;
    }
    return best;
  }

  drawOverlay(scene, peaks) {
    const { pen, colour, columns, yOf } = scene;
    pen.strokeStyle = colour("overlay");
    pen.lineWidth = 1.5;
    pen.lineJoin = "round";
    pen.beginPath();
    columns.forEach(({ x, width }, n) => {
      if (!this.overlay.values[peaks[n]]) return;
      const y = yOf(valueOf(this.overlay, peaks[n]));
      if (this.overlay.values[peaks[n - 1]]) pen.lineTo(x, y);
      else pen.moveTo(x, y);
      pen.lineTo(x + width, y);
    });
    pen.stroke();
    this.drawThreshold(scene, this.overlay, "overlay", "left");
  }

  drawThreshold({ pen, colour, yOf }, series, name, side) {
    const y = Math.round(yOf(series.threshold));
    pen.fillStyle = colour(name);
    for (let x = 0; x < this.width; x += 8) pen.fillRect(MARGIN.left + x, y, 4, 1);
    const text = `threshold ${series.threshold.toFixed(1)}`;
    const x = side === "left" ? MARGIN.left + 6 : MARGIN.left + this.width - 6;
    const isLower = [this.series, this.overlay].some((other) => other?.threshold > series.threshold);
    Object.assign(pen, { textAlign: side, strokeStyle: colour("card"), lineWidth: 4, lineJoin: "round" });
    pen.strokeText(text, x, y + (isLower ? 10 : -9));
    pen.fillText(text, x, y + (isLower ? 10 : -9));
  }

  drawMarks({ pen, colour, floor, yOf }) {
    pen.fillStyle = colour("chosen");
    if (this.chosen >= this.first && this.chosen < this.first + this.span) {
      const [x, y] = [this.xOf(this.chosen + 0.5), yOf(valueOf(this.series, this.chosen)) - 2];
      pen.beginPath();
      [[x, y], [x - 6, y - 9], [x + 6, y - 9]].forEach((corner) => pen.lineTo(...corner));
      pen.fill();
    }
    if (this.dragged !== undefined) {
      pen.globalAlpha = 0.15;
      pen.fillRect(this.pressed, MARGIN.top, this.dragged - this.pressed, floor - MARGIN.top);
    }
  }
}
