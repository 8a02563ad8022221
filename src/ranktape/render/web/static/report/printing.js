// Paper cannot be unfolded or scrolled, so the tables are opened and made to fit while it prints.

const MOST_ROWS_OPENED = 128; // a longer table is printed only if its reader has opened it

export function mountPrinting() {
  /** @type {HTMLDetailsElement[]} */
  let opened = [];
  addEventListener("beforeprint", () => {
    opened = [...document.querySelectorAll("details")].filter((folded) => {
      const rows = folded.querySelectorAll("tbody tr").length;
      return !folded.open && rows > 0 && rows <= MOST_ROWS_OPENED;
    });
    for (const folded of opened) folded.open = true;
    for (let more = nextMore(); more; more = nextMore()) more.click();
    for (const table of tables()) {
      const room = table.parentElement?.clientWidth ?? 0;
      if (room && table.offsetWidth > room) table.style.zoom = `${room / table.offsetWidth}`;
    }
  });
  addEventListener("afterprint", () => {
    for (const folded of opened) folded.open = false;
    for (const table of tables()) table.style.zoom = "";
  });
}

function tables() {
  return document.querySelectorAll("table");
}

/** @returns {HTMLElement | null} */
function nextMore() {
  return document.querySelector("main .more:not(details:not([open]) *)");
}
