// The cards at the top of the page.
(() => {
  const headline = (figure, rest) =>
    element("p", { className: "headline" }, element("strong", {}, figure), " ", rest);
  const facts = (items) =>
    element("ul", { className: "facts" }, ...items.map((parts) => element("li", {}, ...parts)));

  // A bar of [series, name, value] parts, and its legend.
  function meter(parts, whole, format) {
    const shown = parts.filter(([, , value]) => value > 0);
    const bar = element("div", { className: "meter" });
    for (const [series, , value] of shown) {
      const { style } = bar.appendChild(span(""));
      style.width = `${(100 * value) / whole}%`;
      style.background = `var(--${series})`;
    }
    const items = shown.map(([series, name, size]) => legendItem(series, `${name} ${format(size)}`));
    return [bar, element("ul", { className: "legend" }, ...items)];
  }

  function describeAxis({ name, size, strategy, launches, seconds }) {
    const traffic = `${counted(launches, "collective")}, ${formatSeconds(seconds)}`;
    return [
      element("strong", {}, `${name}=${size}`), ` ${strategy}`,
      launches && element("div", { className: "note" }, traffic),
    ];
  }

  function describeBaseline({ name, seconds, bytes }) {
    if (bytes > plan.limitBytes) {
      return [`Plain ${name} does not fit: it needs ${formatBytes(bytes)}.`];
    }
    const ratio = plan.stepSeconds ? ` (${(seconds / plan.stepSeconds).toFixed(2)}×)` : "";
    return [`Plain ${name} would take ${formatSeconds(seconds)}${ratio} and need ${formatBytes(bytes)}.`];
  }

  const mesh = plan.axes.map(({ name, size }) => `${name}=${size}`).join();
  const className = plan.modules.find(({ path }) => path === "")?.className.split(".").at(-1);
  const name = className || plan.symbol, { file } = plan;
  const model = name && file ? `${name} (${file})` : name || file || "A model";
  document.title = `${model} on ${mesh}: autoshard plan`;
  byId("title").textContent = `${model} on ${counted(plan.rankCount, "rank")} of ${plan.device}`;
  byId("card-mesh").append(facts(plan.axes.map(describeAxis)));
  if (plan.routedAxes) {
    const words = `Tokens travel to their experts on ${plan.routedAxes}. `
      + `Memory allows a rank ${plan.routedPercent}% of an even share.`;
    byId("card-mesh").append(element("p", { className: "note" }, words));
  }

  const copySeconds = plan.stepSeconds - plan.computeSeconds - plan.exposedSeconds
    - plan.optimizerSeconds - plan.bubbleSeconds;
  const timeParts = [
    ["compute", "compute", plan.computeSeconds],
    ["exposed", "exposed communication", plan.exposedSeconds],
    ["bubble", "bubble", plan.bubbleSeconds],
    ["update", "update by the optimizer", plan.optimizerSeconds],
    ["copies", "copies", copySeconds > 1e-3 * plan.stepSeconds ? copySeconds : 0],
  ];
  const mfu = `at an MFU of ${Math.round(100 * plan.mfu)}%`;
  byId("card-time").append(
    headline(formatSeconds(plan.stepSeconds), plan.mfu !== null && mfu),
    ...meter(timeParts, plan.stepSeconds, formatSeconds));
  const notes = [
    plan.microbatches > 1 && `The batch runs as ${plan.microbatches} microbatches, and the timeline shows the first.`,
    plan.recomputedSeconds > 0 && `${formatSeconds(plan.recomputedSeconds)} of compute is recomputation.`,
  ];
  byId("card-time").append(...notes.filter(Boolean).map((words) => element("p", { className: "note" }, words)));

  const over = plan.peakBytes > plan.limitBytes;
  const peak = headline(
    formatBytes(plan.peakBytes), `${over ? "is over the limit of" : "of"} ${formatBytes(plan.limitBytes)}`);
  peak.classList.toggle("over", over);
  const memoryParts = plan.kinds.map(({ name, label, bytes }) => [name, label, bytes]);
  byId("card-memory").append(
    peak, ...meter(memoryParts, Math.max(plan.limitBytes, plan.peakBytes), formatBytes));
  if (plan.mostActivationBytes) {
    const words = `Activations reach ${formatBytes(plan.mostActivationBytes)} at their own peak.`;
    byId("card-memory").append(element("p", { className: "note" }, words));
  }

  const ratio = Math.max(1, plan.stepSeconds / plan.boundSeconds);
  const gap = ratio < 2 ? `${Number((100 * (ratio - 1)).toFixed(2))}% above` : `${Number(ratio.toPrecision(3))}×`;
  const weak = ratio > 1.1 ? ", which is weak here" : "";
  byId("card-search").hidden = !plan.boundSeconds;
  byId("card-search").append(
    headline(gap, `the lower bound of ${formatSeconds(plan.boundSeconds ?? 0)} on any plan's step${weak}`),
    facts(plan.baselines.map(describeBaseline)));

  const unsharded = plan.unshardedOps.map(([name, count]) => `${name} (${count})`).join(", ");
  const warnings = [
    unsharded && `These ops have no sharding rule, so they are replicated: ${unsharded}.`,
    plan.assumedLoops && `Loops whose trips are assumed: ${plan.assumedLoops}.`,
    plan.unsizedValues && `Values of unknown size, which time and memory leave out: ${plan.unsizedValues}.`,
  ].filter(Boolean);
  byId("warning").hidden = !warnings.length;
  byId("warning").textContent = warnings.join(" ");
})();
