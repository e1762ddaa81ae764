// The table of collectives. Those that do the same job in blocks of different numbers are one row.
(() => {
  const PAGE_ROWS = 8;
  let shownCount = PAGE_ROWS;

  // Splitting on this leaves the numbers at the odd places.
  const NUMBER = /(?<=^|[. ])(0|[1-9]\d{0,8})(?=\.|$)/;
  const pattern = (name) => name.split(NUMBER).filter((_, i) => i % 2 === 0);
  const jobOf = (c) => JSON.stringify([
    c.kind, c.axes, c.backward, c.op, c.members > 1, c.from.shape, c.from.placement, c.to.placement,
    pattern(c.module.path), pattern(c.tensor?.title ?? ""),
  ]);

  function foldNames(names) {
    const split = names.map((name) => name.split(NUMBER));
    return split[0].map((text, i) => (i % 2 ? formatNumbers(split.map((parts) => Number(parts[i]))) : text)).join("");
  }

  function toRow(group) {
    const row = { group };
    for (const key of ["bytes", "duration", "exposed"]) row[key] = sum(group, (c) => c[key] * c.runs);
    return row;
  }

  function numberCell(label, text) {
    const cell = element("td", { className: "number" }, text);
    cell.dataset.label = label;
    return cell;
  }

  function showTensor(c) {
    const what = c.tensor?.title ?? `an activation of ${moduleName(c.module)}`;
    const sides = [c.from, c.to].map((layout) => ({ layout, placement: layout.placement }));
    tensorView.show(`${c.kind} of ${what}`, ...sides);
    moduleTree.unmark();
    tensorView.reveal();
    byId("tensor").focus({ preventScroll: true });
  }

  function renderRow({ group, bytes, duration, exposed }, order) {
    const worst = group.reduce((best, c) => (c[order] > best[order] ? c : best));
    const what = worst.tensor ? foldNames(group.map((c) => c.tensor.title)) : "activation";
    const others = worst.members > 1 ? ` and ${worst.members - 1} more` : "";
    const note = (...parts) => element("div", { className: "note" }, ...parts);
    // The end of a path is enough to recognise it, and the rest shows on hover.
    const shortSource = worst.source.split("/").slice(-2).join("/");
    const source = shortSource && element("span", { title: worst.source }, ` · ${shortSource}`);
    const link = (text, onclick) => element("button", { className: "link", onclick }, text);
    return element("tr", {},
      element("td", {}, swatch(worst.kind), `${worst.kind} on ${worst.axes}`,
        note(`${what} [${worst.from.shape.join(", ")}]${others}`)),
      element("td", {}, span("name", foldNames(group.map((c) => moduleName(c.module)))),
        note(`${worst.op}, ${worst.backward ? "backward" : "forward"}`, source)),
      numberCell("Launches", `${sum(group, (c) => c.runs)}`),
      numberCell("Bytes", formatBytes(bytes)),
      numberCell("Time", formatSeconds(duration)),
      numberCell("Exposed", formatSeconds(exposed)),
      element("td", {}, link("timeline", () => charts.show(worst)), " · ", link("tensor", () => showTensor(worst))));
  }

  function render() {
    const order = byId("collective-order").value;
    const rows = groupBy(plan.collectives, byId("collective-fold").checked ? jobOf : (c) => c).map(toRow);
    rows.sort((a, b) => b[order] - a[order] || b.duration - a.duration);
    const shown = rows.slice(0, shownCount);
    byId("collective-table").tBodies[0].replaceChildren(...shown.map((row) => renderRow(row, order)));
    byId("collective-table").hidden = rows.length === 0;
    byId("collective-more").hidden = shown.length === rows.length;
    byId("collective-note").textContent = rows.length
      ? `Each row sums its launches, and these have ${sum(shown, (row) => row.group.length)} of ${plan.collectives.length}. ` +
        "Exposed time is what compute spends waiting, also while the links finish earlier launches."
      : "This plan needs no communication.";
  }

  byId("collective-order").onchange = byId("collective-fold").onchange = render;
  byId("collective-more").onclick = () => {
    shownCount = Math.min(shownCount * 3, shownCount + 500);
    render();
  };
  render();
})();
