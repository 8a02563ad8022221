// Where each rank's step and each GPU's time go, and the collectives.
import { byId } from "ranktape/dom.js";
import { addBars, PHASES, present } from "ranktape/report/bars.js";
import {
  colourKey,
  count,
  figure,
  known,
  numeric,
  ownerName,
  searchable,
  withMeter,
} from "ranktape/report/columns.js";
import { Table } from "ranktape/table.js";

/** @import { Collective, Contents, Gpu, Owner, Rank } from "ranktape/report/contents.js" */
/** @import { Kind } from "ranktape/report/bars.js" */
/** @import { Column } from "ranktape/table.js" */

const LEAST_DRAWN = 0.005; // of a bar's length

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
export const OWNER = { title: "Rank", value: (rank) => rank.name, show: ownerName, isText: true };

/** @param {Kind[]} kinds @param {Owner[]} rows @returns {Column<Owner>[]} */
export function partColumns(kinds, rows) {
  return present(kinds, rows).map(({ key, title }) => numeric(title, (rank) => rank.parts[key]));
}

/** @param {Contents["ranks"]} ranks */
export function mountRanks({ rows, bars }) {
  addBars(
    byId("phase-bars"),
    bars.map((place) => rows[place]),
    PHASES,
  );
  /** @type {Column<Rank>[]} */
  const columns = [
    OWNER,
    { title: "Host", value: (rank) => rank.host, isText: true },
    { title: "Role", value: (rank) => rank.role, isText: true },
    { title: "State", value: (rank) => rank.state, isText: true },
    numeric("Steps", (rank) => rank.steps, count),
    numeric("Step ms", (rank) => rank.step_ms),
    ...partColumns(PHASES, rows),
  ];
  byId("rank-table").append(searchable(new Table(known(columns, rows), 0), rows));
}

/** @param {Contents["gpus"]} gpus */
export function mountGpus({ rows, bars }) {
  const isShared = new Set(rows.map((gpu) => gpu.name)).size < rows.length;
  const named = rows.map((gpu) =>
    isShared ? { ...gpu, name: `${gpu.name}, GPU ${gpu.device}` } : gpu,
  );
  addBars(
    byId("gpu-bars"),
    bars.map((place) => named[place]),
    GPU_WORK,
  );
  /** @type {Column<Gpu>[]} */
  const columns = [
    OWNER,
    numeric("GPU", (gpu) => gpu.device, count),
    numeric("Total ms", (gpu) => gpu.span_ms),
    ...partColumns(GPU_WORK, rows),
    numeric("Peak GiB", (gpu) => gpu.peak_memory_bytes && gpu.peak_memory_bytes / 2 ** 30),
  ];
  byId("gpu-table").append(searchable(new Table(known(columns, rows), 0), rows));
}

/** @param {Collective[]} rows */
export function mountCollectives(rows) {
  const longest = Math.max(...rows.map((collective) => collective.cost_ms)) || 1;
  /** @param {Collective} collective */
  const split = (collective) =>
    withMeter(
      figure(collective.cost_ms),
      ["wait", (collective.cost_wait_ms ?? 0) / longest],
      ["transfer", (collective.cost_transfer_ms ?? 0) / longest],
      ["muted", unsplit(collective) / longest],
    );
  /** @type {Column<Collective>[]} */
  const columns = [
    {
      title: "Collective",
      value: ({ name, group }) => (group ? `${name} (${group})` : name),
      isText: true,
    },
    {
      title: rows[0].cost_period === "step" ? "ms a step" : "ms in all",
      value: (collective) => collective.cost_ms,
      show: split,
    },
    numeric("Wait ms", (collective) => collective.cost_wait_ms),
    numeric("Transfer ms", (collective) => collective.cost_transfer_ms),
    numeric("Ranks", (collective) => collective.group_size, count),
    numeric("Calls", (collective) => collective.calls, count),
    numeric("MB a call", (collective) => collective.mean_bytes && collective.mean_bytes / 1e6),
    numeric("ms a call", (collective) => collective.mean_ms),
    numeric("Bus GB/s", (collective) => collective.bus_gb_per_s),
  ];
  const hasSplit = rows.some((collective) => collective.cost_wait_ms !== null);
  const hasUnsplit = rows.some((collective) => unsplit(collective) > LEAST_DRAWN * longest);
  const kinds = PHASES.slice(-3).filter(({ key }) => (key === "unsplit" ? hasUnsplit : hasSplit));
  const table = new Table(known(columns, rows), 1).fill(rows);
  byId("collective-table").append(table.element, colourKey(kinds));
}

/** The time of the calls that matched no other rank's. @param {Collective} collective */
function unsplit({ cost_ms, cost_wait_ms, cost_transfer_ms }) {
  return Math.max(cost_ms - (cost_wait_ms ?? 0) - (cost_transfer_ms ?? 0), 0);
}
