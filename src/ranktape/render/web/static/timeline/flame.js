// A flame graph of merged stacks, with callers above what they call.

import { button, element } from "ranktape/dom.js";
import { counted, number } from "ranktape/format.js";
import { withoutFolders } from "ranktape/timeline/words.js";

/** @import { Flame } from "ranktape/timeline/types.js" */
/** @typedef {{frame: number, samples: number, caller: Call?, calls: Map<number, Call>}} Call */

const LEAST_SHARE = 0.004; // of the width; a narrower frame shows once its caller is pressed
const ROW = 18;

/** @param {Flame} flame */
export function flameGraph(flame) {
  const graph = element("div", { class: "tl-flame", "data-kind": flame.kind });
  const own = new Set(flame.own);
  const root = merged(flame);

  /** Gives it the whole width. @param {Call} chosen */
  function widen(chosen) {
    /** @type {HTMLElement[]} */
    const bars = [];
    let deepest = 0;
    /** @param {Call} call @param {number} depth @param {number} left @param {number} width */
    const add = (call, depth, left, width) => {
      const name = flame.frames[call.frame] ?? `All ${flame.kind} samples`;
      const share = number((100 * call.samples) / root.samples, 1);
      const press = () => widen(call)[depth].focus();
      bars.push(
        button(withoutFolders(name), press, {
          class: own.has(call.frame) ? "own" : depth < 2 ? "thread" : "",
          title: `${name}\n${counted(call.samples, "sample")}, ${share}%`,
          style: `top: ${depth * ROW}px; left: ${100 * left}%; width: ${100 * width}%`,
          "data-samples": `${call.samples}`,
        }),
      );
      deepest = Math.max(deepest, depth);
    };
    /** @param {Call} call @param {number} depth @param {number} left */
    const addCalls = (call, depth, left) => {
      let next = left;
      for (const inner of [...call.calls.values()].sort((a, b) => b.samples - a.samples)) {
        const width = inner.samples / chosen.samples;
        if (width < LEAST_SHARE) break;
        add(inner, depth, next, width);
        addCalls(inner, depth + 1, next);
        next += width;
      }
    };
    const path = [chosen];
    while (path[0].caller) path.unshift(path[0].caller);
    for (const [depth, call] of path.entries()) add(call, depth, 0, 1);
    addCalls(chosen, path.length, 0);
    graph.replaceChildren(...bars);
    graph.style.height = `${(deepest + 1) * ROW}px`;
    return bars;
  }

  widen(root);
  const yours = own.size ? " Your own code is bold." : "";
  const said = `${counted(flame.samples, `${flame.kind} sample`)}. Press a frame to widen it.${yours}`;
  return [element("p", { class: "muted" }, said), graph];
}

/** @param {Flame} flame */
function merged({ stacks, samples }) {
  /** @type {Call} */
  const root = { frame: -1, samples, caller: null, calls: new Map() };
  for (const [count, ...frames] of stacks) {
    let caller = root;
    for (const frame of frames) {
      const call = caller.calls.get(frame) ?? { frame, samples: 0, caller, calls: new Map() };
      caller.calls.set(frame, call);
      call.samples += count;
      caller = call;
    }
  }
  return root;
}
