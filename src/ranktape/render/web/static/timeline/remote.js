// Asks `ranktape view`. The addresses are relative, so they keep the token and any proxy's path.

import { Picture } from "ranktape/timeline/picture.js";

/** @param {string} address @param {RequestInit} options */
export async function request(address, options = {}) {
  const response = await fetch(address, options).catch(() => {
    throw new Error("The server does not answer. Is `ranktape view` still running?");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** @param {string} name @param {object} question @returns {Promise<any>} */
export async function ask(name, question = {}) {
  // Jupyter's proxy wants its own cookie repeated in a POST.
  const xsrf = document.cookie.match(/\b_xsrf=([^;]*)/)?.[1];
  const options = {
    method: "POST",
    body: JSON.stringify(question),
    headers: xsrf ? { "x-xsrftoken": xsrf } : undefined,
  };
  return (await request(`api/${name}`, options)).json();
}

/** @type {import("ranktape/timeline/types.js").Source} */
export const server = {
  picture: async (area, pixels, inFullDetail) =>
    new Picture(await ask("rows", { ...area, pixels, inFullDetail })),
  lastFrame: (process, where) => ask("frame", { process, where }),
  details: (event) => ask("details", event),
  selection: (area) => ask("selection", area),
};
