// The types of what analysis/page gathers.

/**
 * @typedef {Record<string, number | null>} Parts Milliseconds, by phase or by kind of work.
 * @typedef {{name: string, is_culprit: boolean, parts: Parts}} Owner
 * @typedef {Owner & {host: string | null, role: string | null, state: string, steps: number, collectives: number,
 *   step_ms: number | null}} Rank
 * @typedef {Owner & {device: number, span_ms: number, peak_memory_bytes: number | null}} Gpu
 * @typedef {{width: number, numbers: number[], mean_ms: number[], longest_ms: number[]}} Steps
 */

/**
 * @typedef {{track: number, is_culprit: boolean, mean_ms: number, worst_ms: number, step: number,
 *   entered_last: number | null}} Latest
 * @typedef {object} Lateness
 * @property {number} height Tracks in a row.
 * @property {{name: string, is_culprit: boolean}[]} rows
 * @property {number[][]} late_ms
 * @property {number[][]} track Of each cell's worst; a key of `tracks`.
 * @property {number[][]} step Likewise, of `steps`.
 * @property {string[][]} phase
 * @property {Latest[]} latest
 * @property {Record<number, {name: string, rank: number | null}>} tracks
 * @property {Record<number, [number: number, start: number, end: number]>} steps
 */

/**
 * @typedef {{name: string, calls: number, ns: number, backward_ns: number, tensor_ns: number}} Cost
 * @typedef {Cost & {path: string, is_unlinked: boolean, cpu_ns: number, flops: number,
 *   counted_ns: number}} Operator
 * @typedef {{on_gpu: boolean, sample: {steps: number}, operators: Operator[],
 *   kernels: (Cost & {operator: number})[]}} Model
 * @typedef {{name: string, calls: number, total_ms: number, mean_us: number, max_us: number}} Total
 * @typedef {{name: string, group: string | null,
 *   group_size: number | null, calls: number, mean_bytes: number | null,
 *   mean_ms: number, cost_ms: number, cost_wait_ms: number | null,
 *   cost_transfer_ms: number | null, cost_period: "step" | "recording",
 *   bus_gb_per_s: number | null}} Collective
 */

/**
 * @typedef {{owner: string, is_culprit: boolean, bins: number[], mean: number[]}} Line
 * @typedef {{unit: string, least: number, greatest: number, owners: number, start_s: number,
 *   width_s: number, is_binned: boolean,
 *   all: Line & {least: number[], greatest: number[]}, lines: Line[]}} Metric
 */

/**
 * @typedef {object} Contents
 * @property {import("ranktape/report/history.js").History | null} history
 * @property {{rows: Rank[], bars: number[]}} ranks
 * @property {{rows: Gpu[], bars: number[]}} gpus
 * @property {Steps | null} steps
 * @property {Lateness | null} lateness
 * @property {Model | null} model
 * @property {Record<"operators" | "kernels" | "ranges", Total[]>} totals
 * @property {Collective[]} collectives
 * @property {{rows: import("ranktape/report/links.js").Link[]} | null} links
 * @property {import("ranktape/report/holders.js").HolderChart[]} holders
 * @property {{charts: Metric[]}} metrics
 */

export {};
