import { button, element } from "ranktape/dom.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => string | number | null} value By which it sorts.
 * @property {(row: Row) => Node | string} [show]
 * @property {boolean} [isText]
 */

/**
 * A table that sorts by the column whose header is pressed.
 * @template Row
 */
export class Table {
  /** @type {Row[]} */
  #rows = [];
  #body = element("tbody");
  /** In a tree, the rows to show under a row. They are sorted among themselves.
   * @type {(row: Row) => Row[]} */
  under = () => [];

  /** @param {Column<Row>[]} columns @param {number} sortedBy -1 keeps the rows' order. */
  constructor(columns, sortedBy = -1, most = 200) {
    this.columns = columns;
    this.most = most;
    this.sortedBy = sortedBy;
    this.ascends = columns[sortedBy]?.isText ?? false;
    this.headers = columns.map((column, place) =>
      element(
        "th",
        { scope: "col", class: column.isText ? "text" : "number" },
        button(column.title, () => this.#sortBy(place)),
      ),
    );
    const head = element("thead", {}, element("tr", {}, ...this.headers));
    this.element = element("table", { class: "sortable" }, head, this.#body);
  }

  /** @param {Row[]} rows */
  fill(rows) {
    this.#rows = rows;
    const sorted = this.#ordered(rows);
    this.#body.replaceChildren(...sorted.slice(0, this.most).map((row) => this.#line(row)));
    if (sorted.length > this.most) {
      const showMore = () => {
        this.most *= 5;
        this.fill(rows);
      };
      const label = `Show more of ${sorted.length.toLocaleString("en")}`;
      const more = button(label, showMore, { class: "more" });
      const cell = element("td", { colspan: `${this.columns.length}` }, more);
      this.#body.append(element("tr", {}, cell));
    }
    for (const [place, header] of this.headers.entries()) {
      const order = this.ascends ? "ascending" : "descending";
      header.setAttribute("aria-sort", place === this.sortedBy ? order : "none");
    }
    return this;
  }

  /** @param {Row[]} rows @returns {Row[]} */
  #ordered(rows) {
    const column = this.columns[this.sortedBy];
    const sign = this.ascends ? 1 : -1;
    const sorted = column
      ? rows.toSorted((a, b) => compare(column.value(a), column.value(b), sign))
      : rows;
    return sorted.flatMap((row) => [row, ...this.#ordered(this.under(row))]);
  }

  /** @param {number} place */
  #sortBy(place) {
    this.ascends = place === this.sortedBy ? !this.ascends : (this.columns[place].isText ?? false);
    this.sortedBy = place;
    this.fill(this.#rows);
  }

  /** @param {Row} row */
  #line(row) {
    const cells = this.columns.map((column) => {
      const value = column.value(row);
      const attributes = {
        class: column.isText ? "text" : "number",
        "data-value": `${value ?? ""}`,
      };
      return element("td", attributes, value === null ? "–" : (column.show?.(row) ?? `${value}`));
    });
    return element("tr", {}, ...cells);
  }
}

/** An unknown value comes last, either way.
 * @param {string | number | null} a @param {string | number | null} b @param {number} sign */
function compare(a, b, sign) {
  if (a === null || b === null) return Number(a === null) - Number(b === null);
  if (typeof a === "number" && typeof b === "number") return sign * (a - b);
  return sign * `${a}`.localeCompare(`${b}`, "en", { numeric: true });
}
