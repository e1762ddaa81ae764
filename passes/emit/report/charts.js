// Memory over the step and the timeline below it, which share one range of time.
const charts = (() => {
  const LEFT = 66, RIGHT = 4, LANE = 24, RULER = 20; // pixels
  const memoryChart = byId("memory-chart"), timeline = byId("timeline");
  const whole = Math.max(plan.stepSeconds, plan.memory.at(-1)?.start ?? 0) || 1e-9;
  let start = 0, length = whole; // of the range in view
  let marked = null; // a collective
  let drag = null; // the two ends of a range being chosen, in pixels

  const describeCompute = ({ module, backward, duration }) =>
    `${moduleName(module)}, ${backward ? "backward" : "forward"}: ${formatSeconds(duration)}`;
  const describeCollective = (c) =>
    `${c.kind} on ${c.axes} for ${c.tensor?.title ?? moduleName(c.module)}: ` +
    `${formatBytes(c.bytes)} in ${formatSeconds(c.duration)}, ${formatSeconds(c.exposed)} exposed`;

  // A wait ends when its collective does.
  const stalls = plan.collectives
    .filter((c) => c.exposed > 0)
    .map((c) => ({ start: c.start + c.duration - c.exposed, duration: c.exposed, cause: c }));
  const links = (name, network) => ({
    name, intervals: plan.collectives.filter((c) => c.network === network),
    series: (c) => c.kind, describe: describeCollective,
  });
  const lanes = [
    {
      name: "compute", intervals: plan.compute,
      series: (s) => (s.backward ? "backward" : "forward"), describe: describeCompute,
    },
    {
      name: "waiting", intervals: stalls,
      series: () => "exposed", describe: (s) => `Waiting for ${describeCollective(s.cause)}`,
    },
    links("in node", 0),
    links("network", 1),
  ].filter((lane) => lane.intervals.length > 0);

  const plotWidth = () => Math.max(timeline.clientWidth - LEFT - RIGHT, 1);
  const xOf = (time, width) => LEFT + ((time - start) / length) * width;
  const timeOf = (x) => start + clamp((x - LEFT) / plotWidth(), 0, 1) * length;

  // The largest of 1, 2 or 5 times a power of ten that is at most `most`.
  function roundStep(most) {
    const power = 10 ** Math.floor(Math.log10(most));
    return power * ([5, 2].find((factor) => factor * power <= most) ?? 1);
  }

  // The fullest sample under each column of pixels, so that no peak is lost.
  function memoryColumns(width) {
    const columns = [];
    plan.memory.forEach((sample, i) => {
      const first = Math.floor(xOf(sample.start, width) - LEFT);
      const last = Math.floor(xOf(plan.memory[i + 1]?.start ?? whole, width) - LEFT);
      for (let x = Math.max(Math.min(first, width - 1), 0); x <= Math.min(last, width - 1); x++) {
        if (first > width) break;
        if (!columns[x] || sum(sample.bytes) > sum(columns[x])) columns[x] = sample.bytes;
      }
    });
    return columns;
  }

  function drawDrag({ context, height, colour }) {
    if (!drag) return;
    context.globalAlpha = 0.25;
    context.fillStyle = colour("link");
    context.fillRect(drag[0], 0, drag[1] - drag[0], height);
  }

  function drawMemory() {
    const drawing = beginDrawing(memoryChart), width = plotWidth();
    const { context, height, colour, label } = drawing;
    // A limit far above the peak would flatten the curve.
    const showsLimit = plan.limitBytes <= 5 * plan.peakBytes;
    const top = Math.max(plan.peakBytes, showsLimit ? plan.limitBytes : 1);
    const yOf = (bytes) => height - 7 - (bytes / top) * (height - 25);
    const unit = 1024 ** Math.floor(Math.log2(top) / 10);
    for (let bytes = 0; bytes <= top; bytes += Math.ceil(roundStep(top / unit / 3) * unit)) {
      label(formatBytes(bytes), LEFT - 6, yOf(bytes), "right");
      context.fillStyle = colour("line");
      context.fillRect(LEFT, Math.round(yOf(bytes)), width, 1);
    }
    // Each layer is drawn from the ground up, over those that stack above it.
    const columns = memoryColumns(width);
    for (let layer = stack.length - 1; layer >= 0; layer--) {
      context.beginPath();
      context.moveTo(LEFT, yOf(0));
      columns.forEach((bytes, x) => {
        const y = yOf(sum(stack.slice(0, layer + 1), (kind) => bytes[kind]));
        context.lineTo(LEFT + x, y);
        context.lineTo(LEFT + x + 1, y);
      });
      context.lineTo(LEFT + width, yOf(0));
      context.fillStyle = colour(plan.kinds[stack[layer]].name);
      context.fill();
    }
    const limit = `limit ${formatBytes(plan.limitBytes)}`;
    if (showsLimit) {
      context.fillStyle = colour("alert");
      context.fillRect(LEFT, Math.round(yOf(plan.limitBytes)) - 1, width, 2);
      label(limit, LEFT + width, yOf(plan.limitBytes) - 9, "right", "alert");
    } else {
      label(`${limit} is far above this chart`, LEFT + width, 7, "right");
    }
    drawDrag(drawing);
  }

  // Each column of pixels is shared out by the time that each series takes in it, so that intervals
  // thinner than a pixel show their true weight.
  function drawLane({ context, colour }, lane, y, width) {
    const shares = new Map();
    for (const item of lane.intervals) {
      const from = Math.max(xOf(item.start, width) - LEFT, 0);
      const to = Math.min(xOf(item.start + item.duration, width) - LEFT, width);
      const series = lane.series(item);
      if (!shares.has(series)) shares.set(series, new Float32Array(width));
      // Wide intervals leave a line between them.
      const end = to - from > 4 ? to - 1 : to;
      for (let x = Math.floor(from); x < end; x++) {
        shares.get(series)[x] += Math.min(end, x + 1) - Math.max(from, x);
      }
    }
    context.fillStyle = colour("page");
    context.fillRect(LEFT, y, width, LANE - 4);
    const floors = new Float32Array(width).fill(y + LANE - 4);
    for (const [series, columns] of shares) {
      context.fillStyle = colour(series);
      columns.forEach((share, x) => {
        floors[x] -= share * (LANE - 4);
        if (share > 0) context.fillRect(LEFT + x, floors[x], 1, share * (LANE - 4));
      });
    }
  }

  function drawTimeline() {
    const drawing = beginDrawing(timeline), width = plotWidth();
    const { context, height, colour, label } = drawing;
    lanes.forEach((lane, row) => {
      label(lane.name, LEFT - 6, row * LANE + LANE / 2, "right");
      drawLane(drawing, lane, row * LANE + 2, width);
      if (!lane.intervals.includes(marked)) return;
      const from = Math.max(xOf(marked.start, width), LEFT);
      const to = Math.min(xOf(marked.start + marked.duration, width), LEFT + width);
      context.strokeStyle = colour("text");
      context.lineWidth = 2;
      if (from <= to) context.strokeRect(from, row * LANE + 1, to - from, LANE - 2);
    });
    const step = roundStep((length * 200) / width);
    const digits = clamp(Math.ceil(Math.log10((start + length) / step)) + 1, 2, 12);
    for (let tick = Math.ceil(start / step); tick * step <= start + length; tick++) {
      const x = xOf(tick * step, width);
      label(formatSeconds(tick * step, digits), x, height - 7, x > LEFT + width - 30 ? "right" : "center");
      context.fillRect(Math.round(x), height - RULER, 1, 4);
    }
    drawDrag(drawing);
  }

  function draw() {
    drawMemory();
    drawTimeline();
  }

  function zoom(middle, newLength) {
    length = clamp(newLength, Math.min(whole, 1e-8), whole);
    start = clamp(middle - length / 2, 0, whole - length);
    byId("range").textContent = `${formatSeconds(length)} from ${formatSeconds(start)}`;
    byId("zoom-out").disabled = byId("zoom-reset").disabled = length === whole;
    byId("pan-left").disabled = start === 0;
    byId("pan-right").disabled = start === whole - length;
    draw();
  }

  function readMemory({ offsetX }) {
    const bytes = memoryColumns(plotWidth())[clamp(Math.floor(offsetX - LEFT), 0, plotWidth() - 1)];
    if (!bytes) return "Nothing runs here.";
    const parts = stack.map((kind) => `${plan.kinds[kind].label} ${formatBytes(bytes[kind])}`);
    return `At ${formatSeconds(timeOf(offsetX))}, ${formatBytes(sum(bytes))} is live: ${parts.join(", ")}`;
  }

  function readTimeline({ offsetX, offsetY }) {
    const lane = lanes[Math.floor(offsetY / LANE)], time = timeOf(offsetX);
    const distance = (s) => Math.max(s.start - time, time - s.start - s.duration, 0);
    const nearest = lane?.intervals.reduce((best, s) => (distance(s) < distance(best) ? s : best));
    const near = nearest && distance(nearest) <= (3 * length) / plotWidth();
    return near ? lane.describe(nearest) : `At ${formatSeconds(time)}: idle`;
  }

  function listen(canvas, read) {
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      drag = [event.offsetX, event.offsetX];
      byId("readout").textContent = read(event);
    };
    canvas.onpointermove = (event) => {
      byId("readout").textContent = read(event);
      if (!drag) return;
      drag[1] = event.offsetX;
      draw();
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => {
      const chosen = event.type === "pointerup" && drag && Math.abs(drag[1] - drag[0]) > 5;
      const [from, to] = (drag ?? []).map(timeOf);
      drag = null;
      if (chosen && from !== to) zoom((from + to) / 2, Math.abs(to - from));
      else draw();
    };
  }

  // The kinds that occur, with those that never change at the bottom.
  const varies = (kind) => plan.memory.some(({ bytes }) => bytes[kind] !== plan.memory[0].bytes[kind]);
  const stack = [...plan.kinds.keys()]
    .filter((kind) => plan.memory.some(({ bytes }) => bytes[kind] > 0))
    .sort((a, b) => varies(a) - varies(b));
  byId("memory-legend").append(...stack.map((k) => legendItem(plan.kinds[k].name, plan.kinds[k].label)));
  const series = new Set(lanes.flatMap((lane) => lane.intervals.map(lane.series)));
  byId("timeline-legend").append(...[...series].map((name) => legendItem(name, name)));
  memoryChart.ariaLabel =
    `Memory over the step. It peaks at ${formatBytes(plan.peakBytes)}, ` +
    `and the limit is ${formatBytes(plan.limitBytes)}.`;
  timeline.style.height = `${lanes.length * LANE + RULER}px`;

  byId("zoom-in").onclick = () => zoom(start + length / 2, length / 3);
  byId("zoom-out").onclick = () => zoom(start + length / 2, length * 3);
  byId("zoom-reset").onclick = () => zoom(0, whole);
  byId("pan-left").onclick = () => zoom(start, length);
  byId("pan-right").onclick = () => zoom(start + length, length);
  listen(memoryChart, readMemory);
  listen(timeline, readTimeline);
  keepDrawn(timeline, draw);
  zoom(0, whole);

  return {
    show(collective) {
      marked = collective;
      zoom(collective.start + collective.duration / 2, collective.duration * 12);
      byId("readout").textContent = describeCollective(collective);
      byId("step").scrollIntoView();
      byId("zoom-reset").focus({ preventScroll: true });
    },
  };
})();
