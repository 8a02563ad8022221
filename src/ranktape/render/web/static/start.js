// Starts a page. Its modules are packed like its data, and an import map stands in for a bundler.
// This is no module, since the map must be in place before any module is loaded.
(async () => {
  // A frame that is still open delays `load`, on which a headless browser prints.
  const loading = document.body.appendChild(document.createElement("iframe"));
  loading.hidden = true;
  loading.contentDocument?.open();
  const holder = /** @type {HTMLElement} */ (document.getElementById("program"));
  const bytes = Uint8Array.from(atob(holder.textContent ?? ""), (sign) => sign.charCodeAt(0));
  const plain = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  /** The entry comes first. @type {[name: string, source: string][]} */
  const modules = await new Response(plain).json();
  const urls = modules.map(([name, source]) => {
    const file = new Blob([`${source}\n//# sourceURL=${name}`], { type: "text/javascript" });
    return [name, URL.createObjectURL(file)];
  });
  const map = document.createElement("script");
  map.type = "importmap";
  map.textContent = JSON.stringify({ imports: Object.fromEntries(urls) });
  document.head.append(map);
  await import(modules[0][0]).finally(() => loading.remove());
})();
