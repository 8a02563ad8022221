/** @param {string} text */
export function fromBase64(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let place = 0; place < bytes.length; place++) bytes[place] = characters.charCodeAt(place);
  return bytes;
}

/** What `packed` in assets.py put in the page. @param {string} id @param {Document} page */
export function unpackText(id, page = document) {
  const packed = new Blob([fromBase64(page.querySelector(`script#${id}`)?.textContent ?? "")]);
  return new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

/** @param {string} id @param {Document} page @returns {Promise<any>} */
export async function unpack(id, page = document) {
  return JSON.parse(await unpackText(id, page));
}
