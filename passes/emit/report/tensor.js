// How one tensor lies on the mesh: the tensor coloured by shard, beside the ranks in the same
// colours. catalog.c describes the cuts that this reads.
const tensorView = (() => {
  const MAX_RANKS = 1 << 14; // that are drawn
  const LEFT = 52, TOP = 18, MAX_CELL = 56; // pixels, for the labels and for a rank
  const tensorPicture = byId("tensor-picture"), meshPicture = byId("mesh-picture");
  let sides = []; // one layout, or those before and after a collective
  let layout = null;
  let rank = 0;

  function coordinatesOf(number, axes = plan.axes) {
    const coordinates = [];
    for (let axis = axes.length - 1; axis >= 0; axis--) {
      coordinates[axis] = number % axes[axis].size;
      number = Math.floor(number / axes[axis].size);
    }
    return coordinates;
  }

  const rankOf = (coordinates) => plan.axes.reduce((r, { size }, i) => r * size + coordinates[i], 0);
  const partOf = (cut, coordinates) =>
    cut.axes.reduce((part, axis) => part * plan.axes[axis].size + coordinates[axis], 0);
  const innerOf = (cut) => layout.shape[cut.dim] / cut.outer / cut.size;
  const cutsOf = (dim) => layout.cuts.filter((cut) => cut.dim === dim);
  const entryOf = (axis) => layout.placement.split(",")[axis];

  function localShape(coordinates) {
    const shape = [...layout.shape];
    for (const cut of layout.cuts) {
      shape[cut.dim] = (shape[cut.dim] / cut.size) * cut.parts[partOf(cut, coordinates)][1];
    }
    return shape;
  }

  const holdsNothing = (coordinates) => localShape(coordinates).includes(0);
  const shardOf = (coordinates) =>
    layout.cuts.reduce((shard, cut) => shard * cut.parts.length + partOf(cut, coordinates), 0);
  // The golden angle keeps neighbouring shards apart in hue.
  const shardColour = (shard) => `hsl(${(210 + shard * 137.508) % 360} 52% ${shard % 2 ? 66 : 56}%)`;

  // Changes the coordinates on the axes that cut `dim` to those of a rank that holds `index`.
  function moveToIndex(coordinates, dim, index) {
    for (const cut of cutsOf(dim)) {
      const digit = Math.floor(index / innerOf(cut)) % cut.size;
      const part = cut.parts.findIndex(([offset, size]) => offset <= digit && digit < offset + size);
      coordinatesOf(part, cut.axes.map((axis) => plan.axes[axis]))
        .forEach((coordinate, i) => (coordinates[cut.axes[i]] = coordinate));
    }
    return coordinates;
  }

  // The dimensions to draw as rows and columns: the sharded ones first, then the last ones.
  function drawnDims() {
    const dims = [...layout.shape.keys()].reverse();
    dims.sort((a, b) => Math.sign(cutsOf(b).length) - Math.sign(cutsOf(a).length));
    const drawn = dims.slice(0, 2).sort((a, b) => a - b);
    return [drawn.at(-2), drawn.at(-1)];
  }

  const indexAt = (dim, share) => Math.floor(clamp(share, 0, 1 - 1e-9) * (layout.shape[dim] ?? 1));

  // Splits `pixels` along `dim` into runs that lie in one shard. However thin the chosen rank's
  // shard is, it gets a pixel.
  function runsAlong(dim, pixels) {
    const runs = [], coordinates = coordinatesOf(rank);
    const first = sum(cutsOf(dim), (cut) => cut.parts[partOf(cut, coordinates)][0] * innerOf(cut));
    const firstPixel = holdsNothing(coordinates) ? -1 : Math.ceil((first / layout.shape[dim]) * (pixels - 1));
    for (let pixel = 0; pixel < pixels; pixel++) {
      const index = pixel === firstPixel ? first : indexAt(dim, (pixel + 0.5) / pixels);
      const holder = rankOf(moveToIndex(coordinatesOf(rank), dim, index));
      if (runs.at(-1)?.holder === holder) runs.at(-1).length++;
      else runs.push({ start: pixel, length: 1, index, holder });
    }
    return runs;
  }

  function outline({ context, colour }, ...box) {
    for (const [name, width] of [["card", 4], ["text", 2]]) {
      context.strokeStyle = colour(name);
      context.lineWidth = width;
      context.strokeRect(...box);
    }
  }

  const plotSize = (canvas) => [canvas.clientWidth - LEFT - 3, canvas.clientHeight - TOP - 3];

  function drawTensor() {
    const drawing = beginDrawing(tensorPicture), { context, label } = drawing;
    const [width, height] = plotSize(tensorPicture), [rowDim, columnDim] = drawnDims();
    const columns = runsAlong(columnDim, width), chosen = [];
    for (const row of runsAlong(rowDim, height)) {
      for (const column of columns) {
        const holder = moveToIndex(coordinatesOf(row.holder), columnDim, column.index);
        const box = [LEFT + column.start, TOP + row.start, column.length, row.length];
        context.fillStyle = shardColour(shardOf(holder));
        context.fillRect(box[0], box[1], box[2] - (box[2] > 3), box[3] - (box[3] > 3));
        if (rankOf(holder) === rank && !holdsNothing(holder)) chosen.push(box);
      }
    }
    for (const box of chosen) outline(drawing, ...box);
    if (columnDim !== undefined) {
      label("0", LEFT, 8, "left");
      label(`dim ${columnDim}`, LEFT + width / 2, 8, "center");
      label(layout.shape[columnDim], LEFT + width, 8, "right");
    }
    if (rowDim !== undefined) {
      label("0", LEFT - 5, TOP + 6, "right");
      label(`dim ${rowDim}`, LEFT - 5, TOP + height / 2, "right");
      label(layout.shape[rowDim], LEFT - 5, TOP + height - 6, "right");
    }
    const hasMore = layout.cuts.some(({ dim }) => dim !== rowDim && dim !== columnDim);
    byId("tensor-caption").textContent =
      `The tensor by shard, not to scale${hasMore ? ", within this rank's part of the other dimensions" : ""}.`;
  }

  // The outer axes make the rows and the inner ones the columns, as near to a square as can be.
  const grid = (() => {
    let split = 0, rows = 1;
    const skew = (count) => Math.abs(Math.log((count * count) / plan.rankCount));
    while (split < plan.axes.length - 1 && skew(rows * plan.axes[split].size) <= skew(rows)) {
      rows *= plan.axes[split++].size;
    }
    const names = (axes) => axes.map(({ name }) => name).join(" × ");
    // One long axis wraps.
    const wraps = rows === 1 && plan.rankCount > 16;
    const columns = wraps ? 2 ** Math.ceil(Math.log2(plan.rankCount) / 2) : plan.rankCount / rows;
    return {
      columns, rows: Math.ceil(plan.rankCount / columns),
      rowName: names(plan.axes.slice(0, split)),
      columnName: names(plan.axes.slice(split)) + (wraps ? ", row after row" : ""),
    };
  })();

  function cellSize() {
    const [width, height] = plotSize(meshPicture);
    return [Math.min(width / grid.columns, MAX_CELL), height / grid.rows];
  }

  function drawMesh() {
    const drawing = beginDrawing(meshPicture), { context, colour, label } = drawing;
    const [width, height] = cellSize(), gap = Math.min(width, height) > 4 ? 1 : 0;
    const corner = (r) => [LEFT + (r % grid.columns) * width, TOP + Math.floor(r / grid.columns) * height];
    let anyEmpty = false;
    context.textAlign = "center";
    for (let r = 0; r < plan.rankCount; r++) {
      const coordinates = coordinatesOf(r), [x, y] = corner(r), empty = holdsNothing(coordinates);
      anyEmpty ||= empty;
      context.fillStyle = empty ? colour("line") : shardColour(shardOf(coordinates));
      context.fillRect(x, y, width - gap, height - gap);
      context.fillStyle = empty ? colour("text") : "#000";
      if (width > 8 * `${plan.rankCount}`.length + 4 && height > 13) {
        context.fillText(r, x + width / 2, y + height / 2);
      }
    }
    outline(drawing, ...corner(rank), width - gap, height - gap);
    label(grid.columnName, LEFT + (width * grid.columns) / 2, 8, "center");
    context.rotate(-Math.PI / 2);
    label(grid.rowName, -TOP - (height * grid.rows) / 2, LEFT - 12, "center");
    byId("mesh-caption").textContent =
      `The ranks, in the colour of their shard${anyEmpty ? "; grey ones hold nothing" : ""}. Click to choose one.`;
  }

  // A slice, or slices of the factors of the dimension where the part is not one run.
  function describeDim(dim, coordinates) {
    const factors = [];
    let done = 1;
    for (const cut of cutsOf(dim).sort((a, b) => a.outer - b.outer || a.size - b.size)) {
      const [offset, length] = cut.parts[partOf(cut, coordinates)];
      factors.push({ size: cut.outer / done, offset: 0, length: cut.outer / done });
      factors.push({ size: cut.size, offset, length });
      done = cut.outer * cut.size;
    }
    factors.push({ size: layout.shape[dim] / done, offset: 0, length: layout.shape[dim] / done });
    const runs = factors.reduce((merged, next) => {
      const last = merged.at(-1);
      if (!last || (last.length > 1 && next.length < next.size)) return [...merged, next];
      return [...merged.slice(0, -1), {
        size: last.size * next.size,
        offset: last.offset * next.size + next.offset,
        length: last.length * next.length,
      }];
    }, []);
    const slices = runs.map(({ size, offset, length }) => (length === size ? ":" : `${offset}:${offset + length}`));
    return runs.length > 1 ? `(${slices.join(", ")}) of ${runs.map(({ size }) => size).join("×")}` : slices[0];
  }

  function describeHolding() {
    const coordinates = coordinatesOf(rank);
    const who = `Rank ${rank} (${plan.axes.map(({ name }, i) => `${name}=${coordinates[i]}`).join(", ")})`;
    if (holdsNothing(coordinates)) return `${who} holds nothing.`;
    const shape = localShape(coordinates);
    const bytes = shape.reduce((part, size, dim) => (part / layout.shape[dim]) * size, layout.bytes);
    const slices = layout.shape.map((_, dim) => describeDim(dim, coordinates)).join(", ");
    const what = layout.cuts.length ? `[${slices}]: ${shape.join(" × ")}` : "the whole tensor";
    const term = layout.placement.includes("P(") ? "a partial result for " : "";
    return `${who} holds ${term}${what}, ${formatBytes(bytes)}.`;
  }

  function describeAxis({ name, size }, axis) {
    const cut = layout.cuts.find(({ axes }) => axes.includes(axis));
    const reduction = /^P\((\w+)\)/.exec(entryOf(axis))?.[1];
    const owner = /^O\((\d+)/.exec(entryOf(axis))?.[1];
    let words = "replicates it";
    if (owner) words = `keeps it at coordinate ${owner} alone`;
    else if (reduction) words = `holds partial results, whose ${reduction} is the tensor`;
    else if (cut) {
      const uneven = cut.parts.some(([, length]) => length !== cut.parts[0][1]);
      words = `splits dimension ${cut.dim}${uneven ? " unevenly" : ""}`;
    }
    return element("li", {}, element("strong", {}, `${name}=${size}`), ` ${words}`);
  }

  function draw() {
    if (!layout) return;
    const described = layout.cuts.every(({ parts }) => parts.length > 0);
    const drawable = described && plan.rankCount <= MAX_RANKS && layout.bytes > 0;
    byId("tensor-figures").hidden = !drawable;
    byId("holding").textContent = described ? describeHolding() : "It has too many shards to show.";
    if (!drawable) return;
    drawTensor();
    drawMesh();
  }

  function chooseRank(number) {
    rank = clamp(Math.floor(number) || 0, 0, plan.rankCount - 1);
    draw();
  }

  function chooseSide(side) {
    layout = sides[side].layout;
    byId("tensor-sides").querySelectorAll("input")[side].checked = true;
    byId("tensor-type").textContent =
      `${layout.dtype} [${layout.shape.join(", ")}], ${formatBytes(layout.bytes)}, placed ${sides[side].placement}`;
    byId("tensor-axes").replaceChildren(...plan.axes.map(describeAxis));
    draw();
  }

  meshPicture.onclick = ({ offsetX, offsetY }) => {
    const [width, height] = cellSize();
    const column = Math.floor((offsetX - LEFT) / width), row = Math.floor((offsetY - TOP) / height);
    if (column < 0 || column >= grid.columns || row < 0 || row >= grid.rows) return;
    chooseRank(row * grid.columns + column);
    byId("rank").value = rank;
  };
  tensorPicture.onclick = ({ offsetX, offsetY }) => {
    const [width, height] = plotSize(tensorPicture), [rowDim, columnDim] = drawnDims();
    const holder = coordinatesOf(rank);
    moveToIndex(holder, rowDim, indexAt(rowDim, (offsetY - TOP) / height));
    moveToIndex(holder, columnDim, indexAt(columnDim, (offsetX - LEFT) / width));
    chooseRank(rankOf(holder));
    byId("rank").value = rank;
  };
  meshPicture.style.maxHeight = `${TOP + grid.rows * MAX_CELL}px`;
  byId("rank").max = plan.rankCount - 1;
  byId("rank").oninput = ({ target }) => chooseRank(target.valueAsNumber);
  byId("tensor-sides").onchange = ({ target }) => chooseSide(Number(target.value));
  keepDrawn(tensorPicture, draw);

  return {
    // Takes one {layout, placement}, or two for the sides of a collective.
    show(title, ...newSides) {
      sides = newSides;
      byId("tensor-name").textContent = title;
      byId("tensor-sides").hidden = sides.length < 2;
      chooseSide(0);
    },
    reveal: () => byId("tensor").scrollIntoView({ block: "nearest" }),
  };
})();
