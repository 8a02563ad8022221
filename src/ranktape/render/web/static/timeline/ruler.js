import { number } from "ranktape/format.js";

/** @import { Palette } from "ranktape/timeline/palette.js" */
/** @import { Viewport } from "ranktape/timeline/viewport.js" */

export const RULER = 30;
const LEAST_GAP = 120;
const OVERVIEW = 4;

/** Round times, and the gap between them. @param {Viewport} view */
export function ticksOf(view) {
  const least = Math.max((Math.min(LEAST_GAP, view.width / 3) * view.length) / view.width, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const gap = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  const times = [];
  for (let time = Math.ceil(view.start / gap) * gap; time <= view.end; time += gap)
    times.push(time);
  return { times, gap };
}

/**
 * With a thin bar that shows where in the job the view is.
 * @param {CanvasRenderingContext2D} context @param {Viewport} view @param {Palette} palette
 */
export function paintRuler(context, view, palette) {
  context.fillStyle = palette.panel;
  context.fillRect(0, 0, view.width, RULER);
  const { times, gap } = ticksOf(view);
  const digits = Math.max(9 - Math.floor(Math.log10(gap)), 0);
  context.fillStyle = palette.muted;
  for (const time of times) {
    const x = Math.round(view.x(time));
    context.fillRect(x, RULER - 16, 1, 16);
    context.fillText(`${number(time / 1e9 + 0, digits)} s`, x + 5, RULER - 10);
  }
  const scale = view.width / Math.max(view.limits.end - view.limits.start, 1);
  context.fillStyle = palette.line;
  context.fillRect(0, 0, view.width, OVERVIEW);
  context.fillStyle = palette.accent;
  const left = (view.start - view.limits.start) * scale;
  context.fillRect(left, 0, Math.max(view.length * scale, 3), OVERVIEW);
}
