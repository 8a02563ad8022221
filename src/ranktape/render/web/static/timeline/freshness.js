// Says how old the data is, and has the server read it again.

import { button, element } from "ranktape/dom.js";
import { ask } from "ranktape/timeline/remote.js";

/** @import { Outline } from "ranktape/timeline/types.js" */

const FRESH_S = 5;

export class Freshness {
  label = element("span", { id: "age", class: "muted" });
  #readMs = 0;
  #isRunning = false;

  constructor() {
    setInterval(() => this.#tell(), 1000);
  }

  /** A reload reads anew, and so does any visit to a job that was running a while ago. */
  async first() {
    const [visit] = performance.getEntriesByType("navigation");
    const isReload = visit instanceof PerformanceNavigationTiming && visit.type === "reload";
    const outline = await this.#outline();
    const isStale = isReload || (this.#isRunning && Date.now() - this.#readMs > 1000 * FRESH_S);
    // If the inputs are gone, what the server has read can still be shown, with its age.
    return isStale ? this.#again().catch(() => outline) : outline;
  }

  /** @param {(outline: Outline) => Promise<void>} show @param {(error: unknown) => void} fail */
  button(show, fail) {
    const refresh = button("Refresh", async () => {
      refresh.disabled = true;
      await this.#again().then(show).catch(fail);
      refresh.disabled = false;
    });
    refresh.title = "Read what a running job has recorded since";
    return refresh;
  }

  async #again() {
    await ask("refresh");
    return this.#outline();
  }

  /** @returns {Promise<Outline>} */
  async #outline() {
    const { ageS, isRunning, ...outline } = await ask("outline");
    this.#readMs = Date.now() - 1000 * ageS;
    this.#isRunning = isRunning;
    this.#tell();
    return outline;
  }

  #tell() {
    if (!this.#readMs) return;
    const seconds = Math.max(Math.floor((Date.now() - this.#readMs) / 1000), 0);
    const [size, unit] = seconds < 120 ? [1, "s"] : seconds < 7200 ? [60, "min"] : [3600, "h"];
    const age = `${Math.floor(seconds / size)} ${unit} ago`;
    this.label.textContent = this.#isRunning ? `Running; read ${age}` : `Read ${age}`;
  }
}
