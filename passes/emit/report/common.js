// The plan, unpacked from the rows that data.c writes, and what every part of the page uses.
// Text from the plan reaches the page only as text nodes, through `element` and `textContent`.
"use strict";

const byId = (id) => document.getElementById(id);

// Times become seconds, and numbers in the catalog become what they stand for.
const plan = (() => {
  const data = JSON.parse(byId("data").textContent);
  const { strings } = data;
  const layouts = data.layouts.map((layout) => ({
    ...layout,
    cuts: layout.cuts.map(([dim, outer, cut]) => ({ dim, outer, ...data.cuts[cut] })),
  }));
  const modules = data.modules.map(([path, className, compute]) => ({
    path, className: strings[className] ?? "", compute: compute / 1e9,
  }));
  const tensors = data.tensors.map(([names, role, placement, layout, of]) => ({
    names, role: strings[role], placement: strings[placement], layout: layouts[layout], of,
  }));
  for (const tensor of tensors) {
    const isOfArgument = tensor.role === "gradient" || tensor.role === "update";
    tensor.of = isOfArgument ? tensors[tensor.of] : undefined;
    tensor.title = tensor.of ? `${tensor.role} of ${tensor.of.names[0]}` : tensor.names[0];
  }
  return {
    ...data,
    modules,
    tensors,
    rankCount: data.axes.reduce((count, [, size]) => count * size, 1),
    kinds: data.kinds.map(([name, label, bytes]) => ({ name, label, bytes })),
    axes: data.axes.map(([name, size, strategy, launches, time]) => ({
      name, size, strategy, launches, seconds: time / 1e9,
    })),
    baselines: data.baselines.map(([name, step, bytes]) => ({ name, seconds: step / 1e9, bytes })),
    memory: data.memory.map(([start, ...bytes]) => ({ start: start / 1e9, bytes })),
    compute: data.compute.map(([start, duration, module, backward]) => ({
      start: start / 1e9, duration: duration / 1e9, module: modules[module], backward,
    })),
    collectives: data.collectives.map(
      ([kind, axes, bytes, members, network, backward, start, duration, exposed, module, op,
        source, tensor, from, to, runs]) => ({
        kind: strings[kind], axes: strings[axes], bytes, members, network, backward,
        start: start / 1e9, duration: duration / 1e9, exposed: exposed / 1e9,
        module: modules[module], op: strings[op], source: strings[source] ?? "",
        tensor: tensors[tensor], from: layouts[from], to: layouts[to], runs,
      })),
  };
})();

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

const span = (className, ...children) => element("span", { className }, ...children);
const sum = (items, value = (item) => item) => items.reduce((total, x) => total + value(x), 0);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const moduleName = (module) => module.path || "(top level)";

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return [...groups.values()];
}

function formatSeconds(seconds, digits = 3) {
  const units = [["s", 1], ["ms", 1e-3], ["µs", 1e-6], ["ns", 1e-9]];
  const [unit, size] = units.find(([, least]) => seconds >= least) ?? units[seconds > 0 ? 3 : 0];
  return `${Number((seconds / size).toPrecision(digits))}\u00a0${unit}`;
}

function formatBytes(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = clamp(Math.floor(Math.log2(bytes) / 10), 0, units.length - 1);
  return `${Number((bytes / 1024 ** power).toFixed(1))}\u00a0${units[power]}`;
}

// Writes [0, 1, 2, 5] as "{0..2,5}".
function formatNumbers(numbers) {
  const sorted = [...new Set(numbers)].sort((a, b) => a - b);
  const runs = [];
  for (const number of sorted) {
    if (runs.at(-1)?.[1] === number - 1) runs.at(-1)[1] = number;
    else runs.push([number, number]);
  }
  const text = runs.map(([first, last]) => (first === last ? first : `${first}..${last}`)).join();
  return sorted.length > 1 ? `{${text}}` : text;
}

function swatch(series) {
  const node = span("swatch");
  node.style.background = `var(--${series})`;
  return node;
}

const legendItem = (series, text) => element("li", {}, swatch(series), text);

// Sizes a canvas for the screen and clears it. Coordinates are then in CSS pixels.
function beginDrawing(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "11px system-ui, sans-serif";
  context.textBaseline = "middle";
  const style = getComputedStyle(canvas);
  const colour = (name) => style.getPropertyValue(`--${name}`);
  const label = (text, x, y, align, series = "muted") => {
    context.textAlign = align;
    context.fillStyle = colour(series);
    context.fillText(text, x, y);
  };
  return { context, width, height, colour, label };
}

// Draws now, and again when the canvas changes size or the page changes between light and dark.
function keepDrawn(canvas, draw) {
  new ResizeObserver(draw).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
}
