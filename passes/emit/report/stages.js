// The stages of a pipeline, and its timetable with a row for each rank.
(() => {
  if (!plan.stages.length) return;
  byId("stages").hidden = false;
  byId("stage-table").tBodies[0].append(...plan.stages.map(([rank, first, last, time, bytes], i) => {
    const modules = first === last ? first : `${first} to ${last}`;
    const cells = [`${i}`, `${rank}`, modules, formatSeconds(time / 1e9), formatBytes(bytes)];
    return element("tr", {}, ...cells.map((text) => element("td", {}, text)));
  }));

  const canvas = byId("timetable");
  if (!plan.turns.length) return canvas.remove();
  const ROW = 28; // pixels
  const actions = [
    ["copies", "outside the microbatches"], ["forward", "forward"], ["backward", "backward"],
    ["weights", "gradients of weights"], ["bubble", "bubble"],
  ];
  const colours = actions.map(([series]) => getComputedStyle(canvas).getPropertyValue(`--${series}`));
  const scale = canvas.width / plan.turns.reduce((last, [, , end]) => Math.max(last, end), 1);
  canvas.height = ROW * new Set(plan.stages.map(([rank]) => rank)).size;
  const pen = canvas.getContext("2d");
  pen.fillStyle = colours.at(-1);
  for (let top = 0; top < canvas.height; top += ROW) pen.fillRect(0, top, canvas.width, ROW - 4);
  for (const [rank, start, end, action] of plan.turns) {
    pen.fillStyle = colours[action + 1];
    pen.fillRect(start * scale, rank * ROW, (end - start) * scale, ROW - 4);
  }
  byId("timetable-legend").append(...actions.map(([series, name]) => legendItem(series, name)));
})();
