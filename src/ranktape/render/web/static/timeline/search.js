import { button, element } from "ranktape/dom.js";
import { number } from "ranktape/format.js";
import { goTo, goToRank } from "ranktape/timeline/jumps.js";
import { ask } from "ranktape/timeline/remote.js";

/** @import { Event } from "ranktape/timeline/types.js" */
/** @import { Widget } from "ranktape/timeline/widget.js" */
/** @typedef {{event: Event, number: number, count: number}} Hit */

/** Typing dims the other names. Enter sums the hits up, and again goes from one to the next. */
export class SearchBox {
  #input = element("input", {
    type: "search",
    placeholder: "Search names ( / )",
    "aria-label": "Search names",
    maxlength: "500",
  });
  #count = element("output", { class: "muted" });
  element = element(
    "search",
    {},
    this.#input,
    button("‹", () => this.#step(true), { "aria-label": "Previous match" }),
    button("›", () => this.#step(false), { "aria-label": "Next match" }),
    this.#count,
  );
  #isSummed = false;
  /** @type {Hit | null} */
  #hit = null;
  #turn = 0;
  #stepping = Promise.resolve();

  /** @param {Widget} widget */
  constructor(widget) {
    this.widget = widget;
    this.#input.addEventListener("input", () => this.set(this.#input.value));
    this.#input.addEventListener("keydown", ({ key, shiftKey }) => {
      if (key === "Enter") this.#enter(shiftKey);
    });
    document.addEventListener("keydown", (event) => {
      const isTyping = event.target === this.#input;
      if (event.key === "Escape") {
        this.set("");
        if (!isTyping) return;
        widget.select(null);
        widget.scroller.focus();
      } else if (event.key === "/" && !isTyping) {
        event.preventDefault();
        this.#input.select();
        this.#input.focus();
      }
    });
  }

  /** Forgets what was found. @param {string} text */
  set(text) {
    if (this.#input.value !== text) this.#input.value = text;
    this.widget.query = text;
    this.#turn++;
    this.#isSummed = false;
    this.#hit = null;
    this.#count.value = "";
    this.widget.redraw();
  }

  /** @param {boolean} backwards */
  #enter(backwards) {
    const rank = this.widget.query.match(/^rank ?(\d+)$/i)?.[1];
    if (rank && goToRank(this.widget, Number(rank))) this.set("");
    else if (this.#isSummed) this.#step(backwards);
    else this.#sumUp();
  }

  async #sumUp() {
    const [{ query, panel }, turn] = [this.widget, this.#turn];
    this.widget.select(null);
    if (!query) return;
    this.#isSummed = true;
    const asked = ask("search", { text: query });
    panel.showTotals(`Names with “${query}”`, asked);
    const totals = await asked.catch(() => null);
    if (totals && turn === this.#turn && !this.#hit)
      this.#count.value = `${number(totals.count)} found`;
  }

  /** Each press waits for the one before it, so that none is lost. @param {boolean} backwards */
  #step(backwards) {
    const turn = this.#turn;
    this.#stepping = this.#stepping.then(async () => {
      const [{ view, query }, last] = [this.widget, this.#hit];
      if (!query || turn !== this.#turn) return;
      // Once the view has left the last hit, the search goes on from what is in view.
      const isInView = last && last.event.end >= view.start && last.event.start <= view.end;
      const from = isInView
        ? { start: last.event.start, number: last.number }
        : { start: backwards ? view.end + 1 : view.start };
      /** @type {Hit | null} */
      const hit = await ask("hit", { text: query, ...from, backwards }).catch(() => null);
      if (turn !== this.#turn) return;
      if (!hit) return this.#sumUp();
      this.#hit = hit;
      this.#isSummed = true;
      this.#count.value = `${number(hit.number)} of ${number(hit.count)}`;
      goTo(this.widget, hit.event);
    });
  }
}
