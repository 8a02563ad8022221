// The table that drills from module to operator to kernel.
import { button, element } from "ranktape/dom.js";
import { count, numeric, percentage, shortName, withMeter } from "ranktape/report/columns.js";
import { findBranches, growTree, longestBranches } from "ranktape/report/tree.js";
import { Table } from "ranktape/table.js";

/** @import { Model } from "ranktape/report/contents.js" */
/** @import { Branch } from "ranktape/report/tree.js" */
/** @import { Column } from "ranktape/table.js" */

const FIRST_ROWS = 18;
const MOST_ROWS = 500;
const INDENT = 16;

export class ModelTable {
  /** @type {Set<Branch>} */
  #open = new Set();
  /** Null while nothing is searched for. @type {Set<Branch> | null} */
  #kept = null;
  /** @type {Map<Branch, HTMLElement>} */
  #toggles = new Map();
  #root;
  #table;

  /** @param {Model} model */
  constructor(model) {
    this.#root = growTree(model);
    const name = {
      title: model.on_gpu ? "Module, operator, kernel" : "Module, operator",
      value: (/** @type {Branch} */ it) => it.name,
      show: (/** @type {Branch} */ it) => this.#label(it),
      isText: true,
    };
    this.#table = new Table([name, ...figures(model, this.#root)], 1, MOST_ROWS);
    this.#table.under = (it) => (this.#open.has(it) ? this.#childrenOf(it) : []);
    this.element = this.#table.element;
  }

  /** @param {string} wanted */
  search(wanted) {
    const found = wanted ? findBranches(this.#root, wanted) : null;
    this.#open = found?.open ?? longestBranches(this.#root, FIRST_ROWS);
    this.#kept = found?.kept ?? null;
    this.#fill();
  }

  /** @param {Branch} parent */
  #childrenOf(parent) {
    return parent.children.filter((it) => this.#kept?.has(it) ?? true);
  }

  #fill() {
    this.#table.fill(this.#childrenOf(this.#root));
  }

  /** @param {Branch} it */
  #toggle(it) {
    if (!this.#open.delete(it)) this.#open.add(it);
    this.#fill();
    this.#toggles.get(it)?.focus({ preventScroll: true });
  }

  /** @param {Branch} it */
  #label(it) {
    const state = { class: "name", "aria-expanded": `${this.#open.has(it)}` };
    const name = it.children.length
      ? button(it.name, () => this.#toggle(it), state)
      : shortName(it.name);
    this.#toggles.set(it, name);
    const times =
      it.kind === "repeats" ? [element("span", { class: "muted" }, `× ${it.children.length}`)] : [];
    const place = { class: `branch ${it.kind}`, style: `padding-left: ${INDENT * it.depth}px` };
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
    numeric("Forward", (it) =>
      it.ns > it.backward_ns && root.backward_ns ? ms(it.ns - it.backward_ns) : null,
    ),
    numeric("Backward", (it) => ms(it.backward_ns) || null),
    numeric("CPU ms", (it) => (model.on_gpu && ms(it.cpu_ns)) || null),
    numeric(
      "Tensor cores",
      (it) => (it.tensor_ns ? Math.min(it.tensor_ns / it.ns, 1) : null),
      percentage,
    ),
    model.on_gpu
      ? numeric("TFLOP/s", (it) =>
          it.flops && it.counted_ns ? it.flops / it.counted_ns / 1e3 : null,
        )
      : numeric("GFLOP/s", (it) => (it.flops && it.counted_ns ? it.flops / it.counted_ns : null)),
  ];
  return [
    numeric(model.on_gpu ? "GPU ms" : "CPU ms", (it) => ms(it.ns)),
    {
      title: "Share",
      value: (it) => it.ns / whole,
      show: (it) =>
        withMeter(
          percentage(it.ns / whole),
          ["forward", (it.ns - it.backward_ns) / whole],
          ["backward", it.backward_ns / whole],
        ),
    },
    ...optional.filter((column) => column.value(root) !== null),
    numeric("Calls", (it) => it.calls / steps, count),
  ];
}
