// Where each rank's step and each GPU's time go, and the collectives.
import { byId } from "ranktape/dom.js";
import { addBars, PHASES, present } from "ranktape/report/bars.js";
import {
  colourKey,
  count,
  figure,
  numeric,
  ownerName,
  searchable,
  withMeter,
} from "ranktape/report/columns.js";
import { Table } from "ranktape/table.js";

/** @import { Collective, Contents, Gpu, Owner, Rank } from "ranktape/report/contents.js" */
/** @import { Kind } from "ranktape/report/bars.js" */
/** @import { Column } from "ranktape/table.js" */

/** @type {Kind[]} */
const GPU_WORK = [
  { key: "compute", title: "compute", colour: "backward" },
  { key: "overlap", title: "overlap", colour: "forward" },
  { key: "communication", title: "communication", colour: "transfer" },
  { key: "copies", title: "copies", colour: "optimizer" },
  { key: "starved", title: "idle for the host", colour: "data" },
  { key: "idle", title: "other idle", colour: "other" },
];

/** @type {Column<Owner>} */
const OWNER = { title: "Rank", value: (it) => it.name, show: ownerName, isText: true };

/** @param {Kind[]} kinds @param {Owner[]} rows @returns {Column<Owner>[]} */
function partColumns(kinds, rows) {
  return present(kinds, rows).map(({ key, title }) => numeric(title, (it) => it.parts[key]));
}

/** @param {Contents["ranks"]} ranks */
export function mountRanks({ rows, bars }) {
  addBars(
    byId("phase-bars"),
    bars.map((it) => rows[it]),
    PHASES,
  );
  /** @type {Column<Rank>[]} */
  const columns = [
    OWNER,
    { title: "Host", value: (it) => it.host, isText: true },
    { title: "State", value: (it) => it.state, isText: true },
    numeric("Steps", (it) => it.steps, count),
    numeric("Entered last", (it) => it.entered_last, count),
    numeric("Step ms", (it) => it.step_ms),
    ...partColumns(PHASES, rows),
  ];
  byId("rank-table").append(searchable(new Table(columns, 0), rows));
}

/** @param {Contents["gpus"]} gpus */
export function mountGpus({ rows, bars }) {
  const isShared = new Set(rows.map((it) => it.name)).size < rows.length;
  const named = rows.map((it) => (isShared ? { ...it, name: `${it.name}, GPU ${it.device}` } : it));
  addBars(
    byId("gpu-bars"),
    bars.map((it) => named[it]),
    GPU_WORK,
  );
  /** @type {Column<Gpu>[]} */
  const columns = [
    OWNER,
    numeric("GPU", (it) => it.device, count),
    numeric("Total ms", (it) => it.span_ms),
    ...partColumns(GPU_WORK, rows),
    numeric("Peak GiB", (it) => it.peak_memory_bytes && it.peak_memory_bytes / 2 ** 30),
  ];
  byId("gpu-table").append(searchable(new Table(columns, 0), rows));
}

/** @param {Collective[]} rows */
export function mountCollectives(rows) {
  const longest = Math.max(...rows.map((it) => it.mean_ms)) || 1;
  /** @param {Collective} it */
  const split = (it) =>
    withMeter(
      figure(it.mean_ms),
      ["wait", (it.wait_ms ?? 0) / longest],
      ["transfer", (it.transfer_ms ?? 0) / longest],
      ["muted", it.wait_ms === null ? it.mean_ms / longest : 0],
    );
  /** @type {Column<Collective>[]} */
  const columns = [
    { title: "Collective", value: (it) => it.name, isText: true },
    numeric("Ranks", (it) => it.group_size, count),
    numeric("Calls", (it) => it.calls, count),
    numeric("MB", (it) => it.mean_bytes && it.mean_bytes / 1e6),
    numeric("Bus GB/s", (it) => it.bus_gb_per_s),
    numeric("Wait ms", (it) => it.wait_ms),
    numeric("Transfer ms", (it) => it.transfer_ms),
    { title: "Total ms", value: (it) => it.mean_ms, show: split },
  ];
  const kinds = PHASES.slice(-3, rows.some((it) => it.wait_ms === null) ? undefined : -1);
  byId("collective-table").append(new Table(columns).fill(rows).element, colourKey(kinds));
}
