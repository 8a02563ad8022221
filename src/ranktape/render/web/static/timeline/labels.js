import { button, element } from "ranktape/dom.js";
import { idOf, shallow } from "ranktape/timeline/layout.js";

/** @import { Line } from "ranktape/timeline/layout.js" */

const LEAST_HEIGHT = 14;
const TOLD_STATES = ["killed", "failed", "missing", "running"];

/** The names beside the lines that are in sight. */
export class Labels {
  element = element("div", { class: "tl-labels" });
  /** @type {Map<string, HTMLElement>} */
  #shown = new Map();

  /** @param {(id: string) => void} toggle @param {(id: string) => boolean} canOpen */
  constructor(toggle, canOpen) {
    this.toggle = toggle;
    this.canOpen = canOpen;
  }

  /** Those that stay are not made again, so that one keeps the keyboard's focus.
   * @param {Line[]} lines @param {Set<string>} open @param {number[]} culprits */
  show(lines, open, culprits) {
    /** @type {Map<string, HTMLElement>} */
    const shown = new Map();
    let previous = /** @type {HTMLElement | null} */ (null);
    for (const line of lines) {
      const { id, rank, role } = line.process;
      const isCulprit = line.kind === "process" && role === "main" && culprits.includes(rank ?? -1);
      if (line.height < LEAST_HEIGHT && !isCulprit && (rank ?? 0) % 8) continue;
      const key =
        line.kind === "track"
          ? idOf(id, line.bands[0].track.key)
          : line.kind === "node"
            ? `node ${id}`
            : id;
      const label = this.#shown.get(key) ?? this.#make(line, key);
      label.style.top = `${line.top}px`;
      label.style.height = `${Math.max(line.height, LEAST_HEIGHT)}px`;
      label.classList.toggle("culprit", isCulprit);
      if (label instanceof HTMLButtonElement) label.ariaExpanded = `${open.has(key)}`;
      if (!label.isConnected)
        this.element.insertBefore(
          label,
          previous?.nextSibling ?? (previous ? null : this.element.firstChild),
        );
      shown.set(key, label);
      previous = label;
    }
    for (const [key, label] of this.#shown) if (!shown.has(key)) label.remove();
    this.#shown = shown;
  }

  forget() {
    this.show([], new Set(), []);
  }

  /** @param {Line} line @param {string} key */
  #make({ kind, label, process, bands }, key) {
    const attributes = { class: `tl-${kind} ${process.role}`, title: label };
    const isDeep = kind === "track" && shallow(bands[0].track) < bands[0].track.depths;
    if (isDeep) return button(label, () => this.toggle(key), attributes);
    if (kind !== "process") return element("div", attributes, label);
    attributes.title = [label, process.host, process.pid && `pid ${process.pid}`]
      .filter(Boolean)
      .join(", ");
    const made = this.canOpen(process.id)
      ? button(label, () => this.toggle(process.id), attributes)
      : element("div", attributes, label);
    if (process.role === "main" && TOLD_STATES.includes(process.state)) {
      made.append(element("span", { class: `state ${process.state}` }, process.state));
    }
    return made;
  }
}
