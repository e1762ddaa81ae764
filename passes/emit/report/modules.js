// The tree of modules and their tensors. Numbered siblings that are placed alike fold into one row.
const moduleTree = (() => {
  const OPEN_ROWS = 60; // the tree opens level by level while it has fewer rows than this
  const MAX_DEPTH = 64; // the rest of a longer path is one name

  const newNode = (name) => ({ name, className: "", compute: 0, exposed: 0, children: new Map(), leaves: [] });
  const root = newNode("");

  // The nodes from the root down to the module at `parts`, made on demand.
  function trail(parts) {
    const nodes = [root];
    const names = parts.length > MAX_DEPTH ? [...parts.slice(0, MAX_DEPTH), parts.slice(MAX_DEPTH).join(".")] : parts;
    for (const name of names) {
      const { children } = nodes.at(-1);
      if (!children.has(name)) children.set(name, newNode(name));
      nodes.push(children.get(name));
    }
    return nodes;
  }

  const trailOf = ({ path }) => trail(path ? path.split(".") : []);
  for (const module of plan.modules) {
    const nodes = trailOf(module);
    nodes.at(-1).className = module.className;
    for (const node of nodes) node.compute += module.compute;
  }
  for (const { module, exposed, runs } of plan.collectives) {
    for (const node of trailOf(module)) node.exposed += exposed * runs;
  }
  // A gradient that lies as its parameter does needs no row.
  for (const tensor of plan.tensors.filter(({ of, layout }) => of?.layout !== layout)) {
    for (const path of (tensor.of ?? tensor).names) {
      const parts = path.split("."), name = parts.pop();
      trail(parts).at(-1).leaves.push({ name, path, tensor });
    }
  }

  // Returns a copy with just what matches, or null. In a copy, `form` is the same for nodes that
  // differ only in their own name, and `groups` holds the children, folded.
  function filter(node, path, matches, forms) {
    const all = node !== root && (matches(path) || matches(node.className));
    const test = all ? () => true : matches;
    const leaves = node.leaves.filter((leaf) => test(leaf.path) || test(leaf.tensor.placement));
    const children = [...node.children.values()]
      .map((child) => filter(child, path ? `${path}.${child.name}` : child.name, test, forms))
      .filter(Boolean);
    if (!all && node !== root && leaves.length + children.length === 0) return null;
    const key = JSON.stringify([
      node.className,
      leaves.map(({ name, tensor }) => [name, tensor.role, tensor.placement, tensor.layout.shape]),
      children.map(({ name, form }) => [name, form]),
    ]);
    if (!forms.has(key)) forms.set(key, forms.size);
    const groups = groupBy(children, (child) => (/^(0|[1-9]\d{0,8})$/.test(child.name) ? child.form : child));
    const tensorCount = leaves.length + sum(children, (child) => child.tensorCount);
    return { ...node, leaves, groups, tensorCount, form: forms.get(key) };
  }

  // Opens the nodes above the first level that would make too many rows.
  function openDepth(top) {
    let depth = 0, rows = 0;
    for (let level = [top]; level.length > 0; depth++) {
      rows += sum(level, (node) => node.groups.length + node.leaves.length);
      if (rows > OPEN_ROWS) break;
      level = level.flatMap((node) => node.groups.map(([first]) => first));
    }
    return depth;
  }

  let chosen = null; // a leaf

  function choose(leaf) {
    const { tensor, path } = leaf;
    const tied = (tensor.of ?? tensor).names.filter((name) => name !== path);
    const title = `${tensor.of ? `${tensor.role} of ` : ""}${path}${tied.length ? `, tied to ${tied.join(", ")}` : ""}`;
    tensorView.show(title, tensor);
    unmark();
    chosen = leaf;
  }

  function unmark() {
    chosen = null;
    byId("tree").querySelector("[aria-current]")?.removeAttribute("aria-current");
  }

  function leafRow(leaf, prefix = "") {
    const { role, layout, placement } = leaf.tensor;
    const button = element("button", { className: "link name" }, prefix + leaf.name || '""');
    if (leaf === chosen) button.ariaCurrent = "true";
    button.onclick = () => {
      choose(leaf);
      button.ariaCurrent = "true";
      tensorView.reveal();
    };
    const type = `${role === "parameter" ? "" : `${role} `}[${layout.shape.join(", ")}]`;
    return element("li", { className: "leaf" }, button, span("note", type), element("code", {}, placement));
  }

  // `nodes` are alike, and the first stands for them all. The times of a row are of them all.
  function rowsOf(nodes, depth) {
    const [node] = nodes;
    const groups = node.groups.map((group, i) => ({
      name: group.length > 1 ? formatNumbers(group.map(({ name }) => Number(name))) : group[0].name,
      members: nodes.flatMap((other) => other.groups[i]),
    }));
    return [
      ...node.leaves.map((leaf) => leafRow(leaf)),
      ...groups.map(({ name, members }) => moduleRow(name, members, depth - 1)),
    ];
  }

  function moduleRow(name, nodes, depth) {
    const [node] = nodes, exposed = sum(nodes, (n) => n.exposed), compute = sum(nodes, (n) => n.compute);
    const times = [compute > 0 && formatSeconds(compute), exposed > 0 && `${formatSeconds(exposed)} exposed`];
    const parts = [
      span("name", name), " ", span("note", node.className.split(".").at(-1)),
      span("note aside", times.filter(Boolean).join(" + ")),
    ];
    if (node.groups.length + node.leaves.length === 0) return element("li", { className: "bare" }, ...parts);
    const list = element("ul", {});
    const details = element("details", { open: depth > 0 }, element("summary", {}, ...parts), list);
    // Rows are made when they are first seen.
    details.ontoggle = () => list.firstChild || list.append(...rowsOf(nodes, Math.max(depth, 1)));
    if (details.open) details.ontoggle();
    return element("li", {}, details);
  }

  // Text in which "{0..3,7}" and "{q,k}" stand for each of their members, as a regular expression.
  function toPattern(text) {
    const quote = (plain) => plain.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    const members = (item) => {
      const [, first, last] = /^(\d{1,4})\.\.(\d{1,4})$/.exec(item) ?? [];
      if (!first) return quote(item);
      return Array.from({ length: last - first + 1 }, (_, i) => `${Number(first) + i}(?!\\d)`);
    };
    const set = (inside) => `(?:${[quote(`{${inside}}`), ...inside.split(",").flatMap(members)].join("|")})`;
    return new RegExp(text.split(/\{([^{}]+)\}/).map((part, i) => (i % 2 ? set(part) : quote(part))).join(""), "gi");
  }

  function render() {
    const pieces = byId("search").value.trim().split("*").map(toPattern);
    const matches = (text) => {
      let at = 0;
      return pieces.every((piece) => {
        piece.lastIndex = at;
        const found = piece.test(text);
        at = piece.lastIndex;
        return found;
      });
    };
    const top = filter(root, "", matches, new Map());
    byId("tree").replaceChildren(...rowsOf([top], openDepth(top)));
    const order = plan.axes.map(({ name }) => name).join();
    byId("tree-note").textContent = byId("tree").firstChild
      ? `${counted(top.tensorCount, "tensor")}, placed on ${order}, with an entry for each axis.`
      : "Nothing matches. In a search, * stands for any text.";
  }

  // The page opens on the largest of the parameters that are cut along the most dimensions.
  const allLeaves = (node) => [...node.leaves, ...[...node.children.values()].flatMap(allLeaves)];
  const interest = ({ tensor: { layout, role } }) =>
    (role === "parameter" ? 100 : 0) + new Set(layout.cuts.map(({ dim }) => dim)).size + Math.log2(layout.bytes + 1) / 64;
  const leaves = allLeaves(root);
  byId("tensor").hidden = leaves.length === 0;
  if (leaves.length > 0) choose(leaves.reduce((best, leaf) => (interest(leaf) > interest(best) ? leaf : best)));
  byId("search").oninput = render;
  render();
  return { unmark };
})();
