// The tabs of the model's table and of the job's totals, under one search box.
import { button, byId, element } from "ranktape/dom.js";
import { number } from "ranktape/format.js";
import {
  count,
  figure,
  fillMatching,
  numeric,
  searchBox,
  withMeter,
} from "ranktape/report/columns.js";
import { ModelTable } from "ranktape/report/model.js";
import { nameLabels } from "ranktape/report/names.js";
import { Table } from "ranktape/table.js";

/** @import { Contents, Total } from "ranktape/report/contents.js" */
/** @import { Column } from "ranktape/table.js" */
/** @typedef {{title: string, note: Node[], table: HTMLElement, search: (wanted: string) => number}} Tab */

const TOTALS = /** @type {const} */ ([
  ["kernels", "Kernel", "kernels"],
  ["operators", "Operator", "outermost operators, on the host,"],
  ["ranges", "Range", "NVTX ranges and annotations"],
]);

const NO_MATCH = "No tab has that name. They hold only what takes the most time.";

/** @param {Contents} contents */
export function mountOperators({ model, totals }) {
  /** @type {Tab[]} */
  const tabs = TOTALS.filter(([key]) => totals[key].length).map(([key, noun, what]) =>
    totalsTab(totals[key], noun, what),
  );
  if (model) {
    const tree = new ModelTable(model);
    const note = [...byId("model-note").children];
    tabs.unshift({
      title: "Model",
      note,
      table: tree.element,
      search: (text) => tree.search(text),
    });
  }
  let current = tabs[0];
  const [note, body] = [element("div"), element("div", { class: "scrolls" })];
  const status = element("p", { class: "note", role: "status" });
  /** @param {Tab} tab */
  const show = (tab) => {
    current = tab;
    note.replaceChildren(...tab.note);
    body.replaceChildren(tab.table);
    for (const [place, choice] of buttons.entries()) choice.ariaPressed = `${tabs[place] === tab}`;
  };
  /** Each tab says how much it has. One that has nothing gives way. @param {string} wanted */
  const search = (wanted) => {
    const hits = tabs.map((tab) => tab.search(wanted));
    for (const [place, { title }] of tabs.entries()) {
      buttons[place].textContent = wanted ? `${title} (${number(hits[place])})` : title;
    }
    const having = tabs.filter((_, place) => !wanted || hits[place]);
    status.textContent = having.length ? "" : NO_MATCH;
    show(having.includes(current) ? current : (having[0] ?? current));
  };
  const buttons = tabs.map((tab) => button(tab.title, () => show(tab)));
  const controls = element("div", { class: "controls" }, ...buttons, searchBox(search));
  byId("operator-tables").append(
    element("div", { class: "searched" }, controls, note, body, status),
  );
  search("");
}

/** @param {Total[]} rows @param {string} noun @param {string} what @returns {Tab} */
function totalsTab(rows, noun, what) {
  const longest = Math.max(...rows.map((total) => total.total_ms)) || 1;
  const label = nameLabels(rows.map((total) => total.name));
  /** @type {Column<Total>[]} */
  const columns = [
    {
      title: noun,
      value: (total) => total.name,
      show: (total) => label(total.name),
      isText: true,
    },
    {
      title: "Total ms",
      value: (total) => total.total_ms,
      show: (total) => withMeter(figure(total.total_ms), ["backward", total.total_ms / longest]),
    },
    numeric("Calls", (total) => total.calls, count),
    numeric("Mean µs", (total) => total.mean_us),
    numeric("Longest µs", (total) => total.max_us),
  ];
  const table = new Table(columns, 1);
  const words = `The ${what} that take the most time, over all ranks and the whole recording.`;
  return {
    title: `${noun}s`,
    note: [element("p", { class: "note" }, words)],
    table: table.element,
    search: (wanted) => fillMatching(table, rows, wanted),
  };
}
