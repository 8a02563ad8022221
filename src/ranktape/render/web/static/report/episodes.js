// The table of a monitored job's episodes.
import { element } from "ranktape/dom.js";
import { number } from "ranktape/format.js";
import { count, numeric, searchable } from "ranktape/report/columns.js";
import { Table } from "ranktape/table.js";

/** @import { Column } from "ranktape/table.js" */
/**
 * @typedef {{kind: string, attempt: number, ranks: string, hosts: string, cause: string,
 *   where: string | null, summary: string, since_step: number, last_step: number, start_s: number,
 *   end_s: number, is_over: boolean, cost_ms_per_step: number, lost_s: number, lost: string,
 *   kept: string | null}} Episode
 */

const FEW = 12; // more get a search box, and the costliest come first

/** In UTC, as Plotly reads it. @param {number} seconds Since 1970. */
export function moment(seconds) {
  return new Date(1000 * seconds).toISOString().replace("T", " ").slice(0, -1);
}

/** @param {Episode} episode */
export function stepsOf({ since_step, last_step, is_over }) {
  return `${number(since_step)} to ${is_over ? number(last_step) : "the end"}`;
}

/** @param {Episode[]} episodes */
export function episodeTable(episodes) {
  /** @param {string} title @param {(episode: Episode) => string | null} value
   * @param {(episode: Episode) => Node} [show] @returns {Column<Episode>} */
  const text = (title, value, show) => ({ title, value, show, isText: true });
  /** @param {string} title @param {"where" | "kept"} key */
  const code = (title, key) =>
    text(
      title,
      (episode) => episode[key],
      (episode) => element("code", { class: key }, episode[key] ?? ""),
    );
  /** @type {Column<Episode>[]} */
  const all = [
    text("Began, UTC", (episode) => moment(episode.start_s).slice(0, 19)),
    text(
      "Kind",
      (episode) => episode.kind,
      (episode) => element("span", { title: episode.summary }, episode.kind),
    ),
    text("Ranks", (episode) => episode.ranks),
    { title: "Lost", value: (episode) => episode.lost_s, show: (episode) => episode.lost },
    text("Cause", (episode) => episode.cause),
    code("Line", "where"),
    { title: "Steps", value: (episode) => episode.since_step, show: stepsOf },
    numeric("ms a step", (episode) => episode.cost_ms_per_step),
    text("Hosts", (episode) => (episode.ranks === "all" ? null : episode.hosts || null)),
    numeric("Attempt", (episode) => episode.attempt, count),
    code("Kept steps", "kept"),
  ];
  const columns = all.filter(
    (column) => column.title === "Steps" || episodes.some((own) => column.value(own)),
  );
  if (episodes.length <= FEW) {
    return element("div", { class: "scrolls" }, new Table(columns).fill(episodes).element);
  }
  const byCost = columns.findIndex((column) => column.title === "Lost");
  return searchable(new Table(columns, byCost), episodes);
}
