// What the pages' tables are made of.
import { element } from "ranktape/dom.js";
import { number } from "ranktape/format.js";

/** @import { Column, Table } from "ranktape/table.js" */

/** With three digits or so, down to a thousandth. @param {number} value */
export function figure(value) {
  const size = Math.abs(value);
  return number(value, size >= 100 || size === 0 ? 0 : size >= 10 ? 1 : size >= 0.1 ? 2 : 3);
}

/** @param {number} value */
export function count(value) {
  return Number.isInteger(value) ? number(value) : figure(value);
}

/** @param {number} share */
export function percentage(share) {
  return `${number(100 * share, share < 0.0995 ? 1 : 0)}%`;
}

/**
 * @template Row
 * @param {string} title @param {(row: Row) => number | null} value
 * @param {(value: number) => string} format
 * @returns {Column<Row>}
 */
export function numeric(title, value, format = figure) {
  return { title, value, show: (row) => format(value(row) ?? 0) };
}

/** @param {{name: string, is_culprit: boolean}} owner */
export function ownerName({ name, is_culprit }) {
  return element("span", { class: is_culprit ? "owner blamed" : "owner" }, name);
}

/** @param {string} colour */
function paint(colour) {
  return `background: var(--${colour === "wait" ? "waiting" : colour})`;
}

/** A figure and its bar. @param {string} text @param {[colour: string, share: number][]} pieces */
export function withMeter(text, ...pieces) {
  const bars = pieces.map(([colour, share]) =>
    element("i", { style: `${paint(colour)}; width: ${100 * share}%` }),
  );
  return element(
    "span",
    {},
    element("span", { class: "meter" }, ...bars),
    element("span", { class: "metered" }, text),
  );
}

/** @param {{title: string, colour: string, opacity?: number, isSolid?: boolean}[]} kinds */
export function colourKey(kinds) {
  const entries = kinds.map(({ title, colour, opacity = 1, isSolid }) => {
    const fill = isSolid ? `background: var(--${colour})` : paint(colour);
    const swatch = element("i", { class: "swatch", style: `${fill}; opacity: ${opacity}` });
    return element("span", {}, swatch, title);
  });
  return element("div", { class: "key" }, ...entries);
}

/** @param {(wanted: string) => void} search It is given lower case. */
export function searchBox(search) {
  const box = element("input", { type: "search", placeholder: "Search", "aria-label": "Search" });
  box.addEventListener("input", () => search(box.value.trim().toLowerCase()));
  return box;
}

/** Without those that no row has a value for.
 * @template Row @param {Column<Row>[]} columns @param {Row[]} rows */
export function known(columns, rows) {
  return columns.filter((column) => rows.some((row) => column.value(row) !== null));
}

/** Returns how many rows match.
 * @template Row @param {Table<Row>} table @param {Row[]} rows @param {string} wanted */
export function fillMatching(table, rows, wanted) {
  const texts = table.columns.filter((column) => column.isText);
  const matching = rows.filter((row) =>
    texts.some((column) => `${column.value(row) ?? ""}`.toLowerCase().includes(wanted)),
  );
  table.fill(matching);
  return matching.length;
}

/** @template Row @param {Table<Row>} table @param {Row[]} rows */
export function searchable(table, rows) {
  const box = searchBox((wanted) => fillMatching(table, rows, wanted));
  return element(
    "div",
    { class: "searched" },
    element("div", { class: "controls" }, box),
    element("div", { class: "scrolls" }, table.fill(rows).element),
  );
}
