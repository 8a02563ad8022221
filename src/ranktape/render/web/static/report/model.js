// The table that drills from module to operator to kernel.
import { button, element } from "ranktape/dom.js";
import { count, numeric, percentage, withMeter } from "ranktape/report/columns.js";
import { nameLabels } from "ranktape/report/names.js";
import { findBranches, growTree, longestBranches } from "ranktape/report/tree.js";
import { Table } from "ranktape/table.js";

/** @import { Model } from "ranktape/report/contents.js" */
/** @import { Branch } from "ranktape/report/tree.js" */
/** @import { Column } from "ranktape/table.js" */

const FIRST_ROWS = 18;
const MOST_ROWS = 500;

export class ModelTable {
  /** @type {Set<Branch>} */
  #open = new Set();
  /** Null while nothing is searched for. @type {Set<Branch> | null} */
  #kept = null;
  /** @type {Map<Branch, HTMLElement>} */
  #toggles = new Map();
  #root;
  #table;
  #name;

  /** @param {Model} model */
  constructor(model) {
    this.#root = growTree(model);
    this.#name = nameLabels([...model.operators, ...model.kernels].map((row) => row.name));
    const name = {
      title: model.on_gpu ? "Module, operator, kernel" : "Module, operator",
      value: (/** @type {Branch} */ node) => node.name,
      show: (/** @type {Branch} */ node) => this.#label(node),
      isText: true,
    };
    this.#table = new Table([name, ...figures(model, this.#root)], 1, MOST_ROWS);
    this.#table.under = (node) => (this.#open.has(node) ? this.#childrenOf(node) : []);
    this.element = this.#table.element;
  }

  /** Returns how many rows match. @param {string} wanted */
  search(wanted) {
    const found = wanted ? findBranches(this.#root, wanted) : null;
    this.#open = found?.open ?? longestBranches(this.#root, FIRST_ROWS);
    this.#kept = found?.kept ?? null;
    this.#fill();
    return found?.hits ?? 0;
  }

  /** @param {Branch} parent */
  #childrenOf(parent) {
    return parent.children.filter((node) => this.#kept?.has(node) ?? true);
  }

  #fill() {
    this.#table.fill(this.#childrenOf(this.#root));
  }

  /** @param {Branch} node */
  #toggle(node) {
    if (!this.#open.delete(node)) this.#open.add(node);
    this.#fill();
    this.#toggles.get(node)?.focus({ preventScroll: true });
  }

  /** @param {Branch} node */
  #label(node) {
    const state = { class: "name", "aria-expanded": `${this.#open.has(node)}` };
    const name = node.children.length
      ? button(node.name, () => this.#toggle(node), state)
      : this.#name(node.name);
    this.#toggles.set(node, name);
    const times =
      node.kind === "repeats"
        ? [element("span", { class: "muted" }, `× ${node.children.length}`)]
        : [];
    const place = { class: `branch ${node.kind}`, style: `--depth: ${node.depth}` };
    return element("div", place, name, ...times);
  }
}

/** @param {Model} model @param {Branch} root @returns {Column<Branch>[]} */
function figures(model, root) {
  const steps = model.sample.steps || 1;
  const whole = root.ns || 1;
  /** @param {number} ns */
  const ms = (ns) => ns / steps / 1e6;
  /** @type {Column<Branch>[]} */
  const optional = [
    numeric("Forward", (node) =>
      node.ns > node.backward_ns && root.backward_ns ? ms(node.ns - node.backward_ns) : null,
    ),
    numeric("Backward", (node) => ms(node.backward_ns) || null),
    numeric("CPU ms", (node) => (model.on_gpu && ms(node.cpu_ns)) || null),
    numeric(
      "Tensor cores",
      (node) => (node.tensor_ns ? Math.min(node.tensor_ns / node.ns, 1) : null),
      percentage,
    ),
    model.on_gpu
      ? numeric("TFLOP/s", (node) =>
          node.flops && node.counted_ns ? node.flops / node.counted_ns / 1e3 : null,
        )
      : numeric("GFLOP/s", (node) =>
          node.flops && node.counted_ns ? node.flops / node.counted_ns : null,
        ),
  ];
  return [
    numeric(model.on_gpu ? "GPU ms" : "CPU ms", (node) => ms(node.ns)),
    {
      title: "Share",
      value: (node) => node.ns / whole,
      show: (node) =>
        withMeter(
          percentage(node.ns / whole),
          ["forward", (node.ns - node.backward_ns) / whole],
          ["backward", node.backward_ns / whole],
        ),
    },
    ...optional.filter((column) => column.value(root) !== null),
    numeric("Calls", (node) => node.calls / steps, count),
  ];
}
