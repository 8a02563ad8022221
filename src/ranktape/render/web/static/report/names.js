// Long names from a trace are shown short, but never two alike, and open to their full length.
import { button, element } from "ranktape/dom.js";

const WHOLE = 72; // characters that are never shortened
const PIECE = 44;
const BOILERPLATE =
  /^void |^autograd::engine::evaluate_function: |at::native::|\(anonymous namespace\)::/g;

/** @param {string[]} names All those of one table. @returns {(name: string) => HTMLElement} */
export function nameLabels(names) {
  /** @type {Map<string, string>} */
  const byText = new Map();
  for (const name of new Set(names)) {
    const bare = name.replace(BOILERPLATE, "");
    const isTaken = bare !== name && (byText.has(bare) || names.includes(bare));
    byText.set(isTaken ? name : bare, name);
  }
  const labels = new Map(
    abbreviate([...byText.keys()], 0).map(([text, short]) => [
      byText.get(text),
      text.length <= WHOLE ? text : short,
    ]),
  );
  return (name) => label(name, labels.get(name) ?? name);
}

/** A piece of each text. Where some share it, another follows from where those differ.
 * @param {string[]} texts @param {number} from @returns {[text: string, short: string][]} */
function abbreviate(texts, from) {
  const end = from + PIECE;
  const alike = Map.groupBy(texts, (text) => text.slice(from, end));
  return [...alike].flatMap(([piece, own]) => {
    if (own.length === 1) return [[own[0], piece + (own[0].length > end ? "…" : "")]];
    let at = end;
    while (own.every((text) => text[at] === own[0][at])) at++;
    const word = own[0].slice(Math.max(end, at - PIECE / 2), at).match(/\w*$/)?.[0] ?? "";
    const next = at - word.length;
    return abbreviate(own, next).map(
      ([text, rest]) =>
        /** @type {[string, string]} */ ([text, piece + (next > end ? "…" : "") + rest]),
    );
  });
}

/** @param {string} name @param {string} short */
function label(name, short) {
  if (short === name) return element("span", { class: "name" }, name);
  const toggle = () => {
    const isWhole = made.ariaPressed !== "true";
    made.ariaPressed = `${isWhole}`;
    made.textContent = isWhole ? name : short;
  };
  const made = button(short, toggle, { class: "name short", title: name, "aria-pressed": "false" });
  return made;
}
