// The model as a tree: modules, their operators, and those operators' kernels.

/** @import { Model } from "ranktape/report/contents.js" */

const LEAST_OPENED = 0.05;
// As a user names a range. Autograd's nodes, such as `MulBackward0`, do not match.
const AROUND_BACKWARD = /(?<![a-z])(backward|bwd)(?![a-z])[^/]*\/$/i;
const SUMMED = /** @type {const} */ ([
  "calls",
  "ns",
  "backward_ns",
  "tensor_ns",
  "cpu_ns",
  "flops",
  "counted_ns",
]);

/**
 * @typedef {Record<(typeof SUMMED)[number], number>} Sums
 * @typedef {Sums & {kind: "module" | "repeats" | "operator" | "kernel", name: string, depth: number,
 *   children: Branch[]}} Branch
 */

/** @param {Branch["kind"]} kind @param {string} name @param {Partial<Sums>} sums @returns {Branch} */
function branch(kind, name, sums = {}) {
  const own = /** @type {Sums} */ (Object.fromEntries(SUMMED.map((key) => [key, sums[key] ?? 0])));
  return { ...own, kind, name, depth: 0, children: [] };
}

/** Its root has the totals. @param {Model} model */
export function growTree(model) {
  const root = branch("module", "");
  /** @type {Map<string, Branch>} */
  const modules = new Map();
  const emptied = emptiedRanges(model);
  const operators = model.operators.map((row) => {
    const line = [root];
    let path = "";
    for (const name of row.path.split("/").filter(Boolean)) {
      path += `/${name}`;
      if (emptied.has(`${path}/`)) continue;
      let module = modules.get(path);
      if (!module) {
        module = branch("module", name);
        modules.set(path, module);
        line[line.length - 1].children.push(module);
      }
      line.push(module);
    }
    for (const module of line) for (const key of SUMMED) module[key] += row[key];
    const operator = branch(row.is_unlinked ? "kernel" : "operator", row.name, row);
    line[line.length - 1].children.push(operator);
    return operator;
  });
  for (const kernel of model.kernels) {
    const parent = operators[kernel.operator];
    if (parent.kind === "operator") parent.children.push(branch("kernel", kernel.name, kernel));
  }
  for (const module of [root, ...modules.values()]) gatherRepeats(module);
  for (const child of root.children) settle(child, 0);
  return root;
}

/**
 * The paths of the ranges around the backward pass. Its operators count under their forward
 * modules, so such a range keeps only scraps, and its row would pass for the whole pass.
 * @param {Model} model
 */
function emptiedRanges({ operators }) {
  /** @param {Model["operators"]} rows */
  const backward = (rows) => rows.reduce((sum, row) => sum + row.backward_ns, 0);
  const named = operators.filter((row) => AROUND_BACKWARD.test(row.path));
  const emptied = [...Map.groupBy(named, (row) => row.path)].filter(
    ([, own]) =>
      own.every((row) => row.ns === row.backward_ns) && 2 * backward(own) < backward(operators),
  );
  return new Set(emptied.map(([path]) => path));
}

/** `add`, `add[2]` and `add[3]` go under one row. @param {Branch} module */
function gatherRepeats(module) {
  /** @type {Map<string, Branch[]>} */
  const alike = new Map();
  for (const node of module.children.filter((child) => child.kind !== "module")) {
    const stem = node.name.replace(/\[\d+\+?\]$/, "");
    alike.set(stem, [...(alike.get(stem) ?? []), node]);
  }
  const gathered = [...alike].map(([stem, children]) => {
    if (children.length === 1) return children[0];
    const repeats = { ...branch("repeats", stem), children };
    for (const node of children) for (const key of SUMMED) repeats[key] += node[key];
    return repeats;
  });
  module.children = [...module.children.filter((node) => node.kind === "module"), ...gathered];
}

/** A module that holds only one other shares its row. @param {Branch} node @param {number} depth */
function settle(node, depth) {
  while (node.children.length === 1 && node.children[0].kind === "module") {
    node.name += `/${node.children[0].name}`;
    node.children = node.children[0].children;
  }
  node.depth = depth;
  for (const child of node.children) settle(child, depth + 1);
}

/** The branches to open at first: the longest, while there is room. @param {Branch} root @param {number} rows */
export function longestBranches(root, rows) {
  /** @type {Set<Branch>} */
  const open = new Set();
  /** @param {Branch[]} all */
  const large = (all) => all.filter((node) => node.ns > LEAST_OPENED * root.ns);
  const shown = [...root.children];
  for (;;) {
    const closed = large(shown).filter((node) => node.children.length && !open.has(node));
    const [longest] = closed.toSorted((a, b) => b.ns - a.ns);
    if (!longest) return open;
    // The short rows at the top level come last, so they take nobody's room.
    const taken = shown.filter((node) => node.depth > 0).length + large(root.children).length;
    const hidesOthers = large(shown).some((node) => node !== longest && !open.has(node));
    if (hidesOthers && taken + longest.children.length > rows) return open;
    open.add(longest);
    shown.push(...longest.children);
  }
}

/**
 * The branches that match, all that is in them, and the way to them.
 * @param {Branch} root @param {string} wanted In lower case.
 */
export function findBranches(root, wanted) {
  /** @type {{kept: Set<Branch>, open: Set<Branch>, hits: number}} */
  const found = { kept: new Set(), open: new Set(), hits: 0 };
  /** @param {Branch} node @param {boolean} isInMatch @returns {boolean} */
  const visit = (node, isInMatch) => {
    const matches = node.name.toLowerCase().includes(wanted);
    const leads = node.children.filter((child) => visit(child, isInMatch || matches)).length > 0;
    if (matches) found.hits++;
    if (leads && !matches) found.open.add(node);
    if (leads || matches || isInMatch) found.kept.add(node);
    return leads || matches;
  };
  for (const child of root.children) visit(child, false);
  return found;
}
