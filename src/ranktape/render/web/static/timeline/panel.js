import { button, element } from "ranktape/dom.js";
import { eventDetails } from "ranktape/timeline/details.js";
import { goTo } from "ranktape/timeline/jumps.js";
import { nameOf } from "ranktape/timeline/layout.js";
import { totalsTabs } from "ranktape/timeline/totals.js";
import { withoutFolders } from "ranktape/timeline/words.js";

/** @import { Event, Totals } from "ranktape/timeline/types.js" */
/** @import { Widget } from "ranktape/timeline/widget.js" */

/** What is said of the selection, below the lines. */
export class Panel {
  element = element("section", { class: "tl-panel", "aria-live": "polite", hidden: "" });
  #turn = 0;
  tab = ""; // the last that was chosen, which the next selection keeps

  /** @param {Widget} widget */
  constructor(widget) {
    this.widget = widget;
  }

  hide() {
    this.#turn++;
    this.element.hidden = true;
  }

  /** @param {Event} event */
  showEvent(event) {
    const { widget } = this;
    // After a link, the details may come before the tracks and the picture.
    const asked = Promise.all([widget.source.details(event), widget.whenDrawn()]);
    this.#show(withoutFolders(event.name), asked, ([stored]) => {
      // A phase has no row in any table, so only the picture knows that it never ended.
      const drawn = widget.loader.picture.find(event);
      const isOpen = Boolean(drawn && !widget.loader.picture.counts[drawn.row]);
      const details = { ...stored, isUnfinished: stored.isUnfinished || isOpen };
      const process = widget.processOf(event.process);
      const track = widget.loader.tracks.get(event.process)?.find(({ key }) => key === event.track);
      const where = [process && nameOf(process), process?.host, track?.label].filter(Boolean);
      const go = (/** @type {Event} */ other) => goTo(widget, other);
      return [["", eventDetails(event, where.join(", "), widget.outline.origin_ns, details, go)]];
    });
  }

  /** @param {string} title @param {Promise<Totals>} asked */
  showTotals(title, asked) {
    const named = (/** @type {string} */ id) => {
      const process = this.widget.processOf(id);
      return process ? nameOf(process) : id;
    };
    this.#show(title, asked, (totals) => totalsTabs(totals, named));
  }

  /** A slow answer does not replace a later one.
   * @template Answer
   * @param {string} title @param {Promise<Answer>} asked
   * @param {(answer: Answer) => [string, Node[]][]} tabsOf */
  async #show(title, asked, tabsOf) {
    const turn = ++this.#turn;
    const choices = element("div", { class: "tl-tabs" });
    const body = element("div", {}, element("p", { class: "muted" }, "Reading…"));
    const heading = element(
      "header",
      {},
      element("h3", { title }, title),
      choices,
      button("↕", () => this.element.classList.toggle("tall"), { "aria-label": "Taller or lower" }),
      button("×", () => this.widget.select(null), { "aria-label": "Close" }),
    );
    this.element.replaceChildren(heading, body);
    this.element.hidden = false;
    this.element.ariaBusy = "true";
    /** @type {[string, Node[]][]} */
    const tabs = await asked.then(tabsOf, (error) => [["", [element("p", {}, error.message)]]]);
    if (turn !== this.#turn) return;
    const fill = () => {
      const place = Math.max(
        tabs.findIndex(([name]) => name === this.tab),
        0,
      );
      body.replaceChildren(...tabs[place][1]);
      for (const [at, choice] of [...choices.children].entries())
        choice.ariaPressed = `${at === place}`;
    };
    const choose = (/** @type {string} */ name) => () => {
      this.tab = name;
      fill();
      this.widget.dispatchEvent(new CustomEvent("change"));
    };
    if (tabs.length > 1) choices.append(...tabs.map(([name]) => button(name, choose(name))));
    fill();
    this.element.ariaBusy = "false";
  }
}
