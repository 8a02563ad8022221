import { button, element } from "ranktape/dom.js";
import { hasRankOf, shallow, whoIsMissing } from "ranktape/timeline/layout.js";

/** @import { Line } from "ranktape/timeline/layout.js" */
/** @import { Widget } from "ranktape/timeline/widget.js" */

const LEAST_HEIGHT = 14;
const TOLD_STATES = ["killed", "failed", "missing", "running"];

/** The names beside the lines that are in sight. */
export class Labels {
  element = element("div", { class: "tl-labels" });
  /** @type {Map<string, HTMLElement>} */
  #shown = new Map();

  /** @param {Widget} widget */
  constructor(widget) {
    this.widget = widget;
  }

  /** Those that stay are not made again, so that one keeps the keyboard's focus.
   * @param {Line[]} lines */
  show(lines) {
    const { arrangement, culprits, roles, pinnedHeight } = this.widget;
    this.element.style.setProperty("--pinned", `${pinnedHeight}px`);
    /** @type {Map<string, HTMLElement>} */
    const shown = new Map();
    let previous = /** @type {HTMLElement | null} */ (null);
    for (const line of lines) {
      const isCulprit = hasRankOf(line, culprits);
      const rank = line.process.rank ?? 0;
      const hasRoom = rank % 8 === 0 && !culprits.some((other) => Math.abs(other - rank) < 4);
      if (line.height < LEAST_HEIGHT && !isCulprit && !hasRoom) continue;
      const { id, label, isPinned, isHidden } = line;
      const role = line.kind === "process" && line.ranks?.length ? roles[line.ranks[0]] : undefined;
      const key = [id, label, isPinned, isHidden, role, this.#canOpen(line)].join();
      const made = this.#shown.get(key) ?? this.#make(line, role);
      // The browser holds a pinned one in place, which does not lag behind the scrolling.
      const sticks = Boolean(isPinned && pinnedHeight);
      made.classList.toggle("sticks", sticks);
      made.style.top = `${line.top - (sticks ? lines[0].top : 0)}px`;
      made.style.height = `${Math.max(line.height, LEAST_HEIGHT)}px`;
      made.classList.toggle("culprit", isCulprit);
      made
        .querySelector("button.name")
        ?.setAttribute("aria-expanded", `${arrangement.open.has(id)}`);
      if (!made.isConnected)
        this.element.insertBefore(made, previous ? previous.nextSibling : this.element.firstChild);
      shown.set(key, made);
      previous = made;
    }
    for (const [key, label] of this.#shown) if (!shown.has(key)) label.remove();
    this.#shown = shown;
  }

  /** @param {Line} line */
  #canOpen({ kind, process, bands, isPinned }) {
    if (kind === "track") return shallow(bands[0].track) < bands[0].track.depths;
    if (kind !== "process") return kind === "hidden";
    return !isPinned && process.state !== "missing" && this.widget.canOpen(process.id);
  }

  /** @param {Line} line @param {number | undefined} role */
  #make(line, role) {
    const { kind, id, label, process, isPinned, isHidden } = line;
    const { widget } = this;
    const isProcess = kind === "process" || kind === "missing";
    const tags = [
      process.role === "main" && TOLD_STATES.includes(process.state) && process.state,
      kind === "process" && process.role === "main" && (process.task ?? (role && `role ${role}`)),
    ].filter((tag) => isProcess && tag);
    const about = [process.host, process.pid && `pid ${process.pid}`, ...tags];
    const title =
      kind === "missing"
        ? whoIsMissing(line)
        : [label, ...(isProcess ? about : [])].filter(Boolean).join(", ");
    const name = this.#canOpen(line)
      ? button(label, () => widget.toggle("open", id), { class: "name", title })
      : element("div", { class: "name", title, tabindex: "-1" }, label);
    name.append(...tags.map((tag) => element("span", { class: "state" }, `${tag}`)));

    /** Its label goes, so the timeline takes the keyboard's focus.
     * @param {string} verb @param {() => void} act */
    const action = (verb, act) => {
      const press = () => {
        widget.scroller.focus({ preventScroll: true });
        act();
      };
      return button("", press, { "aria-label": `${verb} ${label}`, "data-verb": verb });
    };
    const actions = element("span", { class: "actions" });
    if (kind === "track" || (kind === "process" && process.state !== "missing"))
      actions.append(action(isPinned ? "Unpin" : "Pin", () => widget.toggle("pinned", id)));
    if (kind === "track" && !isPinned)
      actions.append(action(isHidden ? "Show" : "Hide", () => widget.hide(id, !isHidden)));
    const classes = [`tl-${kind}`, process.role, isPinned && "pinned", isHidden && "hidden"];
    return element("div", { class: classes.filter(Boolean).join(" ") }, name, actions);
  }
}
