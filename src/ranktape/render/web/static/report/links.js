// The table of ports and TCP links.
import { byId } from "ranktape/dom.js";
import {
  count,
  figure,
  known,
  numeric,
  ownerName,
  searchable,
  withMeter,
} from "ranktape/report/columns.js";
import { Table } from "ranktape/table.js";

/** @import { Column } from "ranktape/table.js" */
/**
 * @typedef {{name: string, is_culprit: boolean, host: string | null, senders: string,
 *   receivers: string | null, sent_bytes: number, bytes_per_s: number, peers_bytes_per_s: number,
 *   resent_bytes: number | null, errors: number | null, drops: number | null}} Link
 */

const BYTES_IN_A_GBIT = 1e9 / 8;

/** @param {Link[]} rows */
export function mountLinks(rows) {
  const quickest = Math.max(...rows.map((link) => link.bytes_per_s));
  /** @type {Column<Link>[]} */
  const columns = [
    { title: "Port or link", value: (link) => link.name, show: ownerName, isText: true },
    { title: "Host", value: (link) => link.host, isText: true },
    { title: "From ranks", value: (link) => link.senders, isText: true },
    { title: "To ranks", value: (link) => link.receivers, isText: true },
    numeric("Sent MB", (link) => link.sent_bytes / 1e6),
    numeric("Resent MB", (link) => link.resent_bytes && link.resent_bytes / 1e6),
    numeric("Errors", (link) => link.errors, count),
    numeric("Drops", (link) => link.drops, count),
    numeric("Peers' Gbit/s", (link) => link.peers_bytes_per_s / BYTES_IN_A_GBIT),
    {
      title: "Gbit/s",
      value: (link) => link.bytes_per_s / BYTES_IN_A_GBIT,
      show: ({ bytes_per_s }) =>
        withMeter(figure(bytes_per_s / BYTES_IN_A_GBIT), ["transfer", bytes_per_s / quickest]),
    },
  ];
  byId("link-table").append(searchable(new Table(known(columns, rows)), rows));
}
