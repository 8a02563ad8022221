// What the panel says of an area or of a search: a tab for each kind of thing in it.

import { element } from "ranktape/dom.js";
import { counted, duration, number } from "ranktape/format.js";
import { Table } from "ranktape/table.js";
import { flameGraph } from "ranktape/timeline/flame.js";
import { measure } from "ranktape/timeline/words.js";

/** @import { Totals } from "ranktape/timeline/types.js" */
/** @typedef {Record<string, any>} Row */

/**
 * @param {Totals} totals @param {(process: string) => string} nameOf
 * @returns {[string, Node[]][]} Only those that have something.
 */
export function totalsTabs(totals, nameOf) {
  const { rows, count, names, flames = [], gpus = [], collectives = [], metrics = [] } = totals;
  const note = (/** @type {string} */ text) => element("p", { class: "muted" }, text);
  const owner = (/** @type {Row} */ row) =>
    nameOf(row.process) + (row.device < 0 ? "" : `, GPU ${row.device}`);
  const listed = rows.length < names ? `; the ${rows.length} longest are listed` : "";
  const said = `${counted(count, "event")} of ${counted(names, "name")}${listed}.`;
  const level = (/** @type {number} */ value, /** @type {Row} */ row) =>
    measure(value, row.unit ?? "");
  const percent = (/** @type {number} */ share) => `${number(100 * share, 1)}%`;
  const byGpu = gpus.map((gpu) => ({
    ...gpu,
    name: owner(gpu),
    "only communication": gpu.communication,
    "busy share": gpu.busy + gpu.idle ? gpu.busy / (gpu.busy + gpu.idle) : null,
  }));
  const byCollective = collectives.map((it) => ({ ...it, "wait or transfer": it.either }));
  const byMetric = metrics.map((metric) => ({
    ...metric,
    name: `${owner(metric)}: ${metric.name}`,
  }));

  /** @type {[string, Node[]][]} */
  const tabs = [
    [
      "Events",
      table("name", rows, { count: whole, total: duration, mean: duration, longest: duration }),
    ],
    ["Flame graph", flames.flatMap(flameGraph)],
    [
      "GPUs",
      table("GPU", byGpu, {
        busy: duration,
        "only communication": duration,
        idle: duration,
        "busy share": percent,
      }),
    ],
    [
      "Collectives",
      table("collective", byCollective, {
        count: whole,
        wait: duration,
        transfer: duration,
        "wait or transfer": duration,
      }),
    ],
    ["Metrics", table("metric", byMetric, { mean: level, peak: level })],
  ];
  if (rows.length || tabs.every(([, content]) => !content.length))
    tabs[0][1].unshift(note(`${said} ${totals.caveat ?? ""}`));
  return tabs.filter(([, content]) => content.length);
}

/** @param {number} count */
function whole(count) {
  return number(count);
}

/**
 * @param {string} subject @param {Row[]} rows
 * @param {Record<string, (value: number, row: Row) => string>} figures
 * @returns {Node[]}
 */
function table(subject, rows, figures) {
  if (!rows.length) return [];
  /** @type {import("ranktape/table.js").Column<Row>[]} */
  const columns = Object.entries(figures).map(([title, show]) => ({
    title,
    value: (row) => row[title],
    show: (row) => show(row[title], row),
  }));
  const made = new Table(
    [{ title: subject, value: (row) => row.name, isText: true }, ...columns],
    -1,
    50,
  );
  made.element.dataset.subject = subject;
  return [made.fill(rows).element];
}
