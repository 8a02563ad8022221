// Tables of what changed. Each change has a bar, over a band of what noise would explain.
import { element } from "ranktape/dom.js";
import { figure, numeric } from "ranktape/report/columns.js";
import { Table } from "ranktape/table.js";

/** @import { Column } from "ranktape/table.js" */
/**
 * @typedef {{name: string, before_ms: number, after_ms: number, change_ms: number,
 *   noise_ms: number, is_clear: boolean}} Change
 */

const LEAST_SCALE = 0.2; // of the earlier time, so that a small change looks small

export const CHANGE_KEY = [
  { title: "slower", colour: "fault" },
  { title: "faster", colour: "backward" },
  { title: "within noise", colour: "other" },
  { title: "what noise would explain", colour: "line" },
];

/** @template {Change} Row @param {Column<Row>[]} leading @param {Row[]} rows */
export function changeTable(leading, rows) {
  const sizes = rows.flatMap((change) => [
    Math.abs(change.change_ms),
    change.noise_ms,
    LEAST_SCALE * change.before_ms,
  ]);
  const widest = Math.max(...sizes) || 1;
  /** @type {Column<Row>[]} */
  const columns = [
    ...leading,
    numeric("A ms", (change) => change.before_ms),
    numeric("B ms", (change) => change.after_ms),
    numeric("Noise", (change) => change.noise_ms),
    {
      title: "Change ms",
      value: (change) => change.change_ms,
      show: (change) => withBar(change, widest),
    },
  ];
  return new Table(columns).fill(rows);
}

/** @param {Change} change @param {number} widest */
function withBar({ change_ms, noise_ms, is_clear }, widest) {
  /** @param {number} from @param {number} to */
  const span = (from, to) =>
    `left: ${50 + (50 * from) / widest}%; width: ${(50 * (to - from)) / widest}%`;
  const colour = is_clear ? (change_ms > 0 ? "fault" : "backward") : "other";
  const extent = span(Math.min(change_ms, 0), Math.max(change_ms, 0));
  return element(
    "span",
    { class: is_clear ? "clear" : "muted" },
    element(
      "span",
      { class: "change" },
      element("i", { class: "noise", style: span(-noise_ms, noise_ms) }),
      element("i", { style: `background: var(--${colour}); ${extent}` }),
    ),
    element("span", { class: "metered" }, `${change_ms > 0 ? "+" : ""}${figure(change_ms)}`),
  );
}
