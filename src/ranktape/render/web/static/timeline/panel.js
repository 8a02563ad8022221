import { button, element } from "ranktape/dom.js";
import { counted, duration, number } from "ranktape/format.js";
import { Table } from "ranktape/table.js";

/** @import { Details, Event, Totals } from "ranktape/timeline/types.js" */

/** What is said of the selection, below the lines. */
export class Panel {
  element = element("section", { class: "tl-panel", "aria-live": "polite", hidden: "" });
  #turn = 0;

  /** @param {() => void} close @param {(event: Event) => void} go */
  constructor(close, go) {
    this.close = close;
    this.go = go;
  }

  hide() {
    this.#turn++;
    this.element.hidden = true;
  }

  /** @param {Event} event @param {string} where @param {Promise<Details>} asked */
  showEvent(event, where, asked) {
    const times = {
      where,
      start: `${number(event.start / 1e9, 9)} s`,
      length: duration(event.end - event.start),
    };
    this.#show(event.name, asked, ({ fields: { name, ...fields }, related }) => {
      const isOpen = "end_reason" in fields;
      const all = { ...times, ...(isOpen && { length: `over ${times.length}` }), ...fields };
      const list = element("dl");
      if (name && name !== event.name) list.append(...pair("full name", name));
      list.append(...Object.entries(all).flatMap(([key, value]) => pair(key, value)));
      const links = related.map((other) =>
        element(
          "li",
          {},
          element("span", { class: "muted" }, `${other.relation} `),
          button(other.name, () => this.go(other)),
        ),
      );
      return [element("div", { class: "tl-details" }, list, element("ul", {}, ...links))];
    });
  }

  /** @param {string} title @param {Promise<Totals>} asked */
  showTotals(title, asked) {
    this.#show(title, asked, ({ rows, count, names, frames, collectives, caveat }) => {
      const shown = rows.length < names ? `; the ${rows.length} longest are listed` : "";
      const said = `${counted(count, "event")} of ${counted(names, "name")}${shown}. ${caveat ?? ""}`;
      const tables = [
        collectives?.length &&
          table("collective", collectives, {
            count: number,
            wait: duration,
            transfer: duration,
            either: duration,
          }),
        rows.length &&
          table("name", rows, {
            count: number,
            total: duration,
            mean: duration,
            longest: duration,
          }),
        frames?.length && table("frame", frames, { own: number, samples: number }),
      ];
      return [
        element("p", { class: "muted" }, said),
        ...tables.filter((part) => part instanceof Node),
      ];
    });
  }

  /** A slow answer does not replace a later one.
   * @template Answer
   * @param {string} title @param {Promise<Answer>} asked @param {(answer: Answer) => Node[]} content */
  async #show(title, asked, content) {
    const turn = ++this.#turn;
    const close = button("×", this.close, { "aria-label": "Close" });
    const heading = element("header", {}, element("h3", { title }, title), close);
    this.element.replaceChildren(heading, element("p", { class: "muted" }, "Reading…"));
    this.element.hidden = false;
    this.element.ariaBusy = "true";
    const made = await asked.then(content, (error) => [element("p", {}, error.message)]);
    if (turn !== this.#turn) return;
    this.element.replaceChildren(heading, ...made);
    this.element.ariaBusy = "false";
  }
}

/** @param {string} key @param {string | number} value */
function pair(key, value) {
  const isTime = key.endsWith("_ns") && typeof value === "number";
  const term = element("dt", {}, key.replace(/_ns$/, "").replaceAll("_", " "));
  return [term, element("dd", { "data-value": `${value}` }, isTime ? duration(value) : `${value}`)];
}

/**
 * @param {string} subject @param {Record<string, any>[]} rows
 * @param {Record<string, (value: number) => string>} figures
 */
function table(subject, rows, figures) {
  /** @type {import("ranktape/table.js").Column<Record<string, any>>[]} */
  const columns = Object.entries(figures).map(([title, show]) => ({
    title,
    value: (row) => row[title],
    show: (row) => show(row[title]),
  }));
  const made = new Table(
    [{ title: subject, value: (row) => row.name, isText: true }, ...columns],
    -1,
    50,
  );
  made.element.dataset.subject = subject;
  return made.fill(rows).element;
}
